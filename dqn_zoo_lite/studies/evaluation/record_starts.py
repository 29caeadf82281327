"""Records start states for `evaluate --protocol=starts`.

dqn-zoo-lite record_starts --environment_name=pong --starts_path=starts/pong.json   (keyboard)
dqn-zoo-lite record_starts --run_dir=D --starts_path=starts/pong.json               (an agent)
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dqn_zoo_lite.common import files, flags
from dqn_zoo_lite.common.fields import setting
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.config import environment_factory
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.experiment.runtime import devices, resume
from dqn_zoo_lite.parts import seeds
from dqn_zoo_lite.parts.environments import atari, names
from dqn_zoo_lite.studies.evaluation import keyboard, start_states, trained_agent


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordOptions(trained_agent.TrainedAgentOptions):
    starts_path: str = setting("", "The starts file to write.")
    environment_name: str = setting("", "The game to control by keyboard, instead of --run_dir.")
    game_mode: int | None = setting(None, "ALE game mode, with --environment_name.")
    game_difficulty: int | None = setting(None, "ALE difficulty, with --environment_name.")
    num_starts: int = setting(100, "Number of start states to sample.", at_least=1)
    num_episodes: int = setting(5, "Number of episodes that a saved agent runs.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.starts_path or bool(self.run_dir) == bool(self.environment_name):
            raise ValidationError(
                "Specify --starts_path, and either --environment_name or --run_dir."
            )
        if self.run_dir and (self.game_mode, self.game_difficulty) != (None, None):
            raise ValidationError("With --run_dir, the run sets game_mode and game_difficulty.")


class _RecordingEmulator:
    """An emulator that records each frame's action code since the last reset."""

    def __init__(self, emulator: Any) -> None:
        self._emulator = emulator
        self.codes: list[int] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._emulator, name)

    def reset_game(self) -> None:
        self.codes = []
        self._emulator.reset_game()

    def act(self, code: int) -> int:
        self.codes.append(code)
        return self._emulator.act(code)


def _load_emulator(config: Config) -> Any:
    options = environment_factory.get_emulator_options(config)
    return atari.load_emulator(config.environment_name, **options)


def _record_agent(trained: trained_agent.TrainedAgent, options: RecordOptions) -> list[list[int]]:
    config = dataclasses.replace(
        trained.config, max_frames_per_episode=start_states.MAX_START_FRAMES
    )
    game = config.environment_name
    if not names.is_atari(game):
        raise ValidationError(f"Start states require an Atari game, not {game}.")
    factory = environment_factory.make_environment_factory(config)
    resume.check_environment(
        trained.record, environment_factory.describe_environment(game, factory)
    )
    emulator = _RecordingEmulator(_load_emulator(config))
    environment = atari.Atari(emulator, **environment_factory.get_atari_options(config))
    policy = trained_agent.Policy(trained, config.final_eval_epsilon, options.seed)
    action_sequences = []
    for episode in range(options.num_episodes):
        environment.restart(seeds.derive_seed(options.seed, "starts", episode))
        timestep = environment.reset()
        while not timestep.last():
            timestep = environment.step(policy(timestep))
        action_sequences.append(emulator.codes)
    return action_sequences


def main(arguments: Sequence[str]) -> None:
    options = flags.parse_flags(RecordOptions, arguments, __doc__)
    path = Path(options.starts_path).expanduser()
    if path.exists():
        raise ValidationError(f"{path} exists. Move it, or choose another --starts_path.")
    files.check_writable(path)
    if options.run_dir:
        devices.select_device(options)
        trained = trained_agent.load_trained_agent(
            options.run_directory,
            options.snapshot,
            options.agent,
            options.allow_code_change,
            options.rom_path,
        )
        config, source = trained.config, f"agent {trained.record.agent}"
        action_sequences = _record_agent(trained, options)
    else:
        game, source = names.canonical_game(options.environment_name), "keyboard"
        config = Config(environment_name=game, **environment_factory.get_emulator_options(options))
        action_sequences = keyboard.record_episodes(_load_emulator(config), game)
    start_states.write_start_states(
        path,
        action_sequences,
        options.num_starts,
        options.seed,
        game=config.environment_name,
        rom_md5=atari.compute_rom_md5(config.environment_name, config.rom_path),
        game_mode=config.game_mode,
        game_difficulty=config.game_difficulty,
        source=source,
    )
    frame_count = sum(map(len, action_sequences))
    print(f"Wrote {options.num_starts} start states from {frame_count:,} frames to {path}")
