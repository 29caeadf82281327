"""Every flag changes the agent, the environment or the loop, or is rejected."""

import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from ale_py import roms

from dqn_zoo_lite import parts, studies
from dqn_zoo_lite.common.fields import get_field_specs
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.config import environment_factory
from dqn_zoo_lite.experiment.config.run_spec import RunSpec
from dqn_zoo_lite.experiment.training.stages import TrainStages
from dqn_zoo_lite.experiment.training.train_step import TrainStep
from dqn_zoo_lite.parts import seeds
from dqn_zoo_lite.parts.environments.types import RecordLayout
from dqn_zoo_lite.parts.evaluation.evaluator import Evaluator

# The loop reads these from the config of any agent, so one run tests them all.
LOOP_FLAGS = {
    "seed": 7,
    "num_iterations": 1,
    "num_train_frames": 600,
    "num_eval_frames": 17,
    "num_eval_envs": 2,
    "eval_exploration_epsilon": 0.25,
    "final_eval_epsilon": 1.0,
}
# A small batch avoids Winograd convolutions, which are slow to trace.
ONE_CONVOLUTION = {"conv_filters": (4,), "conv_sizes": (8,), "conv_strides": (4,)}
ONE_STAGE, IMPALA_AGENTS = {"impala_channels": (2,), "batch_size": 2}, ("bbf", "btr")
SMALL_CATCH = {"preset": "small", "environment_name": "catch"}
KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)


def choose_other_value(spec, value):
    if spec.choices:
        return next(choice for choice in spec.choices if choice != value)
    if spec.value_type is bool:
        return not value
    if spec.value_type is str:
        return {
            "environment_name": "qbert",
            "environment_kwargs": '{"max_episode_steps": 3}',
            "rom_path": str(roms.get_rom_path("pong")),
        }[spec.name]
    if isinstance(value, tuple):
        return (*value[:-1], value[-1] + 1)
    if spec.value_type is float:
        return value / 2 or 0.25
    return 1 if value is None else value + (-1 if value == spec.at_most else 1)


def describe_data(value):
    """Keeps numbers and strings, and drops the functions, which the jaxprs describe."""
    if isinstance(value, functools.partial):
        return describe_data([value.args, list(value.keywords.items())])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [type(value), describe_data(list(vars(value).values()))]
    if isinstance(value, tuple | list):
        return list(map(describe_data, value))
    return "function" if callable(value) else value


def describe_trace(traced):
    text = re.sub(r"0x[0-9a-f]+", "", str(traced.jaxpr))
    return text, [np.asarray(constant).tobytes() for constant in traced.jaxpr.consts]


class RunDescription:
    """Describes a run in stages of increasing cost. Nothing is compiled."""

    def __init__(self, definition, flags):
        flags = dict(flags)
        presets = [flags.pop("preset")] if "preset" in flags else []
        self.spec = RunSpec(definition, presets, flags)
        self.spec.check_overrides_apply()
        layout = RecordLayout(self.spec.environment_factory.spec)
        self.stages = TrainStages(self.spec.build_agent(), layout, self.spec.config)

    @functools.cached_property
    def data(self):
        # The agent's `compute_dtype` is copied from the config, so only a jaxpr shows an effect.
        agent = self.stages.agent._replace(compute_dtype="")
        return describe_data([agent, self.stages.replay, self.spec.environment_factory])

    @functools.cached_property
    def optimizer(self):
        optimizer, params = self.stages.agent.optimizer, {"w": jax.ShapeDtypeStruct((2,), "f4")}
        update = jax.jit(lambda p: optimizer.update(p, optimizer.init(p), p))
        return describe_trace(update.trace(params))

    def make_state_shapes(self):
        spec, stack_size = self.stages.layout.spec, self.spec.config.num_stacked_frames
        return jax.ShapeDtypeStruct((2, *spec.frame_shape, stack_size), spec.frame_dtype)

    @functools.cached_property
    def traced_init(self):
        init = self.stages.agent.transform_network().init
        return jax.jit(init).trace(KEY, self.make_state_shapes())

    @functools.cached_property
    def network(self):
        return describe_trace(self.traced_init)

    @functools.cached_property
    def loss(self):
        state, train_step = self.stages.compute_state_shapes(), TrainStep(self.stages, None)
        arguments = (*train_step.get_learn_arguments(state), np.float32(1), np.int32([1]))
        functions = train_step.periodic_functions
        traces = [function.trace(state.agent[:2], None) for function in functions]
        return list(map(describe_trace, [train_step.learn_function.trace(*arguments), *traces]))

    def differs_from(self, other):
        stages = ("data", "optimizer", "network", "loss")
        return any(getattr(self, stage) != getattr(other, stage) for stage in stages)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *(
            (name, ONE_STAGE if name in IMPALA_AGENTS else ONE_CONVOLUTION)
            for name in agent_definition.BUILT_IN_AGENTS
        ),
        ("dqn", ONE_CONVOLUTION | {"preset": "quick"}),
        ("rainbow", SMALL_CATCH | {"noisy": False, "distributional": False, "prioritized": False}),
    ],
)
def test_every_flag_has_effect_or_is_rejected(monkeypatch, name, flags):
    monkeypatch.setattr(environment_factory, "_inspect_game", lambda *_, **__: (6, (210, 160)))
    definition = agent_definition.load_agent(name)
    base, ignored_flags = RunDescription(definition, flags), []
    # Otherwise two descriptions could differ for no reason, and every flag would pass.
    assert not RunDescription(definition, flags).differs_from(base)
    for spec in get_field_specs(definition.config_class):
        if spec.name in (*LOOP_FLAGS, "initial_params_dir"):  # See test_training_run.py.
            continue
        value = choose_other_value(spec, getattr(base.spec.config, spec.attribute_name))
        try:
            if not RunDescription(definition, flags | {spec.name: value}).differs_from(base):
                ignored_flags.append(spec.name)
        except UserError:
            continue
    assert not ignored_flags, " ".join(ignored_flags)


def test_loop_flags_reach_the_loop(tmp_path, monkeypatch):
    calls, run_episodes = [], Evaluator.run_episodes

    def record_call(self, params, seed, epsilon, **keywords):
        calls.append((seed, epsilon, keywords["num_frames"], self.environments.size))
        return run_episodes(self, params, seed, epsilon, **keywords)

    monkeypatch.setattr(Evaluator, "run_episodes", record_call)
    rows = support.read_results(support.train_agent("dqn", tmp_path, **LOOP_FLAGS))
    assert [row["train_num_frames"] for row in rows] == ["0", "600"]
    assert calls == [(seeds.derive_seed(7, "evaluation", f), 0.25, 17, 2) for f in (0, 600)]
    policy, timestep = studies.load_policy(tmp_path), parts.Catch().reset()
    assert {policy(timestep) for _ in range(40)} == {0, 1, 2}
