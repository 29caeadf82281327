import json
import shutil
import sys

import gymnasium
import pytest
from PIL import Image
from support import TINY, TINY_ATARI, read_csv, train_agent

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.experiment.config import run_spec
from dqn_zoo_lite.studies.evaluation import command, trained_agent

ENVIRONMENT_MODULE = """
import gymnasium
import numpy as np

class Corridor(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Dict(
        grid=gymnasium.spaces.Box(0, 255, (5, 5, 3), np.uint8), side=gymnasium.spaces.Discrete(2)
    )

    def __init__(self, reward, render_mode=None):
        self.reward, self.render_mode, self.step_count = reward, render_mode, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.step_count += 1
        return self.observation_space.sample(), self.reward, False, False, {}

    def render(self):
        return np.full((10, 10, 3), self.step_count / 5)

gymnasium.register("Corridor-v0", Corridor)
"""

AGENT_MODULE = """
from dqn_zoo_lite.dqn import run_experiment as dqn
Config, PRESETS = dqn.Config, dqn.PRESETS

def build(config, spec):
    return dqn.build(config, spec)
"""


@pytest.fixture(scope="module")
def trained_catch_dir(tmp_path_factory):
    return train_agent("dqn", tmp_path_factory.mktemp("catch"), keep_checkpoints=False)


@pytest.fixture
def catch_dir(tmp_path, trained_catch_dir):
    return shutil.copytree(trained_catch_dir, tmp_path / "run")


def evaluate(run_dir, protocol, *flags):
    command.main([f"--run_dir={run_dir}", f"--protocol={protocol}", *flags])
    record = json.loads((run_dir / f"evaluation_{protocol}.json").read_text())
    return read_csv(run_dir / f"evaluation_{protocol}.csv"), record


def test_protocol_determines_the_recorded_conditions(atari_dir):
    flags = ["--num_episodes=2", "--snapshot=last"]
    rows, record = evaluate(atari_dir, "noop_30min", *flags)
    assert min(int(row["frames"]) for row in rows) > TINY_ATARI["max_frames_per_episode"]
    expected = {"epsilon": 0.5, "max_frames_per_episode": 108_000, "frame": 1200, "noisy": False}
    assert expected.items() <= record.items()
    assert evaluate(atari_dir, "noop_30min", *flags, "--seed=1")[0] != rows
    assert evaluate(atari_dir, "noop_30min", *flags)[0] == rows

    _, record = evaluate(atari_dir, "noop_5min", "--num_episodes=1")
    scores = [float(row["eval_episode_return"]) for row in read_csv(atari_dir / "results.csv")]
    assert (record["epsilon"], record["max_frames_per_episode"]) == (0.05, 18_000)
    assert record["snapshot"] == "best" and scores[record["iteration"]] == max(scores)


def test_recorders_show_the_first_episode(atari_dir):
    paths = [f"--video_path={atari_dir}/v.gif", f"--saliency_path={atari_dir}/s.png"]
    rows, _ = evaluate(atari_dir, "noop_30min", "--num_episodes=2", *paths)
    with Image.open(atari_dir / "v.gif") as video, Image.open(atari_dir / "s.png") as maps:
        assert video.size == (160, 210) and maps.size == (1710, 630)
        milliseconds = 0
        for index in range(video.n_frames):
            video.seek(index)
            milliseconds += video.info["duration"]
    # A GIF stores hundredths of a second, so a step of 67 ms is shown for 60 to 67.
    assert 0.89 <= milliseconds / (int(rows[0]["frames"]) * 1000 / 60) <= 1.01


def test_best_snapshot_requires_evaluations(tmp_path):
    train_agent("dqn", tmp_path, num_eval_frames=0)
    with pytest.raises(UserError, match="never evaluated"):
        evaluate(tmp_path, "noop_30min")
    with pytest.raises(UserError, match="dueling"):
        evaluate(tmp_path, "noop_30min", "--snapshot=last", f"--saliency_path={tmp_path}/s.png")
    assert len(evaluate(tmp_path, "noop_5min", "--snapshot=last")[0]) == 100


