"""The replay against a naive list of whole transitions."""

import jax
import numpy as np
import pytest
from support import GAMMA, make_replay_buffer, stack_timesteps

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts.environments.types import FIRST, LAST, TimeSteps
from dqn_zoo_lite.parts.replay import buffer, sum_tree
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer


def make_random_steps(random, length):
    """Steps whose frames are stamped with their time. Episodes end in every way, or are dropped."""
    steps, first = [], True
    for time in range(length):
        first = first or random.random() < 0.03  # As after a resume that lost its episodes.
        step_type = FIRST if first else LAST if random.random() < 0.2 else 1
        discount = float(random.random() > (0.5 if step_type == LAST else 0.15))
        frame = [time + 1, random.integers(1, 1000)]
        steps.append(TimeSteps(step_type, random.integers(9), random.normal() * 2, discount, frame))
        first = step_type == LAST
    return steps


def compute_naive_state(steps, time, stack_size):
    """The stack at `time`, and the time of its oldest frame."""
    start = time
    while steps[start].step_type != FIRST and time - start < stack_size - 1:
        start -= 1
    frames = [step.frame for step in steps[start : time + 1]]
    return np.array(frames + [[0, 0]] * (stack_size - len(frames))).T, start


def compute_naive_transitions(steps, row_count, stack_size, n_steps):
    transitions = {}
    for time in range(len(steps)):
        s_tm1, oldest = compute_naive_state(steps, time, stack_size)
        if oldest < len(steps) - row_count:
            continue
        total, discount = 0.0, 1.0
        for later in range(time + 1, len(steps)):
            if steps[later].step_type == FIRST:
                break
            total += discount * np.clip(steps[later].reward, -1, 1)
            discount *= GAMMA * steps[later].discount
            if later == time + n_steps or steps[later].step_type == LAST:
                s_t = compute_naive_state(steps, later, stack_size)[0]
                transitions[time] = (s_tm1, steps[time + 1].action, total, discount, s_t)
                break
    return transitions


@pytest.mark.parametrize(
    ("row_count", "num_envs", "stack_size", "n_steps"),
    [(2, 1, 1, 1), (5, 1, 4, 1), (7, 3, 4, 3), (23, 1, 4, 5), (16, 4, 2, 3), (30, 2, 4, 20)],
)
def test_equals_a_naive_list_at_every_step(row_count, num_envs, stack_size, n_steps):
    random, replay = (
        np.random.default_rng(row_count),
        make_replay_buffer(row_count, num_envs, stack_size, n_steps),
    )
    streams = [make_random_steps(random, 130) for _ in range(num_envs)]
    sampler = parts.ProportionalSampler(batch_size=1, exponent=1.0, uniform_probability=0.0)
    indices = np.arange(replay.frame_buffer.capacity)

    @jax.jit
    def insert_step(state, sampler_state, timesteps):
        state, validity_update = replay.insert_timesteps(state, timesteps)
        actor_states = replay.frame_buffer.gather_stacks(
            state.frames, replay.frame_buffer.get_latest_indices(state.frames)
        )
        return (
            state,
            sampler.admit(sampler_state, validity_update),
            actor_states,
            parts.BatchSource(replay, state, indices).gather_transitions(),
        )

    state, sampler_state, checked_count = replay.init(), sampler.init(len(indices)), 0
    for time in range(130):
        state, sampler_state, *read = insert_step(
            state, sampler_state, stack_timesteps(stream[time] for stream in streams)
        )
        actor_states, actual = jax.device_get(read)
        expected = {}
        for env, stream in enumerate(streams):
            np.testing.assert_array_equal(
                actor_states[env], compute_naive_state(stream, time, stack_size)[0]
            )
            naive = compute_naive_transitions(stream[: time + 1], row_count, stack_size, n_steps)
            expected |= {start % row_count * num_envs + env: item for start, item in naive.items()}
        assert set(np.flatnonzero(state.valid[0])) == set(expected)
        assert set(np.flatnonzero(sampler_state.priority_tree[0])) == set(expected)
        assert buffer.count_valid(state) == len(expected)
        for index, item in expected.items():
            for field, value in zip(actual, item, strict=True):
                assert np.allclose(field[index], value, atol=1e-5, rtol=0)
        checked_count += len(expected)
    assert checked_count > 50


