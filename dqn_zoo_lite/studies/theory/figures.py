"""Draws the three theory figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from dqn_zoo_lite.common.plot_style import PAGE_WIDTH, get_series_style
from dqn_zoo_lite.studies.theory import function_approximation, maximization_bias
from dqn_zoo_lite.studies.theory.estimators import NUM_ACTIONS, Bias

_SINGLE, _DOUBLE = get_series_style(0), get_series_style(1)
_REFERENCE = {"color": "0.3", "linestyle": ":", "linewidth": 1}


def draw_estimator_bias(biases: Sequence[Bias]) -> Figure:
    figure = Figure((PAGE_WIDTH, 3.2), layout="constrained")
    titles = {"normal": "Standard normal errors", "uniform": "Uniform errors on [-1, 1]"}
    x = np.arange(len(NUM_ACTIONS))
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        _, _, single, single_error, double, double_error, expected, bound, smallest = zip(
            *(bias for bias in biases if bias.distribution == name), strict=True
        )
        handles = [
            axes.bar(x, single, 0.6, yerr=single_error, color="#F0A875"),
            axes.errorbar(x, double, double_error, fmt="s", color=_DOUBLE["color"]),
            *axes.plot(x, expected, "k_", markersize=13),
            *axes.plot(x, bound, color="k", linestyle="--", linewidth=1),
            *axes.plot(x, smallest, "ko", markerfacecolor="white"),
        ]
        axes.axhline(0, color="k", linewidth=0.4)
        axes.set_xticks(x, map(str, NUM_ACTIONS))
        axes.set(title=title, xlabel="Number of actions, $m$", ylabel="Bias")
    labels = [
        "Single estimator",
        "Double estimator",
        "Exact; if uniform, Theorem 2's $(m-1)/(m+1)$",
        "Theorem 1's bound, for errors that sum to 0",
        "Least overestimate seen with such errors",
    ]
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    return figure


def draw_polynomial_fits(fits: Sequence[function_approximation.Fit]) -> Figure:
    figure = Figure((PAGE_WIDTH, 5.8), layout="constrained")
    panels = figure.subplots(len(fits), 3, sharex=True)
    states, samples = function_approximation.STATES, function_approximation.get_sampled_states(1)
    names = {"sin(s)": r"$\sin(s)$", "2exp(-s^2)": r"$2\exp(-s^2)$"}
    green = "#4DB08F"
    for (first_action, all_actions, errors), fit in zip(panels, fits, strict=True):
        first_action.plot(states, fit.true_values, color="k", linewidth=0.9, label="True value")
        first_action.plot(states, fit.action_values[:, 0], "--", color=green, label="Estimate")
        sampled_values = function_approximation.TRUE_VALUES[fit.function](samples)
        first_action.plot(samples, sampled_values, "o", color="#007A59", label="Samples")
        first_action.set_ylabel(f"{names[fit.function]}, degree {fit.degree}")
        lines = all_actions.plot(states, fit.action_values, color=green, linewidth=0.5)
        lines[0].set_label("Each action")
        all_actions.plot(states, fit.action_values.max(axis=-1), "k--", label="Maximum")
        # One fit reaches -60 between its samples, which would compress the y axis.
        highest = fit.action_values.max()
        if fit.action_values.min() < -2 * highest:
            first_action.set_ylim(-0.4 * highest, 0.4 * highest)
            all_actions.set_ylim(-1.1 * highest, 1.1 * highest)
        errors.axhline(0, **_REFERENCE)
        for name, error, style in (
            ("Q-learning", fit.q_learning_error, _SINGLE),
            ("Double Q", fit.double_q_error, _DOUBLE),
        ):
            label = f"{name}, mean {error.mean():+z.2f}"
            errors.plot(states, error, **style | {"marker": "", "label": label})
        low, high = errors.get_ylim()
        errors.set_ylim(low, high + 0.35 * (high - low))  # Space for the legend.
        errors.legend(loc="upper center", fontsize=7, borderaxespad=0)
    titles = ("True value and one estimate", "All estimates and their maximum", "Bias by state")
    for top, bottom, title in zip(panels[0], panels[-1], titles, strict=True):
        top.set_title(title)
        bottom.set(xlabel="State, $s$", xticks=range(-6, 7, 2))
    handles = [line for axes in panels[0, :2] for line in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    return figure


def draw_tabular_learning(
    single: maximization_bias.LearningCurves, double: maximization_bias.LearningCurves
) -> Figure:
    figure = Figure((PAGE_WIDTH, 2.7), layout="constrained")
    fraction_axes, value_axes = figure.subplots(1, 2)
    episodes = np.arange(1, len(single.noisy_action_fraction) + 1)
    for name, curves, style in (
        ("Q-learning", single, _SINGLE),
        ("Double Q-learning", double, _DOUBLE),
    ):
        fraction_axes.plot(episodes, 100 * curves.noisy_action_fraction, label=name, **style)
        value_axes.plot(episodes, curves.noisy_action_value, label=name, **style)
    fraction_axes.axhline(
        100 * maximization_bias.EPSILON / 2, label="Exploration alone", **_REFERENCE
    )
    value_axes.axhline(maximization_bias.MEAN_REWARD, label="True value", **_REFERENCE)
    fraction_axes.set(xlabel="Episode", ylabel="Runs that take the noisy action (%)", ylim=(0, 100))
    value_axes.set(xlabel="Episode", ylabel="Estimated value of the noisy action")
    fraction_axes.legend(loc="upper right")
    value_axes.legend(loc="upper right")
    return figure
