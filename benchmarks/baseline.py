"""A baseline agent that works as DQN Zoo does, to measure against.

It has this package's networks, losses and optimizers, without its CPU kernels or allocator
settings. Around them are a host replay buffer of whole transitions, an update without donation, and
one emulator whose screen is read at every frame. It prints its training and evaluation frames/s.
"""

import argparse
import collections
import functools
import json
import time

import jax
import numpy as np
from PIL import Image

from dqn_zoo_lite import parts
from dqn_zoo_lite.experiment import Options, agent_definition
from dqn_zoo_lite.experiment.runtime import allocator, devices
from dqn_zoo_lite.parts import learning
from dqn_zoo_lite.parts.environments import atari
from dqn_zoo_lite.parts.networks import kernels

CAPACITY = 10_000


class Game:
    def __init__(self, name):
        self._emulator = atari.load_emulator(name)
        self.actions = self._emulator.getMinimalActionSet()
        self._frames = collections.deque([np.zeros((84, 84), np.uint8)] * 4, maxlen=4)

    def step(self, action):
        emulator, reward, screens = self._emulator, 0, []
        for _ in range(4):
            reward += emulator.act(self.actions[action])
            screens.append(emulator.getScreenRGB())
        luma = (np.max(screens[-2:], axis=0) @ [0.299, 0.587, 0.114]).astype(np.uint8)
        resized = Image.fromarray(luma).resize((84, 84), Image.Resampling.BILINEAR)
        self._frames.append(np.asarray(resized))
        discount = 0.0 if emulator.game_over() else 0.99
        if emulator.game_over():
            emulator.reset_game()
        return np.stack(self._frames, axis=-1), np.clip(reward, -1, 1), discount


class BaselineAgent:
    def __init__(self, name, game):
        self._game, self._random = Game(game), np.random.default_rng(0)
        definition = agent_definition.load_agent(name)
        spec = parts.Spec(len(self._game.actions), (84, 84), "uint8")
        agent = definition.build(definition.make_config([], {}).resolve_defaults(), spec)
        self._prioritized = isinstance(agent.sampler, parts.ProportionalSampler)
        self._key = jax.random.PRNGKey(0)
        self._target = jax.jit(lambda key: learning.init_params(agent, spec, 4, key))(self._key)
        self._learner = learning.init_learner(agent, self._target, self._key)
        self._update = jax.jit(functools.partial(learning.update_learner, agent))

        @jax.jit
        def select_action(key, params, state):
            key, noise_key, policy_key = jax.random.split(key, 3)
            outputs = agent.transform_network().apply(params, noise_key, state[None])
            return key, agent.policy(jax.tree.map(lambda x: x[0], outputs), policy_key)

        self._select_action, self._replay = select_action, collections.deque(maxlen=CAPACITY)
        self._priorities, self._state = np.ones(CAPACITY), self._game.step(0)[0]

    def step(self, training):
        self._key, outputs = self._select_action(self._key, self._learner.params, self._state)
        action, _ = jax.device_get(outputs)
        if self._random.random() < (1.0 if training else 0.05):
            action = self._random.integers(len(self._game.actions))
        state, reward, discount = self._game.step(action)
        if training:
            step = (np.int32(action), np.float32(reward), np.float32(discount))
            self._replay.append((self._state, *step, state))
        self._state = state

    def learn(self):
        priorities = self._priorities[: len(self._replay)]
        probabilities = priorities / priorities.sum() if self._prioritized else None
        indices = self._random.choice(len(priorities), 32, p=probabilities)
        batch = parts.Transitions(
            *map(np.stack, zip(*(self._replay[i] for i in indices), strict=True))
        )
        weights = np.ones(32, np.float32)
        self._learner, priorities = self._update(self._learner, self._target, batch, weights)
        if self._prioritized:
            self._priorities[indices] = np.sqrt(jax.device_get(priorities))

    def measure_frame_rate(self, num_frames, training):
        start_time = time.perf_counter()
        for step in range(1, num_frames // 4 + 1):
            self.step(training)
            if training and step % 4 == 0:
                self.learn()
        jax.block_until_ready(self._learner)
        return num_frames / (time.perf_counter() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent")
    parser.add_argument("game")
    parser.add_argument("train_frames", type=int)
    parser.add_argument("eval_frames", type=int)
    arguments = parser.parse_args()
    allocator.reuse_freed_memory = kernels.is_cpu_backend = lambda: False
    # Dense weights are the transpose of DQN Zoo's, and for one state that would slow this agent.
    kernels.apply_dense = lambda x, w: (w @ x.T).T if x.shape[:-1] == (1,) else x @ w.T
    devices.select_device(Options())
    agent = BaselineAgent(arguments.agent, arguments.game)
    agent.measure_frame_rate(64, training=True)  # Compiles.
    rates = {"train": agent.measure_frame_rate(arguments.train_frames, training=True)}
    if arguments.eval_frames:
        rates["eval"] = agent.measure_frame_rate(arguments.eval_frames, training=False)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
