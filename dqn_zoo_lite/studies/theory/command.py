"""Usage: dqn-zoo-lite theory --output_dir=O

Writes a figure and a CSV for each of three small experiments on Q-learning's overestimation:
estimator_bias, function_approximation and tabular.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from dqn_zoo_lite.common import csv_io, flags, output_directory
from dqn_zoo_lite.common.fields import ValidatedDataclass, setting
from dqn_zoo_lite.common.plot_style import apply_paper_style, render_figure
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.theory import estimators, figures, maximization_bias
from dqn_zoo_lite.studies.theory.function_approximation import CASES, fit_action_values

_TABULAR_EPISODES = 300
_TABULAR_COLUMNS = (
    "episode",
    *("q_learning_gamble_share", "q_learning_gamble_value"),
    *("double_q_gamble_share", "double_q_gamble_value"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TheoryOptions(ValidatedDataclass):
    output_dir: str = setting("", "Directory for the figures and CSV files.")
    repetitions: int = setting(
        10_000,
        "Number of error samples, and of tabular runs, to average.",
        at_least=2,
        at_most=50_000,
    )
    seed: int = setting(1, "Seed of the random number generators.", at_least=0, at_most=2**31 - 1)


def _run_estimator_bias(repetitions: int, seed: int) -> dict[str, bytes]:
    biases = [
        estimators.measure_bias(distribution, num_actions, repetitions, seed)
        for distribution in estimators.DISTRIBUTIONS
        for num_actions in estimators.NUM_ACTIONS
    ]
    table = {"estimator_bias.csv": csv_io.encode_csv(estimators.Bias._fields, biases)}
    return table | render_figure("estimator_bias", figures.draw_estimator_bias(biases))


def _run_function_approximation() -> dict[str, bytes]:
    fits = [fit_action_values(*case) for case in CASES]
    header = ("function", "degree", "q_learning_bias", "double_q_bias")
    rows = [
        (f.function, f.degree, f.q_learning_error.mean(), f.double_q_error.mean()) for f in fits
    ]
    table = {"function_approximation.csv": csv_io.encode_csv(header, rows)}
    return table | render_figure("function_approximation", figures.draw_polynomial_fits(fits))


def _run_tabular(repetitions: int, seed: int) -> dict[str, bytes]:
    single = maximization_bias.train_runs(False, repetitions, _TABULAR_EPISODES, seed)
    double = maximization_bias.train_runs(True, repetitions, _TABULAR_EPISODES, seed)
    rows = zip(range(1, _TABULAR_EPISODES + 1), *single, *double, strict=True)
    table = {"tabular.csv": csv_io.encode_csv(_TABULAR_COLUMNS, rows)}
    return table | render_figure("tabular", figures.draw_tabular_learning(single, double))


def main(arguments: Sequence[str]) -> None:
    options = flags.parse_flags(TheoryOptions, arguments, __doc__)
    if not options.output_dir:
        raise UserError("--output_dir is required.")
    output_dir = Path(options.output_dir).expanduser()
    output_directory.check_directory("theory", output_dir, ())
    with apply_paper_style():
        contents = (
            _run_estimator_bias(options.repetitions, options.seed)
            | _run_function_approximation()
            | _run_tabular(options.repetitions, options.seed)
        )
    output_directory.write_directory("theory", output_dir, contents)
    print(f"Wrote to {output_dir}:", *contents, sep="\n  ")
