"""Finds the run directories and tables under the given paths, and reads each once."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dqn_zoo_lite.common.output_directory import list_written_files
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import run_directory
from dqn_zoo_lite.studies.report.formatting import format_list
from dqn_zoo_lite.studies.report.readers import (
    column_roles,
    curve_tables,
    names,
    score_tables,
    tables,
)
from dqn_zoo_lite.studies.report.readers.run_directories import read_run_directory
from dqn_zoo_lite.studies.report.records import ReportInputs

_DELIMITED_FORMATS = (".csv", ".tsv")
# Most such files in a directory are not results, so an error in one is only a note.
_OTHER_FORMATS = (".xlsx", ".json", ".jsonl", ".md", ".xls", ".ods", ".parquet")


def read_inputs(
    paths: Sequence[Path],
    protocol: str | None = None,
    columns: Sequence[str] = (),
    metrics: Sequence[str] | None = None,
) -> ReportInputs:
    """Reads every input once. The other arguments are the flags; `metrics=None` is all columns."""
    user_roles, inputs = column_roles.parse_user_roles(columns), ReportInputs()
    candidates = {path.resolve(): path for root in paths for path in _search(root, inputs.notes)}
    run_dirs = [path for path in candidates.values() if path.is_dir()]
    files = [path for path in candidates.values() if not path.is_dir()]
    runs = [read_run_directory(run_dir, metrics, inputs.notes) for run_dir in run_dirs]
    # The first row has a measured frame rate, so it identifies a --results_csv_path copy.
    originals = {_read_head(d / run_directory.RESULTS): d for d in run_dirs if files}
    column_names: set[str] = set()
    skipped = []
    for path in files:
        if (head := _read_head(path)) and head in originals:
            inputs.notes.append(f"Left out: {path} is a copy of the results of {originals[head]}.")
            continue
        try:
            file_tables = tables.read_tables(
                path, functools.partial(column_roles.is_header, user_roles)
            )
            if not file_tables and path in paths:
                raise UserError(
                    f"{path} has no header row that names a game column. {column_roles.HINT}"
                )
            skipped += [path] * (not file_tables)
            for table in file_tables:
                column_names.update(map(names.normalize_name, table.header))
                score_tables.read_score_table(table, user_roles, protocol, inputs)
        except UserError as error:
            if path in paths or tables.get_format(path) in _DELIMITED_FORMATS:
                raise
            inputs.notes.append(f"Left out: {error}")
    if unused := user_roles.keys() - column_names:
        raise UserError(f"--columns: no table has a column named {format_list(sorted(unused))}.")
    if skipped:
        inputs.notes.append(f"No table of scores or curves was found in {format_list(skipped)}.")
    inputs.runs = runs + list(curve_tables.mark_unfinished(inputs.runs, inputs.notes))
    return inputs


def _read_head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.readline(10_000) + file.readline(10_000)


def _search(root: Path, notes: list[str]) -> Iterator[Path]:
    """Yields run directories, and the files outside them that no command of this package wrote."""
    if not root.exists():
        raise UserError(f"{root} does not exist.")
    if not root.is_dir():
        is_run_file = root.name.startswith(
            (run_directory.RESULTS, run_directory.CONFIG, "evaluation_")
        )
        yield root.parent if is_run_file and run_directory.is_run_directory(root.parent) else root
        return
    visited = set()
    for name, subdirectories, file_names in os.walk(
        root, onerror=lambda error: notes.append(f"Left out: {error}."), followlinks=True
    ):
        directory = Path(name)
        if (resolved := directory.resolve()) in visited:  # Symbolic links can form a cycle.
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(s for s in subdirectories if not s.startswith("."))
        if run_directory.is_run_directory(directory):
            yield directory
            continue
        outputs = list_written_files("report", directory) | list_written_files("theory", directory)
        for path in (directory / n for n in sorted(set(file_names) - outputs) if n[0] != "."):
            if tables.get_format(path) in _DELIMITED_FORMATS + _OTHER_FORMATS:
                yield path
