import numpy as np

from crash_tf.package.document import Report, render_report
from tests.package.test_pack import read_pdf_text

NAMES = ["Nguyễn", "Иван", "Ελένη", "山田太郎", "김민수", "محمد", "שלום", "कमल", "สมชาย", "ሰላም", "Արամ", "🚗"]


def render_text(tmp_path, **fields):
    empty = {"facts": {}, "links": {}, "warnings": [], "stills": [], "chart": None, "note": ""}
    report = Report(**{"title": "Title", "statements": {}, "hashes": {}} | empty | fields)
    (tmp_path / "report.pdf").write_bytes(render_report(report))
    return read_pdf_text(tmp_path / "report.pdf")


def test_names_in_many_scripts_have_glyphs_and_markup_stays_text(tmp_path):
    text = render_text(tmp_path, facts={"Vehicle": " ".join(NAMES)}, note="**a** <b> {nb} \u0f56")
    assert [name for name in NAMES if name not in text] == []
    assert "**a** <b> {nb} [U+0F56]" in text


def test_long_content_is_shortened_to_one_page(tmp_path):
    text = render_text(
        tmp_path,
        facts={f"Fact {index}": "word " * 100 for index in range(7)},
        warnings=["warning " * 200],
        stills=[("still", np.zeros((80, 45, 3), np.uint8))] * 9,
        note="line\n" * 10_000,
        hashes={f"originals/{index}.jpg": "0" * 64 for index in range(500)},
    )
    shown_count = text.count("originals/")
    assert shown_count > 0
    assert text.endswith(f"SHA256SUMS lists {500 - shown_count} more files.")
