"""Renders a report's blocks as one self-contained HTML page."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from dqn_zoo_lite.studies.report.writers.blocks import Block, Heading, Notes, Table

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>dqn_zoo_lite report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
  max-width: 74rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; font-size: 1.25rem; }
nav a { margin-right: 1.2rem; color: #003f7d; display: inline-block; }
li, h2, figcaption { overflow-wrap: anywhere; }
figure { margin: 1.5rem 0; break-inside: avoid; }
figcaption { color: #444; max-width: 56rem; margin: .4rem 0; }
img { width: 100%; max-width: 56rem; }
.scroll { overflow-x: auto; }
.warning { border-left: 4px solid #d55e00; background: #fdf3ec; padding: .6rem 2rem; }
table { border-collapse: collapse; border-block: 2px solid; font-size: 14px;
  font-variant-numeric: tabular-nums; }
th { border-bottom: 1px solid; vertical-align: bottom; }
th, td { padding: .2rem .6rem; text-align: left; }
tbody tr:nth-child(even) { background: #f4f4f4; }
.best { font-weight: bold; }
.r { text-align: right; }
td.r, .short { white-space: nowrap; }
</style>
</head>
<body>
<h1>dqn_zoo_lite report</h1>"""


def render_html(blocks: Iterable[Block]) -> str:
    links: list[str] = []
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f'<h2 id="part{len(links)}">{escape(block.text)}</h2>')
            links.append(f'<a href="#part{len(links)}">{escape(block.text.split(":")[0])}</a>')
        elif isinstance(block, Notes):
            items = "".join(f"<li>{escape(item)}</li>\n" for item in block.items)
            parts.append(f'<ul class="{"warning" if block.is_warning else "notes"}">{items}</ul>')
        elif isinstance(block, Table):
            parts.append(_render_table(block))
        else:
            source = "data:image/png;base64," + base64.b64encode(block.png).decode()
            parts.append(
                f'<figure><img src="{source}" alt="{escape(block.name)}">\n<figcaption>'
                f"{escape(block.caption)} <code>{escape(block.name)}.pdf</code>"
                "</figcaption></figure>"
            )
    return "\n".join([_HEAD, f"<nav>{' '.join(links)}</nav>", *parts, "</body>\n</html>\n"])


def _render_table(table: Table) -> str:
    def render_row(tag: str, row_index: int | None, cells: Sequence[str]) -> str:
        parts = []
        for column, (text, side) in enumerate(zip(cells, table.alignment, strict=True)):
            classes = side + " short" * (len(text) < 16)
            classes += " best" * ((row_index, column) in table.bold_cells)
            parts.append(f'<{tag} class="{classes}">{escape(text)}</{tag}>')
        return f"<tr>{''.join(parts)}</tr>\n"

    head = render_row("th", None, table.header)
    body = "".join(render_row("td", index, cells) for index, cells in enumerate(table.rows))
    return (
        f"<figure><figcaption>{escape(table.caption)} <code>{escape(table.name)}.tex</code>"
        f'</figcaption><div class="scroll"><table>\n<thead>{head}</thead>\n'
        f"<tbody>{body}</tbody></table></div></figure>"
    )
