"""The Noto fonts that a PDF needs for its text, in any script."""

from importlib.resources import files
from pathlib import Path

from fontTools.ttLib import TTFont
from fpdf import FPDF
from noto_cjk_sans_jp_regular import FONT_PATH as CJK_FONT_PATH

BASE_FONT_NAME = "NotoSans[wght].ttf"


def add_fonts(pdf: FPDF, text: str) -> dict[int, str]:
    """Loads only the fonts that `text` needs, because loading the CJK font alone takes a second.

    Returns a `str.translate` table that replaces each character without a glyph by its code point.
    """
    directory = Path(str(files("manimgx_fonts")))
    others = sorted(path for path in directory.glob("*.ttf") if "Italic" not in path.name)
    missing = {ord(character) for character in text if character != "\n"}
    families: list[str] = []
    for path in (directory / BASE_FONT_NAME, *others, Path(str(CJK_FONT_PATH))):
        if not missing:
            break
        with TTFont(path, lazy=True) as font:
            covered = missing & font.getBestCmap().keys()
        if covered:
            families.append(f"font{len(families)}")
            pdf.add_font(families[-1], fname=path)
            missing -= covered
    pdf.set_font(families[0])
    pdf.set_fallback_fonts(families[1:])
    pdf.set_text_shaping(True)
    return {code: f"[U+{code:04X}]" for code in missing}
