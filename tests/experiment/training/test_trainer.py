"""The loop's events, and its dispatches, transfers and waits per step."""

import collections
import contextlib

import jax
import numpy as np
import pytest
from support import ATARI_SPEC, TINY, TINY_ATARI, build_agent

from dqn_zoo_lite import parts
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.config.run_spec import RunSpec
from dqn_zoo_lite.experiment.training import train_step
from dqn_zoo_lite.experiment.training.stages import TrainStages
from dqn_zoo_lite.experiment.training.trainer import Trainer
from dqn_zoo_lite.parts import schedules
from dqn_zoo_lite.parts.environments.types import RecordLayout
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment
from dqn_zoo_lite.parts.networks import kernels


def make_trainer(name, base=TINY, seeds=(1,), **changes):
    """Atari frames are preprocessed on the device."""
    overrides = base | changes
    spec = RunSpec(agent_definition.load_agent(name), [overrides.pop("preset")], overrides)
    factory, agent = spec.environment_factory, spec.build_agent()
    stages = TrainStages(agent, RecordLayout(factory.spec, factory.screen_shape), spec.config)
    environments = VectorEnvironment([factory] * spec.config.num_envs * len(seeds), stages.dtype)
    step = train_step.TrainStep(stages, jax.devices()[0], run_count=len(seeds))
    return Trainer(step, environments, [agent] * len(seeds), seeds)


def train_until(trainer, frames):
    for run in trainer.runs:
        run.frame_limit = frames
    while trainer.step():
        pass


def test_events_fire_once_per_multiple_in_order():
    periods = {"learn": parts.Period(3), "copy": parts.Period(4)}
    due = schedules.get_due_events(periods, schedules.StepCounters(3), schedules.StepCounters(12))
    assert due == ["copy", "learn", "copy", "learn", "learn", "copy"]


@pytest.mark.parametrize(("num_envs", "seeds"), [(1, (1,)), (5, (1,)), (5, (1, 2))])
def test_updates_and_copies_follow_closed_forms(monkeypatch, num_envs, seeds):
    events = [[] for _ in seeds]

    def record_event(name, state, counts):
        for run_events, count in zip(events, counts, strict=True):
            run_events += [name] * count
        return state

    monkeypatch.setattr(train_step.TrainStep, "learn", lambda _, s, n: record_event("learn", s, n))
    monkeypatch.setattr(
        train_step.TrainStep,
        "apply_periodic_update",
        lambda _, s, __, n: record_event("copy_target", s, n),
    )
    periods = {"learn_period": 7, "target_network_update_period": 51}
    trainer = make_trainer(
        "dqn", seeds=seeds, num_envs=num_envs, num_action_repeats=3, n_steps=1, **periods
    )
    train_until(trainer, 3000)
    for run, actual in zip(trainer.runs, events, strict=True):
        # Learning starts with the step that adds the 20th transition.
        frames = range(3 * (20 - num_envs) + 1, run.counters.frames + 1)
        order = (("learn", 7), ("copy_target", 51))
        assert actual == [name for frame in frames for name, period in order if frame % period == 0]


@contextlib.contextmanager
def count_device_traffic(monkeypatch, step):
    """Counts dispatches, host arrays among their arguments, waits and compilations."""
    counts, fetched, convert = collections.Counter(), [], np.asarray

    def count_calls(name):
        function = getattr(step, name)

        def call(*arguments):
            counts[name] += 1
            leaves = jax.tree.leaves(arguments)
            counts["to_device"] += sum(not isinstance(leaf, jax.Array) for leaf in leaves)
            return function(*arguments)

        monkeypatch.setattr(step, name, call)

    def fetch(array, *arguments, **options):
        fetched.extend([array] if isinstance(array, jax.Array) else [])
        return convert(array, *arguments, **options)

    def on_event(event, seconds, **_):
        counts["compilations"] += "compile" in event

    count_calls("act_function")
    count_calls("learn_function")
    monkeypatch.setattr(np, "asarray", fetch)
    monkeypatch.setattr(jax, "device_put", None)
    # float(), bool(), tolist() and device_get all go through this property.
    array_type = type(step._exponent)
    get_value = array_type._value.fget
    monkeypatch.setattr(
        array_type, "_value", property(lambda a: (fetched.append(a), get_value(a))[1])
    )
    jax.monitoring.register_event_duration_secs_listener(on_event)
    yield counts
    jax.monitoring.unregister_event_duration_listener(on_event)
    counts["to_host"] = len(set(map(id, fetched)))


@pytest.mark.parametrize("seeds", [(1,), (1, 2)])
def test_step_is_two_dispatches_and_one_transfer_each_way(monkeypatch, seeds):
    changes = {"learn_period": 2, "target_network_update_period": 10**6}
    trainer = make_trainer("prioritized", TINY_ATARI, seeds, max_frames_per_episode=0, **changes)
    train_until(trainer, 120)
    pixels_address = trainer.state.buffer.replay.frames.pixels.unsafe_buffer_pointer()
    update_count = trainer.runs[0].counters.iteration_updates
    with count_device_traffic(monkeypatch, trainer.train_step) as counts:
        train_until(trainer, 120 + 20 * 8)
    assert +counts == dict.fromkeys(["act_function", "learn_function", "to_device", "to_host"], 20)
    assert trainer.runs[0].counters.iteration_updates - update_count == 20 * 4
    assert trainer.state.buffer.replay.frames.pixels.unsafe_buffer_pointer() == pixels_address


