"""The figures of Agarwal et al. 2021: intervals, performance profiles and improvement."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dqn_zoo_lite.common.plot_style import PAGE_WIDTH, escape_label
from dqn_zoo_lite.studies.report.analysis import statistics
from dqn_zoo_lite.studies.report.analysis.comparisons import Comparison, compute_percent_scores
from dqn_zoo_lite.studies.report.analysis.curves import Band
from dqn_zoo_lite.studies.report.figures import panels
from dqn_zoo_lite.studies.report.figures.panels import CaptionedFigure, Style
from dqn_zoo_lite.studies.report.formatting import format_count
from dqn_zoo_lite.studies.report.records import Entry

_PROFILE_POINT_COUNT = 201
_MAX_PROFILE_THRESHOLD = 800  # Percent. A few games have scores that are hundreds of times higher.
_INTERVALS = "95% stratified bootstrap intervals, drawn if every game has several seeds"


def draw_aggregates(
    comparison: Comparison, styles: Mapping[Entry, Style]
) -> Iterator[CaptionedFigure]:
    """Yields nothing for a single game, whose scores the table gives in full."""
    if len(comparison.shared_games) > 1:
        yield _draw_intervals(comparison, styles)
        yield from _draw_profiles(comparison, styles)
    yield from _draw_improvement(comparison, styles)


def _make_row_figure(labels: Sequence[str], columns: int) -> tuple[Figure, np.ndarray]:
    """Returns `columns` panels that share one row per label, the first label at the top."""
    labels = [escape_label(label, 34) for label in labels]
    row_height = 0.1 + 0.13 * max(1 + label.count("\n") for label in labels)
    figure = Figure((PAGE_WIDTH, 0.8 + row_height * len(labels)), layout="constrained")
    (row,) = figure.subplots(1, columns, sharey=True, squeeze=False, gridspec_kw={"wspace": 0.1})
    row[0].set_yticks(range(len(labels)), labels)
    row[0].set_ylim(len(labels) - 0.5, -0.5)
    for axes in row:
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x", color="0.88", linewidth=0.5)
        axes.set_axisbelow(True)
    return figure, row


def _draw_interval(axes: Axes, row: int, estimate: Sequence[np.ndarray], style: Style) -> None:
    value, low, high = estimate
    if not np.isnan(low):
        axes.barh(row, high - low, 0.6, left=low, color=style["color"], alpha=0.6, linewidth=0)
    axes.plot([value, value], [row - 0.3, row + 0.3], color="black", solid_capstyle="butt")


def _draw_intervals(comparison: Comparison, styles: Mapping[Entry, Style]) -> CaptionedFigure:
    summaries = [summary for summary in comparison.summaries if summary.is_shared]
    is_known = ~np.isnan(np.array([summary.aggregates.value for summary in summaries])).all(axis=0)
    figure, row = _make_row_figure([str(s.entry.label) for s in summaries], int(is_known.sum()))
    for axes, index in zip(row, np.flatnonzero(is_known), strict=True):
        axes.use_sticky_edges = False
        for position, summary in enumerate(summaries):
            estimate = [values[index] for values in summary.aggregates]
            _draw_interval(axes, position, estimate, styles[summary.entry])
        axes.set_title(statistics.AGGREGATE_TITLES[index])
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    figure.supxlabel("Human-normalized score (%)", fontsize="medium")
    caption = (
        f"Aggregates over {format_count(len(comparison.shared_games), 'game')} under "
        f"{comparison.protocol}. The optimality gap is the mean shortfall from the human score, so "
        f"lower is better. Bars are {_INTERVALS}."
    )
    return CaptionedFigure(f"intervals_{comparison.protocol}", caption, figure)


def _draw_profiles(
    comparison: Comparison, styles: Mapping[Entry, Style]
) -> Iterator[CaptionedFigure]:
    samples = {
        entry: [percent[game] for game in comparison.shared_games]
        for entry in comparison.entries
        if entry.has_run_scores and (percent := compute_percent_scores(entry))
    }
    if not samples:
        return
    scores = np.concatenate([runs for sample in samples.values() for runs in sample])
    upper = np.clip(
        1.05 * np.percentile(scores, 95), statistics.HUMAN_SCORE, _MAX_PROFILE_THRESHOLD
    )
    thresholds = np.linspace(0, upper, _PROFILE_POINT_COUNT)
    legend = {str(entry.label): styles[entry] for entry in samples}
    figure, ((axes,),) = panels.make_panel_grid(1, 1, 3, legend)
    for entry, sample in samples.items():
        band = Band(thresholds, *statistics.estimate_profile(sample, thresholds))
        panels.draw_band(axes, band, styles[entry])
    panels.finish_panel(axes, "", max_ticks=8)
    axes.set(xlim=(0, upper), ylim=(-0.01, 1.01), xlabel=r"Human-normalized score $\tau$ (%)")
    axes.set_ylabel(r"Fraction of runs with a score above $\tau$")
    caption = (
        f"Performance profiles over {format_count(len(comparison.shared_games), 'game')} under "
        f"{comparison.protocol}. Bands are pointwise {_INTERVALS}."
    )
    yield CaptionedFigure(f"profiles_{comparison.protocol}", caption, figure)


def _draw_improvement(
    comparison: Comparison, styles: Mapping[Entry, Style]
) -> Iterator[CaptionedFigure]:
    rows = [(pair, pair.improvement) for pair in comparison.pairs if pair.improvement]
    # With one run each on one game, the probability is 0 or 1 and says nothing.
    if not any(len(pair.games) > 1 or not np.isnan(estimate.low) for pair, estimate in rows):
        return
    figure, (axes,) = _make_row_figure([str(pair.subject.label) for pair, _ in rows], 1)
    for position, (pair, estimate) in enumerate(rows):
        _draw_interval(axes, position, estimate, styles[pair.subject])
    reference_axis = axes.secondary_yaxis("right")
    labels = [escape_label(str(pair.reference.label), 34) for pair, _ in rows]
    reference_axis.set_yticks(range(len(rows)), labels)
    reference_axis.tick_params(length=0)
    reference_axis.spines["right"].set_visible(False)
    axes.axvline(0.5, color="black", linewidth=0.8, linestyle="--")
    axes.set(xlim=(-0.01, 1.01), xlabel="P(agent on the left > agent on the right)")
    caption = (
        f"Probability of improvement under {comparison.protocol}: that a run of one agent scores "
        f"higher than a run of the other on a random game that both have. Bars are {_INTERVALS}."
    )
    yield CaptionedFigure(f"improvement_{comparison.protocol}", caption, figure)
