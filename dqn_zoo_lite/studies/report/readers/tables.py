"""From the bytes of a CSV, Markdown, JSON or Excel file to tables of text cells."""

import csv
import gzip
import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import bs4
import markdown_it

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.report.formatting import sanitize_text

MAX_BYTES = 100_000_000
_MAX_TITLE_ROWS = 30
_ARCHIVE_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|zip)$", re.IGNORECASE)

Grid = list[tuple[int, list[str]]]  # Each row's number in the file, and its cells.


class Table(NamedTuple):
    path: Path
    title: str  # The worksheet or Markdown heading, if the file holds several tables.
    caption: str  # All text above the header, `title` included.
    header: list[str]
    row_numbers: list[int]
    rows: list[list[str]]  # Each as long as `header`.
    comment_rows: Grid  # Titles, footnotes and other rows with one cell.
    has_decimal_point: bool  # Whether the format rules out a decimal comma where cells do not.

    def __str__(self) -> str:
        return f"{self.path}, {self.title}" if self.title else str(self.path)

    def get_cells(self, column: int | None) -> list[str]:
        return [""] * len(self.rows) if column is None else [row[column] for row in self.rows]

    def format_row_location(self, index: int) -> str:
        return f"{self}, row {self.row_numbers[index]}"

    def make_row_error(self, index: int, cause: object) -> UserError:
        return UserError(f"{self.format_row_location(index)}: {cause}")


def get_format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_tables(path: Path, is_header: Callable[[list[str], list[str]], bool]) -> list[Table]:
    """Returns the file's tables that have a row for which `is_header(row, next_row)` is true."""
    if _ARCHIVE_NAME.search(path.name):  # A tar file would parse as its members concatenated.
        raise UserError(f"{path} is an archive. Extract it, and pass the directory.")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES // 10**6} MB; split it")
        candidates = list(_parse_grids(get_format(path), content, is_header))
    except (ValueError, KeyError, OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    tables = [
        _make_table(Table(path, sanitize_text(title), "", [], [], [], [], is_point), grid, index)
        for title, grid, is_point in candidates
        if (index := _find_header(grid, is_header)[1]) is not None
    ]
    return tables if len(tables) > 1 else [table._replace(title="") for table in tables]


def _parse_grids(
    file_format: str, content: bytes, is_header: Callable[[list[str], list[str]], bool]
) -> Iterator[tuple[str, Grid, bool]]:
    """Yields each table's title, its rows, and `Table.has_decimal_point`."""
    if file_format == ".xlsx":
        import openpyxl  # Imported here because it takes 0.3 s.

        for sheet in openpyxl.load_workbook(io.BytesIO(content), data_only=True).worksheets:
            rows = [[_format_value(c.value, c.number_format) for c in row] for row in sheet.rows]
            yield sheet.title, list(enumerate(rows, start=1)), False
        return
    # A byte-order mark decides first. Statistical detection would misread short UTF-8 files.
    decoded = bs4.UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    text = re.sub(r"\r\n?", "\n", decoded or "")
    if file_format in (".json", ".jsonl"):
        documents = text.split("\n") if file_format == ".jsonl" else [text]
        values = [json.loads(d, object_pairs_hook=_make_object) for d in documents if d.strip()]
        yield "", _flatten_json(values[0] if len(values) == 1 else values), True
    elif file_format == ".md" or re.search(r"(?m)^\|? *:?-{3,}:? *\|", text[:10_000]):
        yield from _parse_markdown(text)
    else:
        # A title may pass for a header under one delimiter; the real header has the most cells.
        lines = [line[:10_000] for line in text.split("\n", _MAX_TITLE_ROWS)[:_MAX_TITLE_ROWS]]
        heads = {d: list(enumerate(csv.reader(lines, delimiter=d))) for d in ",;\t|"}
        widths = {d: _find_header(head, is_header)[0] for d, head in heads.items()}
        if widths[delimiter := max(widths, key=widths.__getitem__)]:
            # Spreadsheets delimit with commas only where the decimal separator is a point.
            yield "", list(_parse_delimited(text, delimiter)), delimiter == ","


def _parse_delimited(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    row_number = 1
    try:
        for cells in reader:
            yield row_number, [cell.strip() for cell in cells]
            row_number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"row {row_number}: {error}; check its quotation marks") from None


def _parse_markdown(text: str) -> Iterator[tuple[str, Grid, bool]]:
    title, grid = "", Grid()
    for parent, token in itertools.pairwise(markdown_it.MarkdownIt("js-default").parse(text)):
        content = "".join(child.content for child in token.children or ()).strip()
        if parent.type == "heading_open":
            title, grid = content, []
        elif parent.type == "paragraph_open" and token.map:  # The last one is the table's caption.
            grid = [(token.map[0] + 1, [content])]
        elif token.type == "tr_open" and token.map:
            grid.append((token.map[0] + 1, []))
        elif parent.type in ("th_open", "td_open"):
            grid[-1][1].append(content)
        elif token.type == "table_close":
            yield title, grid, False
            grid = []


def _format_value(value: Any, number_format: str = "") -> str:
    if isinstance(value, int | float) and number_format.endswith("%"):
        return f"{100 * value:g}%"
    if isinstance(value, float):  # A trailing 0 keeps 1.234 from being ambiguous.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(value))
    return "" if value is None else str(value).strip()


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"an object repeats the key {max(keys, key=keys.count)!r}")
    return fields


