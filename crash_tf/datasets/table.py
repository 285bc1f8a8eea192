"""A CSV file as people and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crash_tf.core.errors import CrashTfError

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 50
MAX_LABEL_FILE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Row:
    origin: str
    """The file and the row's number in a spreadsheet."""
    cells: dict[str, str]
    """By lower-case column name, trimmed, and empty where the file has none."""
    has_extra_cells: bool
    """It has more cells than the header, so a cell was probably split in two."""


def read_label_text(path: Path) -> str:
    if path.stat().st_size > MAX_LABEL_FILE_BYTES:
        raise CrashTfError(
            f"{path} is too large for a label file: the limit is {MAX_LABEL_FILE_BYTES >> 20} MB"
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CrashTfError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from error


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> tuple[list[Row], str]:
    """The rows under the first one that names the required columns, except blank ones, and the delimiter."""
    text = read_label_text(path)
    try:
        delimiter, header_index, header = _find_header(path, text, required)
    except csv.Error as error:
        raise CrashTfError(f"{path} cannot be read as CSV: {error}") from error
    records = _parse_records(path, text, delimiter)
    columns = (*required, *optional)
    if duplicates := [name for name in columns if header.count(name) > 1]:
        raise CrashTfError(f"{path}, row {header_index + 1}: there are two columns named {duplicates[0]}")
    rows = []
    for number, record in enumerate(records[header_index + 1 :], header_index + 2):
        cells = [cell.strip() for cell in record]
        if any(cells) and _normalise_names(cells) != header:
            named = dict(zip(header, cells, strict=False))
            selected = {name: named.get(name, "") for name in columns}
            rows.append(Row(f"{path}, row {number}", selected, any(cells[len(header) :])))
    return rows, delimiter


def _parse_records(path: Path, text: str, delimiter: str) -> list[list[str]]:
    """Strict about quotation marks, because an unclosed one would merge the following rows into its cell."""
    lines = io.StringIO(re.sub(f'" +(?=[{delimiter}\n]|$)', '"', text))
    records: list[list[str]] = []
    try:
        for record in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            records.append(record)
    except csv.Error as error:
        row = len(records) + 1
        raise CrashTfError(f"{path}, row {row}: a quotation mark is not closed at its cell's end") from error
    return records


def _normalise_names(cells: Sequence[str]) -> list[str]:
    """Column names in lower case, without a unit such as "(s)"."""
    return [cell.partition("(")[0].strip("\ufeff# \t\xa0").casefold() for cell in cells]


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    candidates = [
        (delimiter, header_index, _normalise_names(record))
        for delimiter in DELIMITERS
        for header_index, record in enumerate(
            itertools.islice(
                csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), HEADER_SEARCH_ROWS
            )
        )
    ]
    best = max(candidates, key=lambda candidate: len({*candidate[2]} & {*required}), default=(",", 0, []))
    if missing := [name for name in required if name not in best[2]]:
        raise CrashTfError(
            f"{path} has no column named {' or '.join(missing)}: its header needs {','.join(required)}"
        )
    return best
