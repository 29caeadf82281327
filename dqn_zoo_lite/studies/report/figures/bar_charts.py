"""Figures of one agent against another, game by game (van Hasselt et al. 2016, Figure 4)."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dqn_zoo_lite.common.plot_style import PAGE_WIDTH, escape_label
from dqn_zoo_lite.studies.report.analysis.comparisons import (
    Comparison,
    Pair,
    compute_percent_scores,
)
from dqn_zoo_lite.studies.report.figures.panels import CaptionedFigure, Style
from dqn_zoo_lite.studies.report.formatting import format_count, format_game
from dqn_zoo_lite.studies.report.records import Entry

_MAX_FIGURE_COUNT = 12  # For each protocol.
_LINEAR_THRESHOLD = 100
_THICKNESS = 0.4


def draw_bar_charts(
    comparison: Comparison, styles: Mapping[Entry, Style], notes: list[str]
) -> Iterator[CaptionedFigure]:
    if len(comparison.pairs) > _MAX_FIGURE_COUNT:
        notes.append(
            f"Bars are drawn for the first {_MAX_FIGURE_COUNT} of {len(comparison.pairs)} pairs of "
            f"agents under {comparison.protocol}."
        )
    for number, pair in enumerate(comparison.pairs[:_MAX_FIGURE_COUNT], start=1):
        yield _draw_pair(f"bars_{comparison.protocol}_{number}", pair, styles)


def _draw_bars(axes: Axes, lengths: Sequence[float], offset: float, color: str) -> Artist:
    """Horizontal bars as one shape, which is drawn several times faster than `barh`'s many."""
    edges = [row + offset + side for row in range(len(lengths)) for side in (0, _THICKNESS)]
    with_gaps = [value for length in lengths for value in (length, 0)][:-1]
    return axes.stairs(with_gaps, edges, orientation="horizontal", fill=True, color=color, lw=0)


def _draw_pair(name: str, pair: Pair, styles: Mapping[Entry, Style]) -> CaptionedFigure:
    subject, reference = pair.subject, pair.reference
    means, reference_means = (
        {game: seeds.mean() for game, seeds in compute_percent_scores(entry).items()}
        for entry in (subject, reference)
    )
    games = sorted(pair.games, key=lambda game: (means[game], game))
    labels = [
        escape_label(f"{e.label}, {e.conditions.score_source}", 48) for e in (subject, reference)
    ]
    legend_height = 0.15 + 0.14 * max(1 + label.count("\n") for label in labels)
    height = max(0.13 * len(games), min(0.3 * len(games), 2.5), 0.6) + 0.5 + legend_height
    figure = Figure((PAGE_WIDTH, height))
    margins = {"bottom": 0.45 / height, "top": 1 - (legend_height + 0.05) / height}
    axes = figure.subplots(gridspec_kw={"left": 0.175, "right": 0.97, **margins})
    bars = [
        _draw_bars(axes, [means[game] for game in games], 0.0, styles[subject]["color"]),
        _draw_bars(
            axes, [reference_means[game] for game in games], -_THICKNESS, styles[reference]["color"]
        ),
    ]
    bars[1].set_alpha(0.5)  # So that the two also differ in grayscale.
    axes.axvline(0, color="black", linewidth=0.6)
    axes.axvline(100, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks([])
    transform = axes.get_yaxis_transform()
    for row, game in enumerate(games):
        axes.text(
            -0.01, row, format_game(game), transform=transform, ha="right", va="center", fontsize=7
        )
    axes.set_ylim(-0.7, len(games) - 0.3)
    x_label = "Human-normalized score (%); the dashed line is human"
    if np.abs(axes.dataLim.intervalx).max() > 5 * _LINEAR_THRESHOLD:
        axes.set_xscale("symlog", linthresh=_LINEAR_THRESHOLD)
        ticks = [step * 10**power for power in range(2, 7) for step in (1, 3)]
        axes.xaxis.set_major_locator(ticker.FixedLocator([*np.negative(ticks), 0, 50, *ticks]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.autoscale(axis="x")
        x_label += ", and the scale is logarithmic beyond it"
    axes.set_xlabel(x_label)
    axes.grid(axis="x", color="0.88", linewidth=0.5)
    axes.set_axisbelow(True)
    figure.legend(bars, labels, loc="upper center", ncols=2, handlelength=1.5)
    win_count = sum(means[game] > reference_means[game] for game in games)
    caption = (
        f"{subject.label} against {reference.label} under {subject.conditions.protocol}, as means "
        f"over seeds. The first scores higher on {win_count} of {format_count(len(games), 'game')}."
    )
    return CaptionedFigure(name, caption, figure)