def test_no_stored_episode_is_lost(catch_dir):
    stored = evaluate(catch_dir, "noop_30min", "--num_episodes=9")
    assert evaluate(catch_dir, "noop_30min", "--num_episodes=2") == stored
    video_flags = ["--num_episodes=1", "--snapshot=last", f"--video_path={catch_dir}/v.gif"]
    assert evaluate(catch_dir, "noop_30min", *video_flags) == stored
    assert (catch_dir / "v.gif").exists()
    assert len(evaluate(catch_dir, "noop_30min", "--num_episodes=2", "--seed=1")[0]) == 2
    assert read_csv(catch_dir / "replaced_evaluations/1/evaluation_noop_30min.csv") == stored[0]


def test_is_done_requires_the_same_valid_episodes(catch_dir):
    def is_done(**options):
        return command.is_done(command.EvaluateOptions(run_dir=str(catch_dir), **options))

    assert not is_done(num_episodes=3)
    episodes = command.evaluate_run(catch_dir, num_episodes=3)
    assert [(abs(episode.score), episode.frames) for episode in episodes] == [(1, 9)] * 3
    assert is_done(num_episodes=3) and is_done(num_episodes=2)
    assert not is_done(num_episodes=4) and not is_done(num_episodes=3, snapshot="last")
    path = catch_dir / "evaluation_noop_30min.csv"
    path.write_text(path.read_text().replace("1.0", "2.0"))
    assert not is_done(num_episodes=3)
    with pytest.raises(UserError, match="no option 'episodes'"):
        command.evaluate_run(catch_dir, episodes=3)


def test_custom_environment_is_evaluated_without_noise(tmp_path):
    options = {"make_environment": parts.Catch}
    train_agent("noisy", tmp_path, environment_name="custom:catch", eval_noise=False, **options)
    assert len(command.evaluate_run(tmp_path, num_episodes=2, **options)) == 2
    assert json.loads((tmp_path / "evaluation_noop_30min.json").read_text())["noisy"] is False


def test_edited_agent_is_rejected(tmp_path):
    path, run_dir = tmp_path / "edited_agent.py", tmp_path / "run"
    path.write_text(AGENT_MODULE)
    train_agent(path, run_dir)
    path.write_text(AGENT_MODULE + "SCALE = 2\n")
    with pytest.raises(UserError, match="allow_code_change"):
        command.evaluate_run(run_dir, agent=path)
    with pytest.raises(UserError, match="allow_code_change"):
        trained_agent.load_policy(run_dir, agent=path)
    assert trained_agent.load_policy(run_dir, agent=path, allow_code_change=True).config.seed == 1
    assert len(command.evaluate_run(run_dir, agent=path, allow_code_change=True)) == 200


def test_gymnasium_module_is_imported_only_when_named(tmp_path, monkeypatch):
    (tmp_path / "corridor.py").write_text(ENVIRONMENT_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    name, run_dir = "gym:corridor:Corridor-v0", tmp_path / "run"
    flags = {"environment_name": name, "environment_kwargs": {"reward": 3.0}, "num_iterations": 1}
    train_agent("dqn", run_dir, TINY | flags, max_frames_per_episode=5)
    # The state of a new process.
    del sys.modules["corridor"], gymnasium.registry["Corridor-v0"]
    run_spec.requested_environments.clear()
    with pytest.raises(UserError, match=f"--environment_name='{name}'"):
        evaluate(run_dir, "noop_5min")
    with pytest.raises(UserError, match="not 'gym:CartPole-v1'"):
        evaluate(run_dir, "noop_5min", "--environment_name=gym:CartPole-v1")
    assert "corridor" not in sys.modules

    flags = [f"--environment_name={name}", "--num_episodes=1", f"--video_path={tmp_path}/v.gif"]
    (row,), record = evaluate(run_dir, "noop_5min", *flags)
    assert (row["return"], row["frames"], record["max_frames_per_episode"]) == ("15.0", "5", 5)
    with Image.open(tmp_path / "v.gif") as video:
        assert (video.size, video.n_frames, video.info["duration"]) == ((160, 160), 5, 100)
        video.seek(4)
        assert video.convert("RGB").getpixel((0, 0)) == (204, 204, 204)
