"""Validation of config.json."""

import json
import shutil

import pytest
from run_fixtures import edit_record
from support import DATA

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.storage import run_record


@pytest.fixture
def run_dir(tmp_path):
    shutil.copy(DATA / "run_format_1/config.json", tmp_path)
    return tmp_path


def test_rewriting_record_preserves_values_and_types(run_dir):
    expected = json.loads((run_dir / "config.json").read_text())
    expected |= {"version_changes": [], "flag_names": []}
    run_record.write_record(run_dir, run_record.read_record(run_dir))
    actual = json.loads((run_dir / "config.json").read_text())
    assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record: record.update(format_version=99), "format version 99"),
        (lambda record: record.pop("presets"), "corrupt: presets: Field required"),
        (lambda record: record.update(devices="cpu"), "corrupt: devices"),
        (lambda record: record["code"].pop("hash"), "corrupt: code.hash"),
        (lambda record: record["settings"].update(seed="1"), "corrupt: settings.seed"),
    ],
)
def test_invalid_record_names_its_key(run_dir, edit, message):
    edit_record(run_dir, edit)
    with pytest.raises(ValidationError, match=message):
        run_record.read_record(run_dir)
