"""Which figures a report has, and the values that they plot."""

import shutil

import numpy as np
import pytest
from report_fixtures import compute_raw_score, write_run

from dqn_zoo_lite.studies.reference import published_scores
from dqn_zoo_lite.studies.report import command
from dqn_zoo_lite.studies.report.figures import learning_curves


@pytest.fixture
def draw_figures(tmp_path, monkeypatch):
    """Returns a report's figures by name, without rendering them."""

    def draw_figures(paths=(tmp_path,), **options):
        figures = {}

        def record_figure(name, figure):
            figures[name] = figure
            return {f"{name}.png": b""}

        monkeypatch.setattr(command, "render_figure", record_figure)
        command.write_report(paths, tmp_path / "report", **options)
        return figures

    return draw_figures


def get_y_values(figure):
    return [[np.round(line.get_ydata(), 6).tolist() for line in axes.lines] for axes in figure.axes]


def write_runs(root, agent, percent_by_game, **overrides):
    """Writes one run per item of each game's list, which ends at that human-normalized score."""
    for game, percents in percent_by_game.items():
        for seed, percent in enumerate(percents):
            run_dir = root / f"{agent}{overrides}" / game / str(seed)
            write_run(
                run_dir, agent, game, seed, compute_raw_score(game, [0, 0, percent]), **overrides
            )


def test_aggregate_figures_plot_their_statistics(draw_figures, tmp_path):
    write_runs(tmp_path, "dqn", {"pong": [10, 30], "alien": [50, 150]})
    write_runs(tmp_path, "iqn", {"pong": [20, 40], "alien": [160, 180]})
    figures = draw_figures(against="iqn")
    panels = figures["intervals_noop_30min"].axes
    actual = [[line.get_xdata()[0] for line in axes.lines] for axes in panels]
    np.testing.assert_allclose(actual, [(60, 100), (60, 100), (40, 100), (52.5, 35)])
    mean_bar = panels[1].patches[0]
    assert (mean_bar.get_x(), mean_bar.get_width()) == pytest.approx((30, 60))
    assert figures["improvement_noop_30min"].axes[0].lines[0].get_xdata()[0] == pytest.approx(1 / 8)
    lines = figures["profiles_noop_30min"].axes[0].lines
    assert [np.interp(35, *line.get_data()) for line in lines] == pytest.approx([0.5, 0.75])
    assert get_y_values(figures["iqm_curves"]) == [[[0, 0, 40], [0, 0, 100]]]


def test_swept_number_gets_sensitivity_plot(draw_figures, tmp_path):
    write_runs(tmp_path, "dqn", {"pong": [10], "alien": [30]}, learning_rate=0.01)
    write_runs(tmp_path, "dqn", {"pong": [50], "alien": [70]})
    figures = draw_figures(label=["dqn (learning_rate=0.01)=fast"])
    (axes,) = figures["sensitivity_noop_30min_learning_rate"].axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [(0.00025, 60), (0.01, 20)])
    assert axes.get_xscale() == "log"


def test_sensitivity_outside_atari_uses_raw_scores(draw_figures, tmp_path):
    for n_steps in (1, 5):
        write_run(
            tmp_path / str(n_steps), game="catch", scores=(0, 0, n_steps / 10), n_steps=n_steps
        )
    assert get_y_values(draw_figures()["sensitivity_non_atari_n_steps"]) == [[[0.1, 0.5]]]


def test_metric_flag_plots_column(draw_figures, tmp_path):
    write_run(tmp_path / "a", seed=1, columns={"train_custom": [np.nan, 1, 2]})
    write_run(tmp_path / "b", seed=2, columns={"train_custom": [np.nan, 3, 8]})
    figures = draw_figures(metric=["train_custom", "eval_episode_return"])
    assert list(figures) == ["game_curves", "metric_train_custom"]
    assert get_y_values(figures["metric_train_custom"]) == [[[2, 5]]]


def test_ablation_figure_is_drawn_only_if_it_differs(draw_figures, tmp_path):
    percent = {"pong": [10], "alien": [30]}
    write_runs(tmp_path, "rainbow", percent)
    write_runs(tmp_path, "rainbow", percent, dueling=False)
    assert "ablations_1" not in draw_figures()
    write_runs(tmp_path, "dqn", percent)
    assert get_y_values(draw_figures()["ablations_1"]) == [2 * [[0, 0, 20]]]


def test_value_figure_has_estimates_and_returns_above_scores(draw_figures, tmp_path):
    values = {"eval_value_estimate": [0, 5, 7], "eval_discounted_return": [0, 1, 2]}
    write_run(tmp_path / "a", columns=values)
    actual = get_y_values(draw_figures()["value_estimates"])
    assert actual == [[[0, 5, 7], [0, 1, 2]], [[-21, 0, 10]]]


def test_dqn_zoo_curves_are_drawn_only_over_57_games(draw_figures, tmp_path, monkeypatch):
    monkeypatch.setattr(learning_curves, "_draw_game_curves", lambda name, _: (name, "", None))
    for game in published_scores.GAME_SETS["atari57"]:
        write_run(tmp_path / game, game=game, scores=compute_raw_score(game, [0, 20, 40]))
    ((actual, dqn_zoo_dqn, *others),) = get_y_values(draw_figures()["median_curves"])
    assert actual == [0, 20, 40]
    assert dqn_zoo_dqn == [-1.5, -1.0, -0.8] and len(others) == 6
    shutil.rmtree(tmp_path / "pong")
    assert len(get_y_values(draw_figures()["median_curves"])[0]) == 1


def test_bars_align_with_game_names(draw_figures):
    figures = draw_figures([], published=["van_hasselt_2016"], protocol="noop_5min")
    (axes,) = figures["bars_noop_5min_1"].axes
    row = next(int(t.get_position()[1]) for t in axes.texts if t.get_text() == "Road Runner")
    assert [round(bars.get_data().values[2 * row]) for bars in axes.patches] == [617, 233]
