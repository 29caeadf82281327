"""The matplotlib style of every figure. Series differ in marker and dashes, for grayscale."""

import contextlib
import io
import textwrap
from collections.abc import Iterator
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

PAGE_WIDTH = 7.0  # Inches: the text width of a two-column paper.

# The first seven follow Okabe and Ito's palette for color-blind readers, alternating in lightness.
_COLORS = (
    *("#D55E00", "#003F7D", "#56B4E9", "#007A59", "#E69F00"),
    *("#000000", "#CC79A7", "#6A3D9A", "#99B83C", "#8C8C8C"),
)
_MARKERS = "os^DvPX*<>h"
_DASHES = ("-", (0, (5, 1.5)), (0, (4, 1, 1, 1)))

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts.
    "savefig.dpi": 200,
}


@contextlib.contextmanager
def apply_paper_style() -> Iterator[None]:
    """Overrides the user's matplotlibrc. Both build and render figures inside this context."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def get_series_style(index: int) -> dict[str, Any]:
    """Returns the keywords of `Axes.plot` for series `index`, with staggered markers."""
    return {
        "color": _COLORS[index % len(_COLORS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "markevery": (0.04 + 0.05 * (index % 5), 0.25),
    }


def escape_label(label: str, width: int = 40) -> str:
    """Wraps `label` at `width` characters, and escapes mathtext and a leading underscore."""
    wrapped = textwrap.fill(label, width, max_lines=4, placeholder="...").replace("$", r"\$")
    return " " + wrapped if wrapped.startswith("_") else wrapped


def render_figure(name: str, figure: Figure) -> dict[str, bytes]:
    """Returns `name`.png and `name`.pdf, without timestamps so that they are reproducible."""
    contents = {}
    for extension, metadata in (("png", None), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=extension, metadata=metadata)
        figure.set_layout_engine("none")  # Layout is half the cost, so it runs only once.
        contents[f"{name}.{extension}"] = buffer.getvalue()
    return contents
