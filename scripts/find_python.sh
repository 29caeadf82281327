#!/usr/bin/env bash
# Prints the path of the first supported interpreter among the arguments, or exits with 1.
set -euo pipefail

for candidate in "$@"; do
  # Under pyenv, .python-version hides the other versions if the version that it names is missing.
  for directory in . /; do
    if (cd "$directory" && "$candidate" -c 'import sys
if not (3, 12) <= sys.version_info[:2] <= (3, 14):
    sys.exit(1)
print(sys.executable)') 2>/dev/null; then
      exit 0
    fi
  done
done
exit 1
