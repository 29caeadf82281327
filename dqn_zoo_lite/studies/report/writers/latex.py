"""Renders a report's tables as LaTeX fragments, and its blocks as a standalone document."""

import re
import unicodedata
from collections.abc import Iterable

from dqn_zoo_lite.studies.report.writers.blocks import Block, Heading, Notes, Table

_PREAMBLE = r"""% Compile twice, so that the long tables line up.
\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{array,booktabs,float,graphicx,longtable}
\setlength{\LTcapwidth}{\textwidth}
\setlength{\belowcaptionskip}{4pt}
\begin{document}
\small\raggedright"""

_MAX_ROWS_PER_PAGE = 30

_GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_MATH_COMMANDS = {
    unicodedata.lookup(
        f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.lower().replace('mb', 'm')}"
    ): name
    for name in _GREEK_LETTERS.split()
} | dict(
    zip("±×·≤≥≈≠→←∞", "pm times cdot le ge approx ne to gets infty".split(), strict=True)  # noqa: RUF001, SIM905
)
# Only commands of the LaTeX kernel, so that a fragment compiles under any engine and font encoding.
_ESCAPES = (
    {character: "\\" + character for character in "&%$#_{}"}
    # After a line break, LaTeX would parse a bracket or a star as an option of that command.
    | {character: "{" + character + "}" for character in "[]*"}
    | {character: rf"\ensuremath{{\{name}}}" for character, name in _MATH_COMMANDS.items()}
    | {
        c: rf"\{name}{{}}"
        for c, name in zip("ßøØłŁæÆœ", ["ss", "o", "O", "l", "L", "ae", "AE", "oe"], strict=True)
    }
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\N{MINUS SIGN}": "$-$",
        "\N{EN DASH}": r"\textendash{}",
        "\N{EM DASH}": r"\textemdash{}",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)
_ACCENT_COMMANDS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def _escape_character(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    decomposed = unicodedata.normalize("NFD", character)
    base, marks = decomposed[0], decomposed[1:]
    if base.isascii() and base.isalpha() and marks in _ACCENT_COMMANDS:
        return rf"\{_ACCENT_COMMANDS[marks]}{{{base}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"  # The standard fonts have no glyph for it.


def _escape_latex(text: str) -> str:
    text = re.sub(r"(?<![^\s\[(])-(?=\d)", "\N{MINUS SIGN}", unicodedata.normalize("NFKC", text))
    return "".join(map(_escape_character, text)).replace("--", "-{}-")


def render_latex(blocks: Iterable[Block]) -> str:
    parts = [_PREAMBLE]
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(rf"\section*{{{_escape_latex(block.text)}}}")
        elif isinstance(block, Notes):
            items = [rf"\item {_escape_latex(item)}" for item in block.items]
            parts.append("\n".join([r"\begin{itemize}", *items, r"\end{itemize}"]))
        elif isinstance(block, Table):
            parts.append(_render_captioned_table(block))
    return "\n\n".join([*parts, "\\end{document}\n"])


def render_fragment(table: Table) -> str:
    r"""Returns a `tabular` for `\input`, scaled down if it is wider than the line."""
    specification, head, body = _render_table_parts(table)
    lines = [
        r"% Needs \usepackage{array,booktabs,graphicx}.",
        rf"% \caption{{{_escape_latex(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{specification}}}",
        *head,
        *body,
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


def _render_captioned_table(table: Table) -> str:
    caption = rf"\caption{{{_escape_latex(table.caption)}}}"
    if len(table.rows) <= _MAX_ROWS_PER_PAGE:
        opening = [r"\begin{table}[H]", r"\centering\small", caption]
        return "\n".join([*opening, render_fragment(table) + r"\end{table}"])
    specification, head, body = _render_table_parts(table)
    opening = [rf"\begin{{longtable}}{{{specification}}}", caption + r" \\"]
    heads = [*head, r"\endfirsthead", *head, r"\endhead"]
    return "\n".join([*opening, *heads, *body, r"\end{longtable}"])


def _render_table_parts(table: Table) -> tuple[str, list[str], list[str]]:
    """Returns the column specification, the lines of the head, and those of the body."""
    header, *rows = ([*map(_escape_latex, row)] for row in [table.header, *table.rows])
    for row_index, column in table.bold_cells:
        rows[row_index][column] = rf"\textbf{{\boldmath {rows[row_index][column]}}}"
    header_line, *lines = (" & ".join(cells) + r" \\" for cells in [header, *rows])
    columns = zip(table.alignment, zip(table.header, *table.rows, strict=True), strict=True)
    specification = "".join(_specify_column(side, max(map(len, cells))) for side, cells in columns)
    return specification, [r"\toprule", header_line, r"\midrule"], [*lines, r"\bottomrule"]


def _specify_column(side: str, max_length: int) -> str:
    """Long labels wrap, so that the table stays on the page."""
    if side == "l":
        return "l" if max_length <= 40 else r">{\raggedright\arraybackslash}p{65mm}"
    return "r" if max_length <= 26 else r">{\raggedleft\arraybackslash}p{35mm}"
