"""Figures of scores, value estimates and other columns of `results.csv` against frames."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage.results_table import SCORE_COLUMN
from dqn_zoo_lite.studies.reference import protocols, published_scores
from dqn_zoo_lite.studies.report.analysis import curves
from dqn_zoo_lite.studies.report.analysis.variants import find_parent
from dqn_zoo_lite.studies.report.figures import panels
from dqn_zoo_lite.studies.report.figures.panels import CaptionedFigure, Style
from dqn_zoo_lite.studies.report.formatting import format_count, format_game, format_list
from dqn_zoo_lite.studies.report.records import RETURN_COLUMN, VALUE_COLUMN, Variant

_MAX_VALUE_BANDS = 3  # Each agent has two in a panel, and more would hide the lines.
_MEAN_BANDS = (
    "Lines are means over seeds. Bands are 95% Student's t intervals, or the range of two seeds."
)


class _Series(NamedTuple):
    """One column of one variant, as it is drawn."""

    name: str
    style: Style
    column: str
    by_game: curves.RunsByGame


class _Aggregate(NamedTuple):
    title: str
    compute_band: Callable[[curves.RunsByGame, str, published_scores.Baselines], curves.Band]
    description: str


_MEDIAN = _Aggregate(
    "Median",
    curves.compute_median_band,
    "Lines are medians over seeds of each seed's median over games, as in DQN Zoo. Bands are 95% "
    "bootstrap intervals, drawn if every game has the same seeds.",
)
_IQM = _Aggregate(
    "IQM",
    curves.compute_iqm_band,
    "Lines are interquartile means of all runs. Bands are 95% stratified bootstrap intervals, "
    "drawn if every game has several seeds.",
)


def draw_learning_curves(
    styles: Mapping[Variant, Style], value_games: Sequence[str] = (), metrics: Sequence[str] = ()
) -> Iterator[CaptionedFigure]:
    """Yields the figures that the runs have data for.

    Args:
      styles: the variants to draw, each with its line style.
      value_games: the games in the figure of value estimates; by default at most six.
      metrics: the columns of `results.csv` that each get a figure.
    """
    series = _make_series(styles, column=None)
    value_games = _select_value_games(list(series.values()), value_games)
    metric_series = {metric: _make_series(styles, metric) for metric in metrics}
    if missing := [metric for metric in metrics if not metric_series[metric]]:
        raise UserError(
            f"--metric: no run has values of {format_list(missing)}. Give a column of results.csv, "
            "such as train_loss."
        )
    if series:
        yield from _draw_aggregate("median_curves", list(series.values()), _MEDIAN)
        yield from _draw_aggregate("iqm_curves", list(series.values()), _IQM)
        yield from _draw_ablations(series)
        yield _draw_game_curves("game_curves", list(series.values()))
    if value_games:
        yield _draw_value_estimates(list(series.values()), value_games)
    for metric, by_variant in metric_series.items():
        if any(score_series.column != metric for score_series in series.values()) or not series:
            name = "metric_" + re.sub(r"\W", "_", metric)
            yield _draw_game_curves(name, list(by_variant.values()), metric)


def _make_series(styles: Mapping[Variant, Style], column: str | None) -> dict[Variant, _Series]:
    """Returns the variants that have values in `column`, which is by default their score."""
    series = {}
    for variant, style in styles.items():
        drawn_column = column or curves.select_score_column(variant.runs)
        if by_game := curves.group_by_game(variant.runs, drawn_column):
            name = str(variant.label)
            name += ", training episodes" * (column is None and drawn_column != SCORE_COLUMN)
            name += ", unfinished" * any(not runs[0].is_finished for runs in by_game.values())
            series[variant] = _Series(name, style, drawn_column, by_game)
    return series


def _draw_aggregate(
    name: str, all_series: Sequence[_Series], aggregate: _Aggregate
) -> Iterator[CaptionedFigure]:
    """Yields nothing without two common games with baselines: one would repeat `game_curves`."""
    runs = [runs[0] for series in all_series for runs in series.by_game.values()]
    names = {run.curve_conditions.protocol for run in runs} - {protocols.NON_ATARI}
    protocol = names.pop() if len(names) == 1 else protocols.DEFAULT_PROTOCOL
    baselines = protocols.get_baselines(protocol)
    all_series = [series for series in all_series if series.by_game.keys() & baselines.keys()]
    games = sorted(game for game in baselines if all(game in s.by_game for s in all_series))
    if not all_series or len(games) < 2:
        return
    with_dqn_zoo = name == "median_curves" and tuple(games) == published_scores.GAME_SETS["atari57"]
    legend = {series.name: series.style for series in all_series}
    reference_style: Style = {"color": "0.35", "linewidth": 0.8, "linestyle": (0, (1, 1))}
    if with_dqn_zoo:
        legend["DQN Zoo's runs"] = reference_style
    figure, ((axes,),) = panels.make_panel_grid(1, 1, 3.3, legend)
    for series in all_series:
        by_game = {game: series.by_game[game] for game in games}
        band = aggregate.compute_band(by_game, series.column, baselines)
        panels.draw_band(axes, band, series.style)
    if with_dqn_zoo:
        axes.set_position(axes.get_position().shrunk(0.88, 1))
        _draw_dqn_zoo(axes, reference_style, {s.name: s.style["color"] for s in all_series})
    panels.finish_panel(axes, "", max_ticks=8)
    scope = format_count(len(games), "game")
    axes.set_xlabel("Training frames")
    axes.set_ylabel(f"{aggregate.title} human-normalized score, {scope} (%)")
    scope += f" ({format_list(map(format_game, games))})" * (len(games) <= 6)
    caption = (
        f"{aggregate.title} score during training over {scope}, against "
        f"{protocols.describe_baselines(protocol)}. {aggregate.description} {curves.SMOOTHING}"
    )
    yield CaptionedFigure(name, caption, figure)


def _draw_dqn_zoo(axes: Axes, style: Style, colors: Mapping[str, str]) -> None:
    """Draws DQN Zoo's curves up to the last frame in `axes`, each labeled at its end."""
    last_frame = axes.dataLim.x1
    ends = []
    for agent, (frames, medians) in published_scores.load_dqn_zoo_median_curves().items():
        shown = slice(max(2, np.searchsorted(frames, last_frame, side="right")))
        (line,) = axes.plot(frames[shown], medians[shown], **style)
        line.set_color(colors.get(agent, style["color"]))
        ends.append((medians[shown][-1], frames[shown][-1], agent))
    axes.set_xlim(right=axes.dataLim.x1)
    line_height, height = 0.03 * np.ptp(axes.get_ylim()), -np.inf
    for median, frame, agent in sorted(ends):
        height = max(median, height + line_height)
        axes.text(frame, height, f" Zoo {agent}", color="0.35", fontsize=6.5, va="center")


