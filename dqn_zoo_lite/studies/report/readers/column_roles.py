"""Assigns a role to each column of a table, from `--columns` or else from its name."""

import collections
import re
from collections.abc import Mapping, Sequence

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import results_table
from dqn_zoo_lite.studies.reference import protocols
from dqn_zoo_lite.studies.report.formatting import format_list
from dqn_zoo_lite.studies.report.readers.names import is_game, normalize_name, split_heading
from dqn_zoo_lite.studies.report.readers.number_parsing import parse_candidates
from dqn_zoo_lite.studies.report.readers.tables import Table

USER_ROLES = ("agent", "game", "seed", "score", "frame", "protocol", "condition", "ignore")
HINT = "Give the roles with --columns, as in --columns=agent:algo,game:env_id,score:mean_reward."
DOPAMINE_HEADER = {"Iteration", "Value", "Agent"}

_SCORE = "scores?|returns?|rewards?"
_QUALIFIER = "mean|average|avg|raw|total|final|best|game|episod(e|ic)|eval(uation)?|test|train"
_STATISTIC = "mean|median|average|avg|iqm|total|sum|overall|all|min|max|best|std|sd|stdev|sem|ci"
_NAME_PATTERNS = {
    "agent": r"(agent|algorithm|algo|method|model)s?(_id|_name)?",
    "game": r"(atari_)?(game|environment|env|task)s?(_id|_name)?",
    "seed": r"(random_)?(seed|run)(_id)?",
    "frame": r"frame|xs",
    "protocol": r"protocol",
    "condition": r"source|kind|snapshot|preset|variant|epsilon|lr|learning_rate|sticky(_action.*)?"
    r"|(n_|num_|total_|training_)?(frames|steps|timesteps)",
    "random": rf"random(_({_SCORE}|agent|policy|play|baseline))*",
    "human": rf"(average_|avg_)?human(_({_SCORE}|expert|player|baseline|{_QUALIFIER}))*",
    "ignore": r"(unnamed_\d+|index|id|no|origin|status|notes?|comments?)|(.*_)?(normali[sz]ed|hns"
    r"|percent|pct|sd|std|stdev|stddev|stderr|deviation|variance|sem|ci|gain|improvement|vs|diff"
    r"|difference|delta|runs|seeds|episodes|eval_timesteps|date|time|timestamp|rollovers|sha256"
    r")(_.*)?",
    # A name that says "score" without saying whose.
    "score": rf"(({_QUALIFIER})_)*({_SCORE}|ys|mean|average|avg)(_({_QUALIFIER}|{_SCORE}))*",
}
# `rank`, and `dqn_rank` beside `dqn`, are derived; `prioritized_rank` alone is an agent.
_DERIVED_WORDS = rf"{_STATISTIC}|rank(ing)?|norm|ratio|se|err(or)?|var|low(er)?|high|upper|n|count"


def parse_user_roles(arguments: Sequence[str]) -> dict[str, str]:
    """Returns the role of each normalized column name in the `ROLE:COLUMN` items of --columns."""
    for role, _, name in (argument.partition(":") for argument in arguments):
        if role not in USER_ROLES or not name:
            raise UserError(
                f"--columns takes ROLE:COLUMN, with a ROLE of {format_list(USER_ROLES)}; "
                f"got {role}{':' * bool(name)}{name}."
            )
    return {normalize_name(item.partition(":")[2]): item.partition(":")[0] for item in arguments}


def find_role(name: str, user_roles: Mapping[str, str]) -> str:
    """Returns the role that the column's name alone gives it, or an empty string."""
    key = normalize_name(name)
    roles = (role for role, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, key))
    return user_roles.get(key) or next(roles, "")


def is_summary(name: str, allows_suffix: bool = True) -> bool:
    """Whether a game, agent or seed cell names a statistic, such as `mean` or `Mean (57 games)`."""
    pattern = rf"({_STATISTIC}|standard_(deviation|error))" + "(_.*)?" * allows_suffix
    return bool(re.fullmatch(pattern, normalize_name(name))) and not is_game(name)


def is_header(user_roles: Mapping[str, str], row: list[str], next_row: list[str]) -> bool:
    roles = {find_role(cell, user_roles) for cell in row}
    if sum(map(bool, row)) > 1 and ("game" in roles or {"frame", "score"} <= roles):
        return True
    if is_game(row[0]):
        return False
    is_above_game = len(next_row) == len(row) and is_game(next_row[0]) and all(row[1:])
    has_games = any(map(is_game, row)) and not any(map(parse_candidates, filter(None, row)))
    return set(row) == DOPAMINE_HEADER or is_above_game or has_games


