"""Saliency maps of a dueling network's two streams, over an evaluation's first episode."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib import figure

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts import seeds
from dqn_zoo_lite.parts.evaluation.evaluator import EvaluationProgress, Evaluator
from dqn_zoo_lite.studies.evaluation.trained_agent import TrainedAgent
from dqn_zoo_lite.studies.evaluation.video import MAX_RECORDED_STEPS

_COLUMN_COUNT = 6


def compute_stream_outputs(
    trained: TrainedAgent, state: jax.Array
) -> tuple[jax.Array, jax.Array] | None:
    """Returns V(s) and A(s, greedy action), or None if the network is not dueling."""
    outputs = trained.apply_network(trained.snapshot.params, seeds.derive_key(0), state[None])
    if getattr(outputs, "state_value", None) is None:
        return None
    return outputs.state_value[0], outputs.q_values[0].max() - outputs.state_value[0]


def compute_saliency(trained: TrainedAgent, state: np.ndarray) -> list[np.ndarray]:
    """|dV/ds| and |dA/ds| of an [H, W, stack] state, summed over the stack (Wang et al. 2016).

    They include any constant by which the agent scales its gradients.
    """
    pixels = state.astype(np.float32) / 255
    gradients: Any = jax.jacrev(lambda s: compute_stream_outputs(trained, s))(pixels)
    return [np.abs(gradient).sum(axis=-1) for gradient in gradients]


class SaliencyRecorder:
    """Collects the states of episode 0, and draws the maps of a few evenly spaced ones."""

    def __init__(self, path: Path, trained: TrainedAgent) -> None:
        self._path, self._trained = path, trained
        self._states: list[np.ndarray] = []
        shape = (*trained.spec.frame_shape, trained.config.num_stacked_frames)
        state = jax.ShapeDtypeStruct(shape, trained.spec.frame_dtype)
        is_dueling = jax.eval_shape(lambda s: compute_stream_outputs(trained, s), state)
        if not is_dueling or len(shape) != 3 or trained.spec.frame_dtype != "uint8":
            raise ValidationError(
                "--saliency_path requires a dueling network and grayscale frames."
            )

    def record_step(self, evaluator: Evaluator, progress: EvaluationProgress) -> None:
        if 0 not in progress.finished and len(self._states) < MAX_RECORDED_STEPS:
            self._states.append(evaluator.actor.get_latest_state(progress.actor_state))

    def write_file(self) -> None:
        with files.open_atomic(self._path) as file:
            self._draw_figure().savefig(file, format=self._path.suffix[1:].lower(), dpi=150)
        print(f"Saliency maps: {self._path}")

    def _draw_figure(self) -> figure.Figure:
        chart = figure.Figure(figsize=(1.9 * _COLUMN_COUNT, 4.2), layout="constrained")
        grid = chart.subplots(2, _COLUMN_COUNT, subplot_kw={"xticks": [], "yticks": []})
        steps = np.linspace(0, len(self._states) - 1, _COLUMN_COUNT + 2).astype(int)[1:-1]
        for column, step in zip(grid.T, steps, strict=True):
            state = self._states[step]
            background = 0.6 * state[..., -1:] / 255
            for axes, saliency in zip(column, compute_saliency(self._trained, state), strict=True):
                opacity = (saliency / (saliency.max() or 1))[..., None]
                axes.imshow((1 - opacity) * background + opacity * np.array([1.0, 0.6, 0.1]))
            column[0].set_title(f"step {step:,}")
        grid[0, 0].set_ylabel("Value stream")
        grid[1, 0].set_ylabel("Advantage stream")
        return chart