def test_target_average_follows_each_of_several_updates_per_period():
    changes = {"updates_per_period": 3, "target_ema_rate": 1.0, "target_network_update_period": 400}
    trainer = make_trainer("dqn", **changes)
    train_until(trainer, 100)
    learner, target_params, _ = trainer.state.agent
    # Learning starts at frame 28, and the update period is 4 frames.
    assert learner.update_count == trainer.runs[0].counters.iteration_updates == 3 * 19
    jax.tree.map(np.testing.assert_array_equal, target_params, learner.params)


def test_resets_restart_the_update_count_until_their_end_frame():
    trainer = make_trainer("bbf", reset_period=200, target_network_update_period=400)
    train_until(trainer, 600)  # Only the reset at frame 200 is more than a period from the end.
    assert trainer.state.agent.learner.update_count == (600 - 200) // 4
    acting_params = trainer.copy_params(trainer.runs[0])
    jax.tree.map(np.testing.assert_array_equal, acting_params, trainer.state.agent.target_params)


def test_runs_out_of_phase_share_their_updates(monkeypatch):
    trainer = make_trainer("dqn", seeds=(1, 2, 3), num_envs=1, learn_period=4)
    for run, frames in zip(trainer.runs, (101, 102, 103), strict=True):
        run.frame_limit = frames
    while trainer.step():
        pass
    counts, learn = [], trainer.train_step.learn
    monkeypatch.setattr(
        trainer.train_step, "learn", lambda s, c: (counts.append(c), learn(s, c))[1]
    )
    train_until(trainer, 200)
    assert counts[:-3] == [(1, 1, 1)] * (len(counts) - 3) and np.sum(counts, 0).tolist() == [25] * 3


def test_batched_runs_equal_each_run_alone_after_ten_updates():
    changes = {"priority_scheme": "rank", "rank_refresh_period": 72, "learn_period": 12}
    seeds, changes = (1, 2), changes | {"max_frames_per_episode": 60, "n_steps": 2}
    batch = make_trainer("prioritized", TINY_ATARI, seeds, **changes)
    for run in batch.runs:  # Its own pauses put each run out of phase with the other.
        run.frame_limit = 24 * run.seed
    while batch.step():
        pass
    train_until(batch, 176)
    for run in batch.runs:
        alone = make_trainer("prioritized", TINY_ATARI, [run.seed], **changes)
        train_until(alone, 176)
        expected_counters = vars(alone.runs[0].counters) | {"iteration_seconds": 0}
        assert vars(run.counters) | {"iteration_seconds": 0} == expected_counters
        assert run.counters.iteration_updates >= 10
        actual = batch.train_step.copy_to_host(batch.state, run.index)
        for leaf, expected in zip(*map(jax.tree.leaves, (actual, alone.state)), strict=True):
            # Frames, actions and keys are integers, so they must be equal.
            tolerance = 1e-5 * (leaf.dtype.kind == "f")
            np.testing.assert_allclose(leaf, expected, rtol=10 * tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "run_count", "overrides"),
    [
        ("dqn", 4, {}),
        ("rainbow", 1, {"priority_scheme": "rank", "num_envs": 64}),
        ("iqn", 1, {"compute_dtype": "bfloat16"}),
        ("actor_critic", 1, {}),
        ("bbf", 2, {}),
        ("btr", 1, {}),
        ("pqn", 1, {}),
    ],
)
def test_act_and_learn_lower_for_gpus_and_tpus(monkeypatch, name, run_count, overrides):
    monkeypatch.setattr(kernels, "is_cpu_backend", lambda: False)
    agent, config = build_agent(name, **overrides)
    stages = TrainStages(agent, RecordLayout(ATARI_SPEC, (210, 160)), config)
    step = train_step.TrainStep(stages, jax.devices()[0], run_count=run_count)
    record_bytes = np.zeros((config.num_envs, stages.dtype.itemsize), np.uint8)
    state, record_bytes, exponent = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((run_count,) * (run_count > 1) + x.shape, x.dtype),
        (stages.compute_state_shapes(), record_bytes, np.float32(0)),
    )
    counts = np.ones(run_count, np.int32)
    for function, arguments in (
        (step.act_function, (*step.get_act_arguments(state), record_bytes)),
        (step.learn_function, (*step.get_learn_arguments(state), exponent, counts)),
    ):
        text = jax.export.export(function, platforms=["cuda", "tpu"])(*arguments).mlir_module()
        assert "stablehlo.dot_general" in text and "f64" not in text
        assert ("bf16" in text) == ("compute_dtype" in overrides)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state.agent.learner.params)} == {"float32"}
