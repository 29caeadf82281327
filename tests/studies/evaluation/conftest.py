import shutil

import pytest
from support import TINY_ATARI, train_agent


@pytest.fixture(scope="session")
def trained_atari_dir(tmp_path_factory):
    flags = TINY_ATARI | {"num_eval_envs": 2, "final_eval_epsilon": 0.5}
    return train_agent("dueling", tmp_path_factory.mktemp("atari"), flags, keep_checkpoints=False)


@pytest.fixture
def atari_dir(tmp_path, trained_atari_dir):
    return shutil.copytree(trained_atari_dir, tmp_path / "run")