def _flatten_json(value: Any) -> Grid:
    """Each record is a row, or one row per item of its lists: seeds, or the points of a curve."""
    if isinstance(value, dict):
        value = [{"": k, **(v if isinstance(v, dict) else {"score": v})} for k, v in value.items()]
    rows = []
    for record in value if isinstance(value, list) else ():
        if isinstance(record, dict):
            lists = {key: item for key, item in record.items() if isinstance(item, list)}
            for index, items in enumerate([*itertools.zip_longest(*lists.values())] or [()]):
                seed = {"seed": index} if lists else {}
                rows.append(seed | record | dict(zip(lists, items, strict=False)))
    header = sorted(dict.fromkeys(key for row in rows for key in row), key=bool)
    return list(enumerate([header, *([_format_value(r.get(k)) for k in header] for r in rows)]))


def _find_header(
    grid: Grid, is_header: Callable[[list[str], list[str]], bool]
) -> tuple[int, int | None]:
    """Returns the width and index of the widest row that can be a header, or (0, None)."""
    rows = [[cell.strip() for cell in cells] for _, cells in grid[:_MAX_TITLE_ROWS]]
    candidates = [
        (sum(map(bool, row[1:])), index)
        for index, (row, next_row) in enumerate(itertools.pairwise([*rows, []]))
        if len(row) > 1 and not row[0].startswith("# ") and is_header(row, next_row)
    ]
    return max(candidates, key=lambda candidate: candidate[0], default=(0, None))


def _make_table(table: Table, grid: Grid, header_index: int) -> Table:
    """Fills the empty `table` from `grid`, and rejects rows that do not line up with the header."""
    header = grid[header_index][1]
    for index, (row_number, cells) in enumerate(grid):
        if index < header_index or sum(map(bool, cells)) <= 1 or cells[0].startswith("# "):
            table.comment_rows.extend([(row_number, cells)] * any(cells))
        elif cells != header:  # Concatenated files repeat the header.
            table.row_numbers.append(row_number)
            table.rows.append(cells)
    # A delimiter at the end of every row adds no column. On some rows only, it may come from an
    # unquoted 7,127.7 that has shifted the other cells.
    if len(table.rows) > 1 and all(cells[len(header) :] == [""] for cells in table.rows):
        header = [*header, ""]
    for index, cells in enumerate(table.rows):
        if len(cells) != len(header):
            hint = ' Quote numbers that contain a comma: "7,127.7".' * (len(cells) > len(header))
            raise table.make_row_error(index, f"{len(cells)} cells; expected {len(header)}.{hint}")
    caption = " ".join([table.title, *(" ".join(cells) for _, cells in grid[:header_index])])
    return table._replace(caption=caption, header=[sanitize_text(name) for name in header])
