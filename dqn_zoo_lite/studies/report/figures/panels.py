"""The grids, bands and axes that the figures are assembled from."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dqn_zoo_lite.common.plot_style import PAGE_WIDTH, escape_label, get_series_style
from dqn_zoo_lite.studies.report.analysis.curves import Band

Style = dict[str, Any]

_MAX_MARKER_COUNT = 12


class CaptionedFigure(NamedTuple):
    name: str  # The stem of its files.
    caption: str
    figure: Figure


def make_panel_grid(
    rows: int, columns: int, panel_height: float, legend: Mapping[str, Style]
) -> tuple[Figure, np.ndarray]:
    """Returns a page-wide grid above a legend. Margins are fixed, since measuring them is slow.

    Args:
      rows: the number of rows of panels.
      columns: the number of columns of panels.
      panel_height: the height of one panel, in inches.
      legend: the line style of each label.
    """
    max_length = max(map(len, legend))
    legend_columns = min(len(legend), 4 if max_length <= 18 else 3 if max_length <= 28 else 2)
    labels = [escape_label(label, 46) for label in legend]
    # Each column of the legend is as tall as its labels' lines.
    heights = [0.05 + 0.13 * (1 + label.count("\n")) for label in labels]
    below = 0.55 + max(part.sum() for part in np.array_split(heights, legend_columns))
    height = rows * panel_height + (rows - 1) * 0.42 + below + 0.28
    figure = Figure((PAGE_WIDTH, height))
    margins = {"left": 0.09, "right": 0.975, "bottom": below / height, "top": 1 - 0.28 / height}
    spacing = {"hspace": 0.42 / panel_height, "wspace": 0.075 * columns}
    panels = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing)
    handles = [Line2D([], [], **style) for style in legend.values()]
    figure.legend(handles, labels, loc="lower center", ncols=legend_columns, borderaxespad=0.2)
    return figure, panels


def make_game_grid(count: int, legend: Mapping[str, Style]) -> tuple[Figure, list[Axes], int]:
    """Returns a figure, its `count` panels in reading order, and their number of columns."""
    columns = {1: 1, 2: 2, 4: 2}.get(count, 3 if count <= 12 else 5)
    panel_height = {1: 3, 2: 2, 3: 1.4, 5: 0.7}[columns]
    figure, grid = make_panel_grid(-(-count // columns), columns, panel_height, legend)
    for unused in grid.flat[count:]:
        unused.remove()
    return figure, list(grid.flat[:count]), columns


def label_outer_axes(panels: Sequence[Axes], columns: int, x_label: str, y_label: str) -> None:
    for axes in panels[-columns:]:
        axes.set_xlabel(escape_label(x_label))
    for axes in panels[::columns]:
        axes.set_ylabel(escape_label(y_label))


def assign_styles(keys: Iterable[Hashable]) -> dict[Any, Style]:
    """Gives each distinct key a style, so that a series looks the same in every figure."""
    return {key: get_series_style(index) for index, key in enumerate(dict.fromkeys(keys))}


def draw_band(axes: Axes, band: Band, style: Style) -> None:
    if (band.low < band.high).any():
        axes.fill_between(
            band.x, band.low, band.high, color=style["color"], alpha=0.15, linewidth=0
        )
    if len(band.x) <= _MAX_MARKER_COUNT:
        style = style | {"markevery": None}
    axes.plot(band.x, band.middle, **style)


def format_tick(value: float, _position: object = None) -> str:
    unit, suffix = (1e6, "M") if abs(value) >= 1e6 else (1e3, "k") if abs(value) >= 1e3 else (1, "")
    return f"{round(value / unit, 9) + 0:.4g}{suffix}".replace("-", "\N{MINUS SIGN}")


def finish_panel(axes: Axes, title: str, max_ticks: int) -> None:
    # With an explicit y, matplotlib does not measure the panel to position the title.
    axes.set_title(escape_label(title, 60), y=1, pad=3)
    axes.set_xlim(left=min(0, axes.dataLim.x0))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(max_ticks, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(format_tick)
    axes.tick_params(length=2, pad=1.5)
