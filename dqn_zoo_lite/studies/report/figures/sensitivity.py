"""Figures of the final score against each swept number."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from dqn_zoo_lite.studies.report.analysis import statistics
from dqn_zoo_lite.studies.report.analysis.comparisons import Comparison, get_raw_scores
from dqn_zoo_lite.studies.report.analysis.curves import Band
from dqn_zoo_lite.studies.report.figures import panels
from dqn_zoo_lite.studies.report.figures.panels import CaptionedFigure
from dqn_zoo_lite.studies.report.formatting import format_count, format_game, format_setting
from dqn_zoo_lite.studies.report.records import Entry, Label

_MIN_LOG_SCALE_RATIO = 8

Lines = Mapping[str, Mapping[float, Entry]]  # For each line's name, the entry at each value.


def draw_sensitivity_plots(comparison: Comparison) -> Iterator[CaptionedFigure]:
    names = (name for entry in comparison.entries if entry.variant for name in entry.variant.swept)
    for name in dict.fromkeys(names):
        if lines := _group_into_lines(comparison.entries, name):
            yield _draw_sensitivity(comparison, name, lines)


def _group_into_lines(entries: Sequence[Entry], name: str) -> Lines:
    """A line joins the entries whose labels differ only in the number `name`."""
    lines: dict[str, dict[float, Entry]] = collections.defaultdict(dict)
    for entry in entries:
        variant = entry.variant
        if variant and type(value := variant.swept.get(name)) in (int, float):
            qualifiers = [*variant.default_qualifiers]
            qualifiers += [q for q in entry.label.qualifiers if q not in variant.label.qualifiers]
            qualifiers = [q for q in qualifiers if q != format_setting(name, value)]
            lines[str(Label(variant.family, tuple(qualifiers)))][variant.swept[name]] = entry
    return {line: dict(sorted(points.items())) for line, points in lines.items() if len(points) > 1}


def _draw_sensitivity(comparison: Comparison, name: str, lines: Lines) -> CaptionedFigure:
    entries = [entry for points in lines.values() for entry in points.values()]
    iqm_index = statistics.Aggregates._fields.index("iqm")
    iqms = {
        summary.entry: [values[iqm_index] for values in summary.aggregates]
        for summary in comparison.summaries
        if summary.is_shared and summary.entry.has_run_scores
    }
    estimates: dict[str, Mapping[Entry, Sequence[np.ndarray]]]
    if len(comparison.shared_games) > 1 and all(entry in iqms for entry in entries):
        estimates, y_label = {"": iqms}, "IQM human-normalized score (%)"
        description = (
            f"the IQM over {format_count(len(comparison.shared_games), 'game')}, with 95% "
            "stratified bootstrap intervals if every game has several seeds"
        )
    else:
        scores, y_label = {entry: get_raw_scores(entry) for entry in entries}, "Score"
        estimates = {
            format_game(game): {
                e: statistics.estimate_mean(s[game]) for e, s in scores.items() if game in s
            }
            for game in sorted({game for entry in entries for game in entry.scores})
        }
        description = (
            "the mean over seeds, with 95% Student's t intervals or the range of two seeds"
        )
    styles = panels.assign_styles(lines)
    figure, game_axes, columns = panels.make_game_grid(len(estimates), styles)
    for axes, (title, by_entry) in zip(game_axes, estimates.items(), strict=True):
        for line, points in lines.items():
            if rows := [(value, *by_entry[e]) for value, e in points.items() if e in by_entry]:
                panels.draw_band(axes, Band(*np.array(rows).T), styles[line])
        panels.finish_panel(axes, title, max_ticks=5)
        _set_value_axis(axes, sorted({value for points in lines.values() for value in points}))
    panels.label_outer_axes(game_axes, columns, name, y_label)
    file_name = re.sub(r"\W", "_", f"sensitivity_{comparison.protocol}_{name}")
    return CaptionedFigure(file_name, f"Sensitivity to {name}: {description}.", figure)


def _set_value_axis(axes: Axes, values: Sequence[float]) -> None:
    if values[0] > 0 and values[-1] / values[0] >= _MIN_LOG_SCALE_RATIO:
        axes.set_xscale("log")
    axes.autoscale(axis="x")
    axes.minorticks_off()
    axes.set_xticks(
        values, [panels.format_tick(value) if value > 1 else f"{value:g}" for value in values]
    )
