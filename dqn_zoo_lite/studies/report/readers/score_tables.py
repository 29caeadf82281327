"""Converts a table to `RunResults`: final scores, or learning curves if it has a frame column."""

import collections
import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage.results_table import SCORE_COLUMN, Columns
from dqn_zoo_lite.studies.reference import protocols
from dqn_zoo_lite.studies.report import records
from dqn_zoo_lite.studies.report.formatting import format_count, format_list, sanitize_text
from dqn_zoo_lite.studies.report.readers import column_roles, curve_tables, names, number_parsing
from dqn_zoo_lite.studies.report.readers.tables import Table
from dqn_zoo_lite.studies.report.records import Conditions, ReportInputs, RunResults, Score

_BASELINES = ("random", "human")
_NORMALIZED_CAPTION = re.compile(r"(?is)(?!.*\braw\b).*\b(normali[sz]ed|hns)\b.*")


class _RunKey(NamedTuple):
    """What a cell's row and column say about its run. An empty string is unknown."""

    agent: str
    game: str
    seed: str
    protocol: str
    conditions: tuple[tuple[str, str], ...]
    column: int


def read_score_table(
    table: Table, user_roles: Mapping[str, str], protocol: str | None, inputs: ReportInputs
) -> None:
    """Adds the table's runs to `inputs`, with the columns' roles and all that was left out."""
    if "score" not in user_roles.values() and _NORMALIZED_CAPTION.fullmatch(table.caption):
        inputs.notes.append(
            f"Left out: the title of {table} says that its scores are normalized. If they are raw, "
            "name their columns with --columns=score:NAME."
        )
        return
    roles = column_roles.assign_roles(table, user_roles)
    table = _drop_summary_rows(table, roles, inputs.notes)
    column_roles.assign_remaining_roles(table, roles)
    indices = [i for i, r in enumerate(roles) if r in ("score", "frame", "metric", *_BASELINES)]
    values = dict(zip(indices, number_parsing.parse_columns(table, indices), strict=True))
    columns = {
        "frame" if roles[index] == "frame" else names.normalize_name(table.header[index]): array
        for index, array in values.items()
    }
    rows_by_key = _group_rows(table, roles)
    games = {key.game or curve_tables.infer_game(table, columns) for key in rows_by_key}
    stem = re.sub(r"(?i)\.\w+(\.gz)?$", "", table.path.name)
    path_names, path_seed = names.split_path(
        [*table.path.resolve().parent.parts[1:], stem, table.title],
        game=min(games) if len(games) == 1 else None,
        has_seeds="frame" not in roles or any(key.seed for key in rows_by_key),
    )
    runs, baselines, empty_rows = [], [], set()
    for key, rows in rows_by_key.items():
        agent_path = (*path_names, key.agent) if key.agent else tuple(path_names) or (stem,)
        key = key._replace(game=key.game or min(games), seed=key.seed or path_seed)
        key = key._replace(protocol=_resolve_protocol(table, rows[0], key, protocol))
        scores, curve = values[key.column], Columns()
        if "frame" in roles:
            curve, last_row = curve_tables.select_curve(
                table, columns | {SCORE_COLUMN: scores}, rows
            )
            rows = [last_row]
        for index in rows:
            if math.isnan(scores[index]) and not curve:
                empty_rows.add(table.row_numbers[index])
            elif (role := column_roles.find_role(agent_path[-1], {})) in _BASELINES:
                baselines.append((_BASELINES.index(role), key, scores[index]))
            else:
                runs.append(_make_run(table, key, agent_path, index, float(scores[index]), curve))
            if curve.get("eval_num_episodes", [1])[-1] == 0 and not math.isnan(scores[index]):
                inputs.notes.append(
                    f"{runs[-1].origin}: no episode ended, so the score is partial."
                )
    if not runs and not baselines and "frame" not in roles:
        raise UserError(f"{table} has a header but no scores.")
    if empty_rows:
        inputs.notes.append(
            f"{table}: rows with an empty score: {format_list(sorted(empty_rows))}."
        )
    inputs.runs += runs
    inputs.notes += _check_baselines(table, baselines)
    description = column_roles.describe_roles(
        table, roles, protocol, is_seed_in_path=bool(path_seed)
    )
    inputs.tables_by_roles.setdefault(description, []).append(str(table))


def _make_run(
    table: Table,
    key: _RunKey,
    agent_path: tuple[str, ...],
    index: int,
    value: float,
    curve: Columns,
) -> RunResults:
    """Returns the run whose final score `value` is in row `index`. `curve` may be empty."""
    is_mean = not key.seed and bool(number_parsing.DEVIATION.search(table.rows[index][key.column]))
    score = Score(key.game, key.seed, value, table.format_row_location(index), is_mean=is_mean)
    conditions = Conditions(key.protocol, records.END_OF_CURVE if curve else records.SCORE_TABLE)
    return RunResults(
        origin=score.origin,
        input_format="curve file" if curve else records.SCORE_TABLE_FORMAT,
        agent_path=agent_path,
        settings=_parse_settings(key),
        game=key.game,
        seed=key.seed,
        is_untrained=np.sum(curve.get("train_num_updates", math.nan)) == 0,
        curve=curve,
        curve_conditions=conditions,
        curve_end=score if curve and not math.isnan(value) else None,
        evaluations=() if curve else ((conditions, score),),
    )


