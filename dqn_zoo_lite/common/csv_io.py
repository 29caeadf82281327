"""The writer and the strict reader of the project's CSV files."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence

import numpy as np

# pandas writes its index under an empty name, and reads that name back as "Unnamed: 0".
_INDEX_COLUMN_PREFIX = "Unnamed: "


def encode_csv(
    header: Sequence[str], rows: Iterable[Sequence[object]], float_format: str = "z.10g"
) -> bytes:
    """Returns a CSV file in which None is an empty cell and no text is a spreadsheet formula.

    Args:
      header: the column names.
      rows: one value per column in each row.
      float_format: the format specification of floats; "" keeps every digit.
    """

    def format_cell(value: object) -> object:
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
            return "'" + value
        return format(value, float_format) if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(format_cell, row) for row in (header, *rows)
    )
    return text.getvalue().encode()


def parse_numeric_columns(
    content: bytes,
    index_column: str,
    required_columns: Sequence[str],
    optional_columns: Collection[str] | None = None,
) -> dict[str, np.ndarray]:
    """Parses a table of numbers into float64 columns, sorted by `index_column`.

    An empty cell is NaN, and an index column added by pandas is dropped.

    Args:
      content: the CSV file, in UTF-8.
      index_column: the column that numbers the rows from 0, in any order.
      required_columns: the other columns that must be present.
      optional_columns: the remaining columns to parse; all of them if None.

    Raises:
      ValueError: if a column or a row is missing, repeated or truncated, or a cell is not a number.
    """
    # Enclosed in commas, every empty cell is ",,". NumPy's parser is the fastest, but rejects them.
    text = content.decode("utf-8-sig")
    header_line, *lines = [f",{line}," for line in text.splitlines() if line.strip(",")] or [""]
    header = next(csv.reader([header_line[: csv.field_size_limit()]]))
    for name in (index_column, *required_columns):
        if header.count(name) != 1:
            raise ValueError(f"it has {header.count(name)} columns named {name!r}; expected 1")
    for row_number, line in enumerate(lines, start=1):
        if (cell_count := line.count(",") - 1) != len(header) - 2:
            raise ValueError(f"row {row_number} has {cell_count} cells; expected {len(header) - 2}")
    selected = header if optional_columns is None else (*required_columns, *optional_columns)
    names = [index_column] + [
        name
        for name in header
        if name in selected
        and name not in ("", index_column)
        and not name.startswith(_INDEX_COLUMN_PREFIX)
    ]
    lines = [line.replace(",,", ",nan,").replace(",,", ",nan,") for line in lines]
    values = np.empty((0, len(names)))
    if lines:
        indices = [header.index(name) for name in names]
        values = np.loadtxt(lines, delimiter=",", quotechar='"', usecols=indices, ndmin=2)
    columns = dict(zip(names, values[np.argsort(values[:, 0])].T, strict=True))
    if len(gaps := np.flatnonzero(columns[index_column] != np.arange(len(lines)))):
        raise ValueError(
            f"rows are missing or repeated: expected {index_column} {gaps[0]}, but found "
            f"{columns[index_column][gaps[0]]:g}"
        )
    return columns
