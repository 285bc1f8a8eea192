import shutil

import pytest

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.datasets.clip import Crash
from crash_tf.datasets.registry import read_datasets

CLEAN = "path,start,end,involves,group\nday/a.mp4,3.2,5,ego,x\nday/a.mp4,83.5,85,other,x\nb é.mp4,,,,y\n"
EXPECTED = [("b é.mp4", "y", ()), ("day/a.mp4", "x", (Crash(3.2, 5, "ego"), Crash(83.5, 85, "other")))]


@pytest.fixture
def read_labels(tmp_path):
    (tmp_path / "day").mkdir()
    for name in ("day/a.mp4", "b é.mp4"):
        (tmp_path / name).write_bytes(name.encode())

    def read_labels(text, encoding="utf-8", **options):
        (tmp_path / "clips.csv").write_bytes(text.encode(encoding))
        return read_datasets([f"csv={tmp_path / 'clips.csv'}"], **options)[0]

    return read_labels


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("3.2", "3,2").replace("83.5", "1:23,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal comma": CLEAN.replace("3.2", '"3,2"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case and units": CLEAN.replace("path,start,end,involves", "PATH, Start (s) ,End,Involves"),
    "title rows": "My crashes; 2024,,,,\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "minutes": CLEAN.replace("83.5,85", "1:23.5,0:01:25").replace("3.2", "00:03.2"),
    "backslashes": CLEAN.replace("day/", ".\\day\\"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("ego", "Ego").replace("other,x", "OTHER,X"),
    "placeholders": CLEAN.replace(",,,,y", ",-,N/A,none,y"),
    "group given once": CLEAN.replace("other,x", "other"),
    "two files joined": CLEAN + CLEAN,
    "other columns": CLEAN.replace("\n", ',"a, ""b""\nc"\n'),
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_csv_spellings_give_the_same_labels(read_labels, text):
    assert [(clip.name, clip.group, clip.crashes) for clip in read_labels(text)] == EXPECTED


def test_a_typed_minute_is_the_same_float_as_its_step(read_labels):
    rows = "".join(f"day/a.mp4,1:{k / 10:04.1f},99:00\n" for k in range(600))
    (clip,) = read_labels("path,start,end\n" + rows)
    assert [crash.start for crash in clip.crashes] == [k / 10 for k in range(600, 1200)]


@pytest.mark.parametrize(
    "text", ["1,083.5", "1.083,5", "1\xa0083,5", "1.0835E+03", "1083.5 s", "18\uff1a03.5"]
)
def test_spellings_of_a_long_time(read_labels, text):
    assert read_labels(f'path,start,end\nday/a.mp4, "{text}" ,2000\n')[0].crashes[0].start == 1083.5


def test_timing_and_dataset(read_labels):
    (clip,) = read_labels("path,start,end,timing,dataset\nday/a.mp4,1,2,rough,Fleet\n")
    assert (clip.crashes, clip.source) == ((Crash(1, 2, "unknown", exact=False),), "Fleet")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("gone.mp4,1,2", "no file gone.mp4"),
        (",1,2", "path is empty"),
        ("day,1,2", "--fps"),
        ("day/a.mp4,5,2", r"end \(2\) is before the start \(5\)"),
        ("day/a.mp4,5,5", "same as the start"),
        ("day/a.mp4,5,", "end is missing"),
        ("day/a.mp4,-1,2", "not a time"),
        ("day/a.mp4,1,inf", "not a time"),
        ("day/a.mp4,1:75,200", "not a time"),
        ('day/a.mp4,"1,234",2000', "ambiguous: write 1,2340 or 1234"),
        ("day/a.mp4,1,5,2,5,ego,x", "more cells than the header"),
        ("day/a.mp4,1,2,me", "involves is 'me'"),
        ("day/a.mp4,,,ego", "no start and end"),
        ("day/a.mp4,,", "another says it has none"),
        ("day/a.mp4,1,2,ego,z", "this video is in x"),
        ('day/a.mp4,1,2,ego,"x\nday/a.mp4,7,8,ego,x', "quotation mark"),
        ('day/a.mp4,1,2,ego,"x\nday/a.mp4,7,8,ego,"x"', "quotation mark"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(read_labels, row, cause):
    with pytest.raises(CrashTfError, match=rf"clips\.csv, row 6: .*{cause}"):
        read_labels(f"Title\n{CLEAN}{row}\n")


def test_every_bad_row_is_named_at_once(read_labels):
    with pytest.raises(CrashTfError, match=r"(?s)row 5.*row 6"):
        read_labels(CLEAN + "c.mp4,,\nd.mp4,,\n")


def test_three_decimals_use_the_decimal_mark_of_the_file(read_labels):
    assert read_labels("path;start;end\nday/a.mp4;1,234;2,5\n")[0].crashes[0].start == 1.234
    assert read_labels("path,start,end\nday/a.mp4,1.234,2.345\n")[0].crashes[0].start == 1.234
    with pytest.raises(CrashTfError, match=r"1\.234 is ambiguous"):
        read_labels("path;start;end\nday/a.mp4;1,5;1.234\n")


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "no column named path"),
        ("path;begin;end\n", "utf-8", "no column named start"),
        ("path,start,end\n", "utf-8", "no rows"),
        ("path,start,end,Start\n", "utf-8", "two columns named start"),
        (CLEAN, "cp1252", "CSV UTF-8"),
        (CLEAN, "utf-16", "CSV UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(read_labels, text, encoding, cause):
    with pytest.raises(CrashTfError, match=rf"clips\.csv.*{cause}"):
        read_labels(text, encoding)


def test_default_groups_depend_on_content_and_not_on_path(read_labels, tmp_path, tmp_path_factory):
    original_clips = read_labels("path,start,end\nday/a.mp4,1,2\nb é.mp4,,\n")
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "labels")
    (moved / "day/a.mp4").write_bytes(b"another video")
    moved_clips = read_datasets([f"csv={moved / 'clips.csv'}"])[0]
    assert [a.group == b.group for a, b in zip(original_clips, moved_clips, strict=True)] == [True, False]
    both = read_datasets([f"csv={directory / 'clips.csv'}" for directory in (tmp_path, moved)])[0]
    assert len({clip.name for clip in both}) == 4


def test_a_video_labelled_in_two_files_is_refused(read_labels, tmp_path):
    read_labels(CLEAN)
    shutil.copy(tmp_path / "clips.csv", tmp_path / "again.csv")
    with pytest.raises(CrashTfError, match="already labelled"):
        read_datasets([f"csv={tmp_path / name}" for name in ("clips.csv", "again.csv")])


@pytest.mark.parametrize("spec", ["clips.csv", "kitti=x", "csv="])
def test_invalid_spec_error_lists_the_kinds(spec):
    with pytest.raises(UsageError, match=r"KIND=PATH.*nexar"):
        read_datasets([spec])


def test_the_real_label_file(footage):
    clips, _ = read_datasets([f"csv={footage / 'clips.csv'}"])
    kinds = [crash.involves for clip in clips for crash in clip.crashes]
    assert (len(clips), kinds.count("ego"), kinds.count("other")) == (180, 78, 24)
