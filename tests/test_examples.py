import pytest
from support import EXAMPLE, load_params, read_results, train_agent


def train_example(name, run_dir, **overrides):
    return train_agent(EXAMPLE.with_name(f"{name}.py"), run_dir, **overrides)


@pytest.fixture(scope="module")
def dqn_rows(tmp_path_factory):
    return read_results(train_agent("dqn", tmp_path_factory.mktemp("dqn")))


def test_custom_torso_is_trained_and_saved(tmp_path):
    run_dir = train_example("custom_torso", tmp_path, block_units=7)
    params = load_params(run_dir, agent=EXAMPLE.with_name("custom_torso.py"))
    assert params["block_hidden"]["w"].shape == (7, 128) and params["layer_norm"]["offset"].any()


def test_custom_sampler_changes_the_batches_but_not_their_number(tmp_path, dqn_rows):
    actual, expected = read_results(train_example("custom_sampler", tmp_path))[1], dqn_rows[1]
    assert actual["train_num_updates"] == expected["train_num_updates"]
    assert actual["train_loss"] != expected["train_loss"]


def test_dormant_fraction_is_logged_and_changes_no_result(tmp_path, dqn_rows):
    row = read_results(train_example("dormant_neurons", tmp_path))[-1]
    assert 0 < float(row["train_dormant_fraction"]) < 0.9
    assert float(row["train_loss"]) == pytest.approx(float(dqn_rows[-1]["train_loss"]), rel=1e-3)
    assert b"train_dormant_fraction" in next((tmp_path / "tensorboard").iterdir()).read_bytes()
