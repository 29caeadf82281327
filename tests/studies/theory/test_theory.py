"""The theory experiments against the theorems, worked cases and the paper's Figure 2."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from report_fixtures import read_rows

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.theory import command, estimators, figures, maximization_bias, tabular
from dqn_zoo_lite.studies.theory.function_approximation import (
    CASES,
    fit_action_values,
    get_sampled_states,
)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("theory")
    command.main([f"--output_dir={directory}", "--repetitions=400"])
    return directory


def test_estimator_figure_plots_each_distribution_in_its_panel():
    biases = [
        estimators.measure_bias(distribution, m, repetitions=400, seed=0)
        for distribution in estimators.DISTRIBUTIONS
        for m in estimators.NUM_ACTIONS
    ]
    normal, uniform = figures.draw_estimator_bias(biases).axes
    assert normal.patches[0].get_height() == pytest.approx(1 / math.sqrt(math.pi), abs=0.15)
    expected = [(m - 1) / (m + 1) for m in estimators.NUM_ACTIONS]
    assert [bar.get_height() for bar in uniform.patches] == pytest.approx(expected, abs=0.08)


def test_fit_figure_states_biases_of_paper():
    figure = figures.draw_polynomial_fits([fit_action_values(*case) for case in CASES])
    labels = [text.get_text() for text in figure.axes[-1].get_legend().get_texts()]
    assert labels == ["Q-learning, mean +3.35", "Double Q, mean -0.02"]


def test_tabular_figure_plots_percentages_and_values():
    single = maximization_bias.LearningCurves(np.array([0.5, 0.75]), np.array([0.0, 0.2]))
    double = maximization_bias.LearningCurves(np.array([0.5, 0.25]), np.array([0.0, -0.1]))
    panels = figures.draw_tabular_learning(single, double).axes
    actual = [[line.get_ydata()[-1] for line in axes.lines] for axes in panels]
    assert actual == [[75, 25, 5], [0.2, -0.1, -0.1]]


def test_command_writes_table_and_figure_per_experiment(output_directory):
    names = ("estimator_bias", "function_approximation", "tabular")
    expected = {f"{name}.{extension}" for name in names for extension in ("csv", "png", "pdf")}
    assert {path.name for path in output_directory.iterdir()} == expected | {".theory_files"}


def test_measured_biases_match_their_expectations(output_directory):
    rows = read_rows(output_directory / "estimator_bias.csv")
    assert [int(row["num_actions"]) for row in rows] == 2 * [2**k for k in range(1, 11)]
    for row in rows:
        distribution = row.pop("distribution")
        row = {name: float(value) for name, value in row.items()}
        m, expected = row["num_actions"], row["expected_single_bias"]
        if distribution == "uniform":
            assert expected == pytest.approx((m - 1) / (m + 1))
        assert abs(row["single_bias"] - expected) < 4 * row["single_standard_error"] < 0.2
        assert abs(row["double_bias"]) < 4 * row["double_standard_error"] < 0.25
        assert row["smallest_balanced_bias"] >= row["lower_bound"] - 1e-9


def test_expected_normal_maximum_has_its_closed_forms():
    for num_actions, exact in ((2, 1 / math.sqrt(math.pi)), (3, 1.5 / math.sqrt(math.pi))):
        assert estimators.compute_expected_normal_maximum(num_actions) == pytest.approx(
            exact, abs=1e-6
        )


@pytest.mark.parametrize("m", [2, 3, 5, 18, 100])
def test_theorem_1_holds_and_is_tight(m):
    rng, mean_square = np.random.default_rng(m), 2.5
    bound = estimators.compute_lower_bound(mean_square, m)
    # Errors with a long lower tail come closest to the bound.
    for samples in (rng.normal(size=(500, m)), -rng.pareto(0.5, size=(500, m))):
        errors = estimators.standardize_errors(samples, mean_square)
        np.testing.assert_allclose(errors.sum(axis=1), 0, atol=1e-8)
        np.testing.assert_allclose((errors**2).mean(axis=1), mean_square)
        assert estimators.compute_single_estimate(errors).min() >= bound - 1e-9
    tight = estimators.standardize_errors(np.array([1.0] * (m - 1) + [0.0]), mean_square)
    assert tight[-1] == pytest.approx(-math.sqrt((m - 1) * mean_square))
    assert estimators.compute_single_estimate(tight) == pytest.approx(bound)


def test_figure_2(output_directory):
    assert get_sampled_states(1).tolist() == [-6, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6]
    assert get_sampled_states(10).tolist() == [-6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 6]
    rows = read_rows(output_directory / "function_approximation.csv")
    assert list(rows[0]) == ["function", "degree", "q_learning_bias", "double_q_bias"]
    biases = [[round(float(value), 2) for value in list(row.values())[1:]] for row in rows]
    assert biases == [[6, 0.61, -0.02], [6, 0.47, 0.02], [9, 3.35, -0.02]]


FIRST, SECOND = jnp.array([20.0, 25, 15]), jnp.array([20.0, 12, 8])


def test_worked_targets():
    assert tabular.q_learning_target(-1, 0.9, FIRST) == pytest.approx(21.5)
    assert tabular.double_q_target(-1, 0.9, FIRST, SECOND) == pytest.approx(9.8)


def test_updates_move_one_entry_of_one_table():
    tables = jnp.ones((2, 2, 3)).at[:, 1].set(jnp.stack([FIRST, SECOND]))
    step = tabular.Transition(s_tm1=0, a_tm1=2, r_t=-1.0, discount_t=0.9, s_t=1)
    single = tabular.apply_q_learning_update(tables[0], step, 0.5)
    np.testing.assert_allclose(single, tables[0].at[0, 2].set((1 + 21.5) / 2))

    keys = jax.random.split(jax.random.key(0), 400)
    updated = jax.jit(jax.vmap(lambda key: tabular.double_q_update(tables, step, 0.5, key)))(keys)
    # The second table selects action 0, which the first values at 20: a target of 17.
    outcomes = [tables.at[0, 0, 2].set((1 + 9.8) / 2), tables.at[1, 0, 2].set((1 + 17) / 2)]
    counts = [np.isclose(updated, outcome).all(axis=(1, 2, 3)).sum() for outcome in outcomes]
    assert sum(counts) == 400 and min(counts) > 160


def test_double_q_avoids_maximization_bias(output_directory):
    rows = read_rows(output_directory / "tabular.csv")
    columns = {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}
    # If the start state's eight unavailable actions were sampled, this would be 0.1.
    assert columns["q_learning_gamble_share"][0] == pytest.approx(0.5, abs=0.1)
    assert columns["q_learning_gamble_share"].max() > 0.85
    assert columns["q_learning_gamble_value"].max() > 0.08
    assert columns["double_q_gamble_share"].max() < 0.6
    assert columns["double_q_gamble_value"].max() < 0.02
    assert columns["double_q_gamble_share"][-50:].mean() < 0.1


def test_output_dir_is_required():
    with pytest.raises(UserError, match="--output_dir"):
        command.main([])
