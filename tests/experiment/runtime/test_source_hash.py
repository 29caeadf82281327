"""The source hash changes with code, and with nothing else."""

import sys

import pytest

from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.runtime import source_hash

AGENT = '''"""A docstring."""
from dqn_zoo_lite.dqn.run_experiment import Config, build
from hash_constants import SCALE
def describe[T](value: T, /, *, width=3) -> str:
    import hash_package.inner
    return f"{value!r:>{width}} {value=} {SCALE:.{width}f}" "\\u1234"
'''
FILES = {
    "agent.py": AGENT,
    "hash_constants.py": "SCALE = 1.0\n",
    "hash_package/__init__.py": "",
    "hash_package/inner.py": "from . import sibling\n",
    "hash_package/sibling.py": "",
    "hash_package/unused.py": "",
}


@pytest.fixture
def compute_hashes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "hash_package").mkdir()
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    definition = agent_definition.load_agent(str(tmp_path / "agent.py"))
    yield lambda: source_hash.compute_source_hashes(definition)
    del sys.modules["hash_constants"]


@pytest.mark.parametrize("name", FILES)
def test_hash_covers_imported_files(tmp_path, compute_hashes, name):
    before = compute_hashes()
    (tmp_path / name).write_text(FILES[name] + "EDITED = None\n")
    is_imported = "unused" not in name
    assert [old != new for old, new in zip(before, compute_hashes(), strict=True)] == [
        is_imported
    ] * 2


def test_hash_ignores_comments_docstrings_and_formatting(tmp_path, compute_hashes):
    expected = compute_hashes()
    source = AGENT.replace("A docstring.", "Other.").replace(
        "width=3", "\n  width = (3),  # Why.\n"
    )
    (tmp_path / "agent.py").write_text(source.replace("    import", '    "Added."\n\n    import'))
    assert compute_hashes() == expected


def test_agent_hash_is_independent_of_python_and_package(compute_hashes, monkeypatch):
    before = compute_hashes()
    monkeypatch.setattr(source_hash, "_hash_shared_code", lambda: "next release")
    after = compute_hashes()
    assert after.hash != before.hash
    assert after.agent_hash == "77f68c0d92e15e5c"  # On Python 3.12 and 3.14.
