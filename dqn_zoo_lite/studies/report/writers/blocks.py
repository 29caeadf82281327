"""The blocks of plain text and images that each output format renders."""

from collections.abc import Sequence
from typing import NamedTuple


class Heading(NamedTuple):
    text: str


class Notes(NamedTuple):
    items: Sequence[str]
    is_warning: bool = False


class Table(NamedTuple):
    name: str  # The stem of its LaTeX fragment.
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignment: str  # For each column, l or r.
    bold_cells: frozenset[tuple[int, int]] = frozenset()  # Indices into `rows`.


class ImageBlock(NamedTuple):
    name: str
    caption: str
    png: bytes


Block = Heading | Notes | Table | ImageBlock
