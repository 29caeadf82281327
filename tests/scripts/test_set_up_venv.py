"""scripts/set_up_venv.sh, with fake interpreters and a fake nvidia-smi on an isolated PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UTILITIES = ("bash", "cat", "cksum", "cp", "dirname", "grep", "head", "mkdir", "readlink", "sort")

# Runs -c code with a patched version, copies itself for -m venv, and records other calls.
FAKE_PYTHON = """#!/usr/bin/env bash
if [ "$1" = -c ]; then
  exec "{executable}" -S -c "import sys; sys.version_info = ({version}, 0); sys.executable = '$0'
$2"
elif [ "$2" = venv ]; then
  mkdir -p .venv/bin && cp "$0" .venv/bin/python
fi
echo "({version}) $*" >>"{log_path}"
"""


class FakeMachine:
    def __init__(self, directory):
        self.project, self.bin = directory / "a project", directory / "bin"
        self.log_path = directory / "calls.txt"
        shutil.copytree(ROOT / "scripts", self.project / "scripts")
        for name in ("setup.py", "constraints.txt"):
            (self.project / name).touch()
        self.bin.mkdir()
        for name in UTILITIES:
            (self.bin / name).symlink_to(shutil.which(name))

    def write_program(self, name, source):
        path = self.bin / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
        path.chmod(0o755)

    def install_python(self, name, minor_version):
        values = {"executable": sys.executable, "log_path": self.log_path}
        self.write_program(name, FAKE_PYTHON.format(version=f"3, {minor_version}", **values))

    def run_script(self, *extras, **environ):
        return subprocess.run(
            [self.project / "scripts/set_up_venv.sh", *extras],
            env={"PATH": str(self.bin), **environ},
            capture_output=True,
            text=True,
        )

    def read_calls(self):
        return self.log_path.read_text().splitlines()


@pytest.fixture
def machine(tmp_path):
    return FakeMachine(tmp_path)


@pytest.mark.parametrize(
    ("interpreters", "expected_minor"),
    [
        ({"python3": 15, "python3.15": 15, "python3.14": 14, "python3.12": 12}, 14),
        ({"python3": 15, "python3.12": 12}, 12),
        ({"python3": 13, "python3.11": 11}, 13),
    ],
)
def test_newest_supported_interpreter_is_used(machine, interpreters, expected_minor):
    for name, minor_version in interpreters.items():
        machine.install_python(name, minor_version)
    assert machine.run_script().returncode == 0
    assert machine.read_calls() == [
        f"(3, {expected_minor}) -m venv --clear .venv",
        f"(3, {expected_minor}) -m pip install --quiet --constraint constraints.txt --editable .",
    ]


@pytest.mark.parametrize("minor_version", [11, 15])
def test_unsupported_interpreter_is_rejected(machine, minor_version):
    machine.install_python("python3", minor_version)
    result = machine.run_script()
    assert result.returncode == 1 and "Python 3.12, 3.13 or 3.14" in result.stderr
    assert not (machine.project / ".venv").exists()


def test_python_variable_selects_interpreter(machine):
    machine.install_python("python3.14", 14)
    machine.install_python("my python/python", 12)
    assert machine.run_script(PYTHON=str(machine.bin / "my python/python")).returncode == 0
    assert machine.read_calls()[0] == "(3, 12) -m venv --clear .venv"


@pytest.mark.parametrize(("existing_minor", "expected_minor"), [(11, 14), (12, 12)])
def test_venv_is_recreated_only_if_unsupported(machine, existing_minor, expected_minor):
    machine.install_python("python3.14", 14)
    machine.install_python(machine.project / ".venv/bin/python", existing_minor)
    assert machine.run_script().returncode == 0
    calls = machine.read_calls()
    assert calls[-1].startswith(f"(3, {expected_minor}) -m pip install")
    assert machine.run_script().returncode == 0 and machine.read_calls() == calls


@pytest.mark.parametrize(
    ("driver_version", "capability", "expected"),
    [
        ("580.65.06", "9.0", ".[test,cuda]"),
        ("595.10", "12.0\n7.5", ".[test,cuda]"),
        ("575.57.08", "9.0", ".[test,cuda12]"),
        ("580.65.06", "12.0\n7.0", ".[test,cuda12]"),
        ("580.65.06", "[N/A]", ".[test,cuda12]"),
        ("No devices were found", "No devices were found", ".[test]"),
    ],
)
def test_cuda_extra_follows_driver_and_gpu(machine, driver_version, capability, expected):
    machine.install_python("python3", 14)
    machine.write_program(
        "nvidia-smi",
        f'#!/usr/bin/env bash\n[[ $1 = *driver_version ]] && echo "{driver_version}" || '
        f'echo "{capability}"\n',
    )
    assert machine.run_script("test").returncode == 0
    assert machine.read_calls()[-1].endswith(f"--editable {expected}")