def _drop_summary_rows(table: Table, roles: Sequence[str], notes: list[str]) -> Table:
    columns = [i for i, role in enumerate(roles) if role in ("agent", "game", "seed")]
    columns += [0] * (roles[0] == "ignore")  # An index column.
    summaries = {
        (i, c)
        for i in columns
        for c in {*table.get_cells(i)}
        if column_roles.is_summary(c, roles[i] != "agent")
    }
    indices = [
        k for k, row in enumerate(table.rows) if all((i, row[i]) not in summaries for i in columns)
    ]
    row_numbers = [table.row_numbers[index] for index in indices]
    if dropped := {*table.row_numbers, *(n for n, _ in table.comment_rows)} - {*row_numbers}:
        notes.append(
            f"{table}: rows without a run's score, left out: {format_list(sorted(dropped))}."
        )
    return table._replace(row_numbers=row_numbers, rows=[table.rows[index] for index in indices])


def _group_rows(table: Table, roles: Sequence[str]) -> dict[_RunKey, list[int]]:
    """Returns the indices of the rows that hold each run's scores."""
    fields = {
        r: table.get_cells(roles.index(r) if r in roles else None) for r in column_roles.USER_ROLES
    }
    conditions = [
        (names.normalize_name(table.header[i]), i) for i, r in enumerate(roles) if r == "condition"
    ]
    columns = [index for index, role in enumerate(roles) if role in ("score", *_BASELINES)]
    if len({table.header[index] for index in columns}) < len(columns):
        raise UserError(f"{table}: two columns of scores have the same name.")
    has_game_columns = not {"game", "frame"} & set(roles)
    integer_seed_runs = {
        (agent, game)
        for agent, game, seed in zip(fields["agent"], fields["game"], fields["seed"], strict=True)
        if re.fullmatch(r"\d+([.,]0*)?", seed)
    }
    rows_by_key = collections.defaultdict(list)
    repeats: collections.Counter[tuple[str, str]] = collections.Counter()
    for index, row in enumerate(table.rows):
        agent, game = sanitize_text(fields["agent"][index]), fields["game"][index]
        seed = re.sub(r"^0*(\d+)([.,]0*)?$", r"\1", sanitize_text(fields["seed"][index]))
        for role, cell in (("agent", agent), ("game", game)):
            if role in roles and not cell:
                raise table.make_row_error(index, f"the {role} is empty.")
        if not seed.isdigit() and (fields["agent"][index], game) in integer_seed_runs:
            raise table.make_row_error(index, f"the seed is {seed!r}, but others are integers.")
        if set(table.header) == column_roles.DOPAMINE_HEADER:  # It repeats an iteration per seed.
            seed = str(repeats[agent, fields["frame"][index]])
            repeats[agent, fields["frame"][index]] += 1
        row_conditions = tuple((name, sanitize_text(row[i])) for name, i in conditions if row[i])
        for column in columns:
            heading = table.header[column]
            name, column_seed = names.split_heading(heading)
            if has_game_columns:
                game, name = heading, ""
            elif roles[column] == "score" and column_roles.find_role(name, {}) == "score":
                name = ""
            if roles[column] == "score" and agent:
                name = f"{agent} {name}".strip() if roles.count("score") > 1 else agent
            try:
                key = (name, game and names.parse_game(game), column_seed or seed)
            except UserError as error:
                raise table.make_row_error(index, error) from None
            rows_by_key[_RunKey(*key, fields["protocol"][index], row_conditions, column)].append(
                index
            )
    return rows_by_key


def _resolve_protocol(table: Table, index: int, key: _RunKey, requested: str | None) -> str:
    protocol = names.normalize_name(key.protocol) or requested or protocols.DEFAULT_PROTOCOL
    if records.select_protocol(key.game, protocol) == protocols.NON_ATARI:
        return protocols.NON_ATARI
    if protocol not in protocols.DESCRIPTIONS:
        known = format_list(protocols.DESCRIPTIONS)
        raise table.make_row_error(
            index, f"unknown protocol {protocol!r}; expected one of {known}."
        )
    if requested not in (None, protocol):
        raise table.make_row_error(
            index, f"its protocol is {protocol}, but --protocol is {requested}."
        )
    return protocol


def _parse_settings(key: _RunKey) -> dict[str, Any]:
    """Numbers become numbers, so that `4e5` and `400000` are the same condition."""
    settings: dict[str, Any] = {}
    for name, text in key.conditions:
        settings[name] = text.lower() if text.lower() in ("true", "false") else text
        with contextlib.suppress(ValueError, OverflowError):
            settings[name] = int(number) if (number := float(text)) == int(number) else number
    return settings


def _check_baselines(table: Table, cells: list[tuple[int, _RunKey, float]]) -> Iterator[str]:
    """Compares a table's random (0) and human (1) scores with the protocol's baselines."""

    def find_mismatches(protocol: str | None) -> set[str]:
        return {
            key.game
            for index, key, value in cells
            if (pair := protocols.get_baselines(protocol or key.protocol).get(key.game))
            and not math.isclose(value, pair[index], abs_tol=0.051)
        }

    if cells:
        yield f"{table}: its random and human scores are not shown as agents."
    if games := find_mismatches(None):
        matches = [name for name in protocols.DESCRIPTIONS if not find_mismatches(name)]
        yield (
            f"{table}: its random and human scores are not the baselines used here on "
            f"{format_count(len(games), 'game')}."
            + (f" They are those of --protocol={matches[0]}." if matches else "")
        )