def assign_roles(table: Table, user_roles: Mapping[str, str]) -> list[str]:
    """Returns each column's role: one of `USER_ROLES`, or `random`, `human` or `metric`."""
    if set(table.header) == DOPAMINE_HEADER:
        return [{"Iteration": "frame", "Value": "score", "Agent": "agent"}[n] for n in table.header]
    keys = [normalize_name(name) for name in table.header]
    roles = [find_role(name, user_roles) for name in table.header]
    for role in ("agent", "game", "seed", "score", "frame"):
        # A column that the user named, or else one named after the role, excludes the others.
        if preferred := {key for key in keys if user_roles.get(key) == role} or {role} & {*keys}:
            other_role = "ignore" if role in ("seed", "score") else ""
            pairs = zip(keys, roles, strict=True)
            roles = [other_role if r == role and key not in preferred else r for key, r in pairs]
    has_game_columns = "game" not in roles and any(map(is_game, table.header[1:]))
    if "game" not in roles and "frame" not in roles and roles[0] in ("", "ignore"):
        roles[0] = "game" if not has_game_columns else "ignore" if "agent" in roles else "agent"
    is_results_csv = "frame" in roles and results_table.SCORE_COLUMN in keys
    for index, key in enumerate(keys):
        if key in user_roles or (index == 0 and roles[0] in ("game", "agent")):
            continue
        if is_results_csv and (key in results_table.COLUMNS[2:] or key.startswith("train_")):
            roles[index] = "score" if key == results_table.SCORE_COLUMN else "metric"
        if not key and index and any(cells := table.get_cells(index)):
            cause = f"{max(cells)!r} is in column {index + 1}, which has no name."
            raise table.make_row_error(cells.index(max(cells)), cause)
        stem = re.sub(rf"(^|_)({_DERIVED_WORDS}|{_SCORE})(?=_|$)", "", key).strip("_")
        if not key or (not roles[index] and stem != key and stem in ("", *keys)):
            roles[index] = "ignore"
        elif has_game_columns and is_game(table.header[index]):
            roles[index] = "score"
    _assign_score_roles(table, roles, has_game_columns, user_roles)
    for role in ("agent", "game", "seed", "frame", "protocol"):
        if len(names := [n for n, r in zip(table.header, roles, strict=True) if r == role]) > 1:
            raise UserError(f"{table}: each of {format_list(names)} could be the {role}. {HINT}")
    return roles


def _assign_score_roles(
    table: Table, roles: list[str], has_game_columns: bool, user_roles: Mapping[str, str]
) -> None:
    """Decides, in place, which numeric columns of `roles` hold scores."""
    scores = [i for i, role in enumerate(roles) if role == "score"]
    if any(normalize_name(table.header[i]) in user_roles for i in scores):
        return
    numeric = [
        index
        for index, role in enumerate(roles)
        if not role
        and any(re.match(r"\W?\d", cell) for cell in table.get_cells(index))
        and not (len(table.rows) > 3 and len({*table.get_cells(index)}) == 1)  # A condition.
    ]
    seeds = [i for i in numeric if split_heading(table.header[i])[1]]
    averages = [i for i in scores if is_summary(table.header[i])]
    is_wide = has_game_columns or bool(seeds) or not {"agent", "frame"} & set(roles)
    # A lone `mean` is the score, but beside several columns of scores it is their average.
    if has_game_columns or (is_wide and scores == averages and len(numeric) > len(scores[:1])):
        for index in numeric + averages:
            is_score = index in (seeds if "agent" in roles and seeds else numeric)
            roles[index] = "score" if is_score else "ignore"
    elif len(scores) > 1 or (is_wide and numeric):
        names = format_list(table.header[i] for i in sorted(scores + numeric))
        raise UserError(f"{table}: each of {names} could be the score. {HINT}")
    if "score" not in roles and table.rows:
        raise UserError(
            f"{table} has no column of raw scores in {format_list(table.header)}. {HINT}"
        )


def assign_remaining_roles(table: Table, roles: list[str]) -> None:
    """A column that is constant for each agent is a condition. One that varies by seed may be."""

    def is_determined(column: int, *key_roles: str) -> bool:
        keys = [i for i, role in enumerate(roles) if role in key_roles]
        groups = {(*(row[i] for i in keys), row[column]) for row in table.rows}
        return len(groups) == len({group[:-1] for group in groups})

    for column in [index for index, role in enumerate(roles) if not role]:
        if is_determined(column, "agent", "condition"):
            roles[column] = "condition"
        elif is_determined(column, "agent", "condition", "game") or (
            "frame" in roles and not is_determined(column, "agent", "condition", "game", "seed")
        ):
            roles[column] = "ignore"
        else:
            name = table.header[column]
            raise UserError(
                f"{table}: {name!r} differs between rows that would be pooled. Give its role with "
                f"--columns: condition:{name}, ignore:{name}, agent:{name} or frame:{name}."
            )


def describe_roles(
    table: Table, roles: Sequence[str], protocol: str | None, is_seed_in_path: bool
) -> str:
    sources = collections.defaultdict(list)
    for name, role in zip(table.header, roles, strict=True):
        sources["left out" if role == "ignore" else role].append(repr(name) if name else "unnamed")
    parts = [
        f"{role}: {format_list(columns)}" for role, columns in sources.items() if role != "metric"
    ]
    if is_seed_in_path and "seed" not in roles:
        parts.append("seed: from the path")
    if "protocol" not in roles and protocol is None:
        parts.append(
            f"protocol on Atari: assumed to be {protocols.DEFAULT_PROTOCOL} (see --protocol)"
        )
    if set(table.header) == DOPAMINE_HEADER:
        parts.append("Dopamine's curves: 1M frames per iteration, by default with sticky actions")
    return "; ".join(parts)
