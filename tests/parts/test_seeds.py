from dqn_zoo_lite.parts import seeds


def test_no_two_streams_share_a_seed():
    labels = [
        (seed, purpose, index)
        for seed in (0, 1, 2**40)
        for purpose in ("training", "evaluation")
        for index in (0, 1)
    ]
    assert len({seeds.derive_seed(*label) for label in labels}) == len(labels)
    assert seeds.derive_seed(1, 23) != seeds.derive_seed(12, 3)
