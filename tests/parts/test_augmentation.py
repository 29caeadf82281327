import itertools

import numpy as np
import pytest
from support import KEY

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import UserError


def test_each_state_is_one_of_81_edge_padded_shifts_times_a_clipped_factor():
    state = np.float32(np.random.default_rng(0).uniform(1, 2, (10, 12, 2)))
    augmented = np.asarray(parts.augment_states(np.tile(state, (2_000, 1, 1, 1)), KEY))
    padded, factors = np.pad(state, [(4, 4), (4, 4), (0, 0)], "edge"), []
    for y, x in itertools.product(range(9), repeat=2):
        ratios = (augmented / padded[y : y + 10, x : x + 12]).reshape(2_000, -1)
        factors.append(ratios[np.ptp(ratios, axis=1) < 1e-5, 0])
    assert min(map(len, factors)) > 5
    factors = np.concatenate(factors)
    assert len(factors) == 2_000 and (factors.min(), factors.max()) == pytest.approx((0.9, 1.1))
    assert factors.std() == pytest.approx(0.05 * 0.9594, rel=0.05)  # Of a normal clipped at 2.


def test_uint8_states_saturate_instead_of_wrapping():
    augmented = parts.augment_states(np.full((100, 9, 9, 1), 250, np.uint8), KEY)
    assert augmented.dtype == np.uint8 and augmented.min() >= 225 and augmented.max() == 255


def test_vectors_are_rejected():
    with pytest.raises(UserError, match="--noaugmentation"):
        parts.augment_states(np.zeros((2, 10, 5, 1)), KEY)
