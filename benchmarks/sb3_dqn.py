"""Stable-Baselines3's DQN with the papers' batch and update rate: GAME FRAMES.

It runs in a separate virtual environment, and prints its training frames per second.
"""

import json
import sys
import time

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

gymnasium.register_envs(ale_py)
game, num_frames = sys.argv[1].title().replace("_", ""), int(sys.argv[2])
environment = VecFrameStack(make_atari_env(f"{game}NoFrameskip-v4", seed=0), n_stack=4)
model = DQN(
    "CnnPolicy",
    environment,
    buffer_size=10_000,
    learning_starts=32,
    batch_size=32,
    train_freq=4,
    exploration_final_eps=0.1,
)
model.learn(64)
start_time = time.perf_counter()
model.learn(num_frames // 4, reset_num_timesteps=False)
print(json.dumps({"train": num_frames / (time.perf_counter() - start_time)}))
