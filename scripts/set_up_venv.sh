#!/usr/bin/env bash
# Installs the package into .venv, with the pinned dependencies and the extras in the arguments.
# Does nothing if that is done already. PYTHON names the interpreter for a new .venv.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

# Prints the lowest value of a version-like property among the GPUs, or nothing without a GPU.
query_gpus() {
  nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null | grep -E '^[0-9]+\.' |
    sort -n | head -n 1 || true
}

create_venv() {
  local candidates=(python3.14 python3.13 python3.12 python3) python
  if [ -n "${PYTHON:-}" ]; then
    candidates=("$PYTHON")
  fi
  if ! python=$(scripts/find_python.sh "${candidates[@]}"); then
    echo "dqn_zoo_lite requires Python 3.12, 3.13 or 3.14: ale-py and dm-tree have no build for" \
      "3.15. Tried: ${candidates[*]}. Install Python 3.14, or set PYTHON to its path." >&2
    exit 1
  fi
  "$python" -m venv --clear .venv
}

extras=("$@")
unused_cuda=
driver_version=$(query_gpus driver_version)
if [ -n "$driver_version" ]; then
  capability=$(query_gpus compute_cap)
  # CUDA 13 requires driver 580 and compute capability 7.5.
  if ((${driver_version%%.*} >= 580 && 10#0${capability/./} >= 75)); then
    extras+=(cuda)
    unused_cuda=cuda12
  else
    extras+=(cuda12)
    unused_cuda=cuda13
  fi
fi
requirement=.
if [ ${#extras[@]} -gt 0 ]; then
  requirement=".[$(IFS=,; echo "${extras[*]}")]"
fi

# Written last, so that an interrupted installation is repeated.
stamp="$requirement $PWD $(cat setup.py constraints.txt | cksum)"
if grep -qxF "$stamp" .venv/installed 2>/dev/null; then
  exit 0
fi
if ! scripts/find_python.sh "$PWD/.venv/bin/python" >/dev/null; then
  create_venv
elif ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
  .venv/bin/python -m ensurepip >/dev/null
fi
echo "Installing $requirement into $PWD/.venv; this takes a minute or two." >&2
if [ -n "$unused_cuda" ]; then  # Two CUDA plugins in one environment conflict.
  .venv/bin/python -m pip uninstall --quiet --quiet --yes "jax-$unused_cuda-"{plugin,pjrt} >&2
fi
.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable "$requirement" >&2
echo "$stamp" >>.venv/installed
