"""Lays out the report on one A4 page."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from fpdf import FPDF
from PIL import Image

from crash_tf.core.formatting import format_count
from crash_tf.package import chart
from crash_tf.package.fonts import add_fonts

# Lengths are in millimetres, and font sizes in points.
MARGIN, WIDTH, BOTTOM = 15, 180, 286
LABEL_WIDTH, HASH_WIDTH = 27, 84
STILL_COLUMNS, STILL_ROWS, STILL_GAP, MAX_STILL_HEIGHT = 3, 2, 2, 33
LINE_HEIGHT_PER_POINT = 0.47
MAX_FACT_LINES, MAX_NOTE_LINES, MAX_WARNING_LINES = 2, 5, 3
MAX_CHARACTERS_PER_LINE = 250
"""More than fit. Longer text is cut before it is shaped."""
BLACK, GREY, RED = (20, 24, 32), (90, 98, 112), (170, 30, 30)
ELLIPSIS = "…"


@dataclass(frozen=True)
class Report:
    title: str
    facts: dict[str, str]
    links: dict[str, str]
    """The URL that a fact links to, by its label."""
    warnings: Sequence[str]
    stills: Sequence[tuple[str, np.ndarray]]
    """Captions and RGB images."""
    chart: bytes | None
    note: str
    statements: dict[str, str]
    hashes: dict[str, str]
    """The SHA-256 of each file, by its path in the package."""


def render_report(report: Report) -> bytes:
    captions = [caption for caption, _ in report.stills]
    texts = [report.title, report.note, *report.warnings, *captions, *report.hashes]
    page = _Page("".join([ELLIPSIS, *texts, *report.facts.values(), *report.statements.values()]))
    page.set_title(report.title)
    page.write_text(report.title, 16)
    page.ln(1)
    for label, text in report.facts.items():
        page.write_row(label, text, 9, MAX_FACT_LINES, report.links.get(label, ""))
    if report.warnings:
        page.write_text(" ".join(report.warnings), 8, MAX_WARNING_LINES, colour=RED)
    page.ln(2)
    page.draw_stills(report.stills[: STILL_COLUMNS * STILL_ROWS])
    if report.chart:
        page.image(io.BytesIO(report.chart), w=chart.WIDTH_MM, h=chart.HEIGHT_MM)
    if report.note:
        page.write_heading("Note by the sender (in full in note.txt)")
        page.write_text(report.note, 9, MAX_NOTE_LINES)
    page.write_heading("What was measured and what was estimated")
    for label, text in report.statements.items():
        page.write_row(label, text, 7.5, 4)
    page.write_heading("SHA-256 of the files (check with: sha256sum -c SHA256SUMS)")
    page.write_hashes(report.hashes)
    return bytes(page.output())


class _Page(FPDF):
    """Every block has a line limit and the hashes get the remaining space, so one page is enough."""

    def __init__(self, all_text: str) -> None:
        super().__init__(format="A4")
        self.set_margins(MARGIN, 11)
        self.set_auto_page_break(False)
        self.alias_nb_pages(None)  # type: ignore[arg-type]  # Otherwise "{nb}" in a note is replaced.
        self.c_margin = 0
        self.set_creator("crash-tf")
        self.add_page()
        self._replacements = add_fonts(self, all_text)

    def write_text(
        self,
        text: str,
        size: float,
        max_lines: int = 1,
        *,
        x: float = MARGIN,
        width: float = WIDTH,
        colour: tuple[int, int, int] = BLACK,
        link: str = "",
    ) -> None:
        """Wraps `text`, and ends it with an ellipsis if it exceeds `max_lines`."""
        self.set_font_size(size)
        self.set_text_color(colour)
        height = size * LINE_HEIGHT_PER_POINT
        text = text[: max_lines * MAX_CHARACTERS_PER_LINE].translate(self._replacements)
        lines = self.multi_cell(width, height, text, align="L", dry_run=True, output="LINES")
        assert isinstance(lines, list)
        if len(lines) > max_lines:
            lines = [*lines[: max_lines - 1], lines[max_lines - 1].rstrip() + ELLIPSIS]
        for line in lines:
            self.set_x(x)
            self.cell(width, height, line, link=link, new_x="LMARGIN", new_y="NEXT")

    def write_row(self, label: str, text: str, size: float, max_lines: int, link: str = "") -> None:
        top = self.y
        self.write_text(label, size, colour=GREY)
        self.set_y(top)
        self.write_text(text, size, max_lines, x=MARGIN + LABEL_WIDTH, width=WIDTH - LABEL_WIDTH, link=link)

    def write_heading(self, text: str) -> None:
        self.ln(1.5)
        self.write_text(text, 9.5)
        self.set_draw_color(200)
        self.line(MARGIN, self.y, MARGIN + WIDTH, self.y)
        self.ln(0.7)

    def draw_stills(self, stills: Sequence[tuple[str, np.ndarray]]) -> None:
        width = (WIDTH + STILL_GAP) / STILL_COLUMNS - STILL_GAP
        for row in batched(stills, STILL_COLUMNS, strict=False):
            top = self.y
            height = min(max(width * image.shape[0] / image.shape[1] for _, image in row), MAX_STILL_HEIGHT)
            for column, (caption, pixels) in enumerate(row):
                x, jpeg = MARGIN + column * (width + STILL_GAP), io.BytesIO()
                Image.fromarray(pixels).save(jpeg, "JPEG", quality=90)
                scale = min(width / pixels.shape[1], height / pixels.shape[0])
                self.image(jpeg, x, top, pixels.shape[1] * scale, pixels.shape[0] * scale)
                self.set_y(top + height)
                self.write_text(caption, 7.5, x=x, width=width, colour=GREY)
            self.ln(1)

    def write_hashes(self, hashes: dict[str, str]) -> None:
        size = 6.5
        capacity = int((BOTTOM - self.y) / (size * LINE_HEIGHT_PER_POINT))
        shown = list(hashes.items())[: capacity if len(hashes) <= capacity else max(capacity - 1, 0)]
        for name, digest in shown:
            top = self.y
            self.write_text(digest, size, width=HASH_WIDTH + 10)
            self.set_y(top)
            self.write_text(name, size, x=MARGIN + HASH_WIDTH + 5, width=WIDTH - HASH_WIDTH - 5)
        if omitted := len(hashes) - len(shown):
            self.write_text(f"SHA256SUMS lists {format_count(omitted, 'more file')}.", size, colour=GREY)
