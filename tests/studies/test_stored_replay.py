import numpy as np
import pytest
from support import train_agent

from dqn_zoo_lite import parts, studies
from dqn_zoo_lite.errors import UserError


def test_replay_holds_each_transition_of_catch_once_in_order(tmp_path):
    run_dir = train_agent("dqn", tmp_path, n_steps=1, num_train_frames=306)
    batches = list(studies.load_replay(run_dir, batch_size=64))
    assert [len(batch.r_t) for batch in batches] == [64, 64, 52]  # 10 episodes in 2 environments.
    assert all(type(field) is np.ndarray for field in batches[0])
    b = parts.Transitions(*map(np.concatenate, zip(*batches, strict=True)))
    assert b.s_tm1.reshape(180, 10, 5).any(axis=2).argmax(axis=1).tolist() == 10 * sorted(
        2 * [*range(9)]
    )
    is_last = b.discount_t == 0
    assert np.array_equal(is_last, b.r_t != 0) and is_last.sum() == 20
    np.testing.assert_array_equal(b.s_t[:-2][~is_last[:-2]], b.s_tm1[2:][~is_last[:-2]])

    train_agent("dqn", run_dir, n_steps=1, num_train_frames=306, keep_checkpoints=False)
    with pytest.raises(UserError, match="--keep_checkpoints"):
        studies.load_replay(run_dir)
