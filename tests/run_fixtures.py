"""One finished tiny run per process, and functions that inspect or edit run directories."""

import json
import shutil

import support

from dqn_zoo_lite.experiment import api
from dqn_zoo_lite.experiment.runtime import preparation


def get_finished_run(tmp_path_factory):
    """`dqn` with `support.TINY`. Tests must not modify it."""
    run_dir = tmp_path_factory.getbasetemp() / "finished_tiny_run"
    return run_dir if run_dir.exists() else support.train_agent("dqn", run_dir)


def copy_finished_run(tmp_path_factory, run_dir):
    return shutil.copytree(get_finished_run(tmp_path_factory), run_dir)


def prepare_run(agent="dqn", base=support.TINY, **flags):
    return preparation.prepare_run(api.make_request(agent, **base | flags))


def edit_record(run_dir, edit):
    """Applies `edit` to the dictionary in config.json."""
    record = json.loads((run_dir / "config.json").read_text())
    edit(record)
    (run_dir / "config.json").write_text(json.dumps(record))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)
