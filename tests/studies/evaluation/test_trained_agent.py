import jax
import numpy as np
import pytest

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.evaluation import saliency, trained_agent

STATE = np.random.default_rng(0).integers(256, size=(84, 84, 4), dtype=np.uint8)


def test_q_values_match_a_numpy_forward_pass(trained_atari_dir):
    policy = trained_agent.load_policy(trained_atari_dir, "last")
    params, x = jax.device_get(policy.params), STATE / 255
    for name, size, stride in (("conv1", 8, 4), ("conv2", 4, 2)):
        patches = np.lib.stride_tricks.sliding_window_view(x, (size, size), (0, 1))
        x = np.einsum("yxcij,ijcf->yxf", patches[::stride, ::stride], params[name]["w"])
        x = np.maximum(x + params[name]["b"], 0)

    def apply_stream(prefix):
        hidden, output = params[f"{prefix}_hidden"], params[f"{prefix}_output"]
        return output["w"] @ np.maximum(hidden["w"] @ x.ravel() + hidden["b"], 0) + output["b"]

    expected = apply_stream("value") + apply_stream("advantage") - apply_stream("advantage").mean()
    np.testing.assert_allclose(policy.compute_q_values(STATE[None]), [expected], atol=1e-4)
    for invalid_states in (STATE, STATE[None].astype(np.float32)):
        with pytest.raises(UserError, match=r"batch of uint8 arrays of shape \(84, 84, 4\)"):
            policy.compute_q_values(invalid_states)


def test_policy_rejects_other_observations(trained_atari_dir):
    with pytest.raises(UserError, match=r"\(84, 84\), not float32 of shape \(10, 5\)"):
        trained_agent.load_policy(trained_atari_dir)(parts.Catch().reset())


def test_saliency_matches_finite_differences(trained_atari_dir):
    trained = trained_agent.load_trained_agent(trained_atari_dir, "last")
    compute_outputs = jax.jit(lambda pixels: saliency.compute_stream_outputs(trained, pixels))

    def compute_slope(stream, *index):
        delta = np.zeros(STATE.shape, np.float32)
        delta[index] = 0.02
        high, low = (compute_outputs(STATE / 255 + sign * delta)[stream] for sign in (1, -1))
        return (high - low) / 0.04

    for stream, actual in enumerate(saliency.compute_saliency(trained, STATE)):
        ratios = [
            sum(abs(compute_slope(stream, *pixel, k)) for k in range(4)) / actual[tuple(pixel)]
            for pixel in np.argwhere(actual >= np.sort(actual, axis=None)[-15])
        ]
        # The median, since some differences span a ReLU's zero. This agent scales its gradient.
        assert np.median(ratios) == pytest.approx(np.sqrt(2), rel=0.05)
