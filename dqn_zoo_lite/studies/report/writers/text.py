"""Renders a report's blocks for a terminal, or as Markdown."""

import re
import textwrap
from collections.abc import Iterable, Sequence

import tabulate

from dqn_zoo_lite.studies.report.writers.blocks import Block, Heading, Notes, Table

_WIDTH = 100
_MAX_PRINTED_NOTES = 20  # A sweep that has just started has a note for each of thousands of runs.


def render_terminal_text(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"{block.text}\n{'=' * len(block.text)}")
        elif isinstance(block, Notes):
            items = list(block.items if block.is_warning else block.items[:_MAX_PRINTED_NOTES])
            if len(items) < len(block.items):
                items.append(f"And {len(block.items) - len(items)} more, in report.html.")
            parts.append("\n".join(f"- {item}" for item in items))
        elif isinstance(block, Table):
            table = _render_table(block.header, block.rows, block.alignment, "plain")
            parts.append(f"{textwrap.fill(block.caption, _WIDTH)}\n{table}")
    return "\n\n".join(parts)


def render_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"## {_escape_markdown(block.text)}")
        elif isinstance(block, Notes):
            parts.append("\n".join(f"- {_escape_markdown(item)}" for item in block.items))
        elif isinstance(block, Table):
            header, *rows = ([*map(_escape_markdown, row)] for row in [block.header, *block.rows])
            for row_index, column in block.bold_cells:
                rows[row_index][column] = f"**{rows[row_index][column]}**"
            table = _render_table(header, rows, block.alignment, "pipe")
            parts += [_escape_markdown(block.caption), table]
    return "\n\n".join(parts) + "\n"


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and a bracket alone is not a link.
    text = re.sub(r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _render_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], alignment: str, table_format: str
) -> str:
    sides = ["left" if side == "l" else "right" for side in alignment]
    return tabulate.tabulate(rows, header, table_format, colalign=sides, disable_numparse=True)