@pytest.mark.parametrize("n_steps", [1, 3, 5])
def test_episode_of_t_steps_gives_t_transitions(n_steps):
    replay = make_replay_buffer(40, 1, 4, n_steps)
    insert_step, state, total = jax.jit(replay.insert_timesteps), replay.init(), 0
    for length in (1, 2, 4, 9):
        for step_type in [FIRST, *[1] * (length - 1), LAST]:
            state, _ = insert_step(state, stack_timesteps([(step_type, 0, 0, 1, [1, 1])]))
        total += length
        assert sum_tree.get_total(state.valid) == total


def test_rollout_has_returns_up_to_the_head_and_skips_last_frames():
    replay = make_replay_buffer(5, 1, 1, 4)
    state = replay.init()
    # Two steps into a truncation, then a new episode's first step.
    for time, step_type in enumerate([FIRST, 1, LAST, FIRST, 1]):
        state, _ = replay.insert_timesteps(
            state, stack_timesteps([(step_type, time, 0.1 * time, 1, [time, 0])])
        )
    indices, probabilities = parts.RolloutSampler(length=4).draw(
        (), replay.frame_buffer, state, None
    )
    batch, used = (
        parts.BatchSource(replay, state, indices).gather_transitions(),
        np.asarray(probabilities) > 0,
    )
    assert used.tolist() == [True, True, False, True]
    np.testing.assert_allclose(batch.r_t[used], [0.1 + GAMMA * 0.2, 0.2, 0.4], rtol=1e-6)
    np.testing.assert_allclose(batch.discount_t[used], [GAMMA**2, GAMMA, GAMMA], rtol=1e-6)
    assert batch.s_t[used, 0, 0].tolist() == [2, 2, 4]


def test_million_frames_take_a_byte_per_pixel_and_no_index_passes_int32():
    frame_buffer = FrameBuffer(parts.Spec(6, (84, 84), "uint8"), 10**6, 1, 4)
    leaves = jax.tree.leaves(jax.eval_shape(buffer.ReplayBuffer(frame_buffer, 1, 0.99, 1.0).init))
    assert 7.056e9 < sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) < 7.08e9
    assert max(max(leaf.shape, default=0) for leaf in leaves) == 10**6


def insert_steps(replay, step_types, discounts):
    """Step t has the action t, the reward t / 10 and the frame [t, 0]."""
    state, insert = replay.init(), jax.jit(replay.insert_timesteps)
    for t, (step_type, discount) in enumerate(zip(step_types, discounts, strict=True)):
        state, _ = insert(state, stack_timesteps([(step_type, t, t / 10, discount, [t, 0])]))
    return state


def test_sequences_are_masked_after_an_episode_and_at_the_head():
    replay = make_replay_buffer(9, 1, 1, 1)
    state = insert_steps(replay, [FIRST, 1, 1, LAST, FIRST, 1], [0, 1, 0, 1, 0, 1])
    sequences = parts.BatchSource(replay, state, np.array([0, 2, 4])).gather_sequences(3)
    assert sequences.mask.tolist() == [[1, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert sequences.a_tm1.tolist() == [[1, 2, 3], [3, 0, 0], [5, 0, 0]]
    assert sequences.s_t[sequences.mask, 0, 0].tolist() == [1, 2, 3, 3, 5]
    np.testing.assert_allclose(sequences.r_t, sequences.a_tm1 / 10, rtol=1e-6)
    np.testing.assert_allclose(sequences.discount_t[0], [GAMMA, 0, GAMMA])


def test_scheduled_length_and_discount_bootstrap_from_step_n():
    replay = make_replay_buffer(9, 1, 1, 4)
    state = insert_steps(replay, [FIRST, 1, 1, 1, 1, 1, 1], [0, 1, 1, 0, 1, 1, 1])
    source = parts.BatchSource(replay, state, np.array([0, 2]))
    batch = jax.jit(source.gather_transitions)(2, 0.5)
    np.testing.assert_allclose([batch.r_t, batch.discount_t], [[0.2, 0.3], [0.25, 0]], rtol=1e-6)
    assert batch.s_t[:, 0, 0].tolist() == [2, 4]