def _draw_ablations(series: Mapping[Variant, _Series]) -> Iterator[CaptionedFigure]:
    """Draws each variant with those that change it, unless that is every series again."""
    parents = {variant: find_parent(variant, series) for variant in series}
    bold = {"color": "black", "linewidth": 2.4, "linestyle": "-", "marker": ""}
    for number, parent in enumerate(filter(None, dict.fromkeys(parents.values())), start=1):
        family = [series[parent]._replace(style=bold)]
        family += [series[variant] for variant in series if parents[variant] is parent]
        if len(family) < len(series):
            name = f"ablations_{number}"
            figure = next(_draw_aggregate(name, family, _MEDIAN), None)
            figure = figure or _draw_game_curves(name, family)
            yield figure._replace(caption=f"{family[0].name} and its variants. {figure.caption}")


def _draw_game_curves(
    name: str, all_series: Sequence[_Series], metric: str | None = None
) -> CaptionedFigure:
    games = sorted({game for series in all_series for game in series.by_game})
    legend = {series.name: series.style for series in all_series}
    figure, game_axes, columns = panels.make_game_grid(len(games), legend)
    is_small = len(games) > 12
    thin = {"linewidth": 0.7, "markersize": 2.2} if is_small else {}
    for axes, game in zip(game_axes, games, strict=True):
        for series in all_series:
            if game in series.by_game:
                band = curves.compute_game_band(series.by_game[game], series.column, 500 // columns)
                panels.draw_band(axes, band, series.style | thin)
        panels.finish_panel(axes, format_game(game), max_ticks=3 if is_small else 5)
    panels.label_outer_axes(game_axes, columns, "Training frames", metric or "Score")
    caption = f"{metric or 'Raw scores'} during training. {_MEAN_BANDS} {curves.SMOOTHING}"
    return CaptionedFigure(name, caption, figure)


def _select_value_games(all_series: Sequence[_Series], requested: Sequence[str]) -> Sequence[str]:
    """Returns the requested games, or else at most six, those of the paper's Figure 3 first."""
    available = {
        game
        for series in all_series
        for game, runs in series.by_game.items()
        if any(curves.has_points(run, VALUE_COLUMN) for run in runs)
    }
    if missing := [game for game in requested if game not in available]:
        raise UserError(f"--value_games: no run has value estimates for {format_list(missing)}.")
    preferred = published_scores.OVERESTIMATION_GAMES
    ordered = dict.fromkeys([*preferred, *sorted(available)])
    return requested or [game for game in ordered if game in available][: len(preferred)]


def _draw_value_estimates(all_series: Sequence[_Series], games: Sequence[str]) -> CaptionedFigure:
    """Draws Figure 3 of van Hasselt et al. 2016: value estimates and returns, above scores."""
    all_series = [series for series in all_series if series.by_game.keys() & set(games)]
    solid: Style = {"linestyle": "-"}
    dotted: Style = {"linestyle": ":", "markerfacecolor": "white", "markeredgewidth": 0.7}
    gray: Style = {"color": "0.3", "marker": "o"}
    legend = {series.name: series.style | solid for series in all_series}
    legend |= {"value estimate; score": gray | solid, "discounted return": gray | dotted}
    columns = 2 if len(games) == 4 else min(len(games), 3)
    figure, grid = panels.make_panel_grid(2 * -(-len(games) // columns), columns, 1.4, legend)
    top_axes, bottom_axes = list(grid[::2].flat), list(grid[1::2].flat)
    for unused in top_axes[len(games) :] + bottom_axes[len(games) :]:
        unused.remove()
    for game, top, bottom in zip(games, top_axes, bottom_axes, strict=False):
        max_return = 1.0
        for series in all_series:
            for axes, column, style in (
                (top, VALUE_COLUMN, solid),
                (top, RETURN_COLUMN, dotted),
                (bottom, series.column, solid),
            ):
                if runs := [
                    r for r in series.by_game.get(game, ()) if curves.has_points(r, column)
                ]:
                    band = curves.compute_game_band(runs, column)
                    if axes is top and len(all_series) > _MAX_VALUE_BANDS:
                        band = band._replace(low=band.middle, high=band.middle)
                    if column == RETURN_COLUMN:
                        max_return = band.middle.max(initial=max_return)
                    panels.draw_band(axes, band, series.style | style)
        panels.finish_panel(top, format_game(game), max_ticks=4)
        panels.finish_panel(bottom, "", max_ticks=4)
        if top.dataLim.y1 > 100 * max_return:  # A diverged estimate would flatten the other lines.
            top.set_yscale("symlog", linthresh=1)
            top.set_ylim(bottom=min(0, top.dataLim.y0))
    panels.label_outer_axes(top_axes[: len(games)], columns, "", "Value")
    panels.label_outer_axes(bottom_axes[: len(games)], columns, "Training frames", "Score")
    caption = (
        "Above, each agent's value estimate for the states that it visits in evaluation (solid) "
        "and the discounted return that follows them (dotted); the gap is its overestimation. "
        f"Below, its score. {_MEAN_BANDS} {curves.SMOOTHING}"
    )
    return CaptionedFigure("value_estimates", caption, figure)
