"""Parses a table's numbers with either decimal separator, and rejects ambiguous ones."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from dqn_zoo_lite.studies.report.readers.tables import Table

# What follows the mean in `12 ± 3`, `12 +/- 3`, `12 (3)` and `12 [9, 15]`.
DEVIATION = re.compile(r"(?<=\d) *((±|\+/?-|\$?\\pm\$?) *[\d.,]+|[(\[][^a-z]*[)\]])$")
_MISSING = frozenset({"", "-", "--", "\N{EM DASH}", "nan", "na", "n/a", "#n/a", "none", "null"})
_ASCII_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_PATTERNS = {
    separator: re.compile(
        rf"[+-]?(?=[{separator}]?\d)([1-9]\d{{0,2}}([{grouping} ']\d{{3}})+|\d*)"
        rf"([{separator}]\d*)?(e[+-]?\d+)?"
    )
    for separator, grouping in ((".", ","), (",", "."))
}
_MAX_MAGNITUDE = 1e100  # Far above any score, and low enough that sums stay finite.


def parse_candidates(cell: str) -> dict[str, float]:
    """Returns the cell's value under each decimal separator for which it is a number or missing."""
    text = DEVIATION.sub("", unicodedata.normalize("NFKC", cell).translate(_ASCII_SIGNS).lower())
    if text in _MISSING:
        return dict.fromkeys(_PATTERNS, math.nan)
    values = {
        separator: float(re.sub(rf"[^\de+\-{separator}]", "", text).replace(",", "."))
        for separator, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }
    return {} if any(abs(value) > _MAX_MAGNITUDE for value in values.values()) else values


def parse_columns(table: Table, columns: Sequence[int]) -> np.ndarray:
    """Returns [columns, rows], with NaN for a missing value and one decimal separator for all."""
    cells = [cell for column in columns for cell in table.get_cells(column)]
    row_count = len(table.rows)
    with contextlib.suppress(ValueError):  # The fast path, for files that programs wrote.
        values = np.array([float(cell or "nan") for cell in cells])
        if table.has_decimal_point and not (np.abs(values) > _MAX_MAGNITUDE).any():
            return values.reshape(len(columns), row_count)
    candidates = [parse_candidates(cell) for cell in cells]
    first_index: dict[str, int] = {}  # By the separators that a cell allows.
    for index, options in enumerate(candidates):
        if len(options) < 2 or abs(options["."] - options[","]) > 0:
            first_index.setdefault("".join(options), index)
    if (invalid := first_index.get("")) is not None:
        hint = "Give raw scores, not percentages." if "%" in cells[invalid] else "Give one number."
        cause = f"cannot read {cells[invalid][:40]!r} as a number. {hint}"
        raise table.make_row_error(invalid % row_count, cause)
    if {".", ","} <= first_index.keys():
        comma, point = first_index[","], first_index["."]
        raise table.make_row_error(
            comma % row_count,
            f"{cells[comma]!r} has a decimal comma, but {cells[point]!r} in row "
            f"{table.row_numbers[point % row_count]} has a decimal point. Use only one of them.",
        )
    if first_index.keys() == {".,"} and not table.has_decimal_point:
        raise table.make_row_error(
            first_index[".,"] % row_count,
            f"{cells[first_index['.,']]!r} could have a decimal or a thousands separator. Remove "
            "the thousands separator, or add a 0 after the decimals.",
        )
    separator = "," if "," in first_index else "."
    return np.reshape([options[separator] for options in candidates], (len(columns), row_count))
