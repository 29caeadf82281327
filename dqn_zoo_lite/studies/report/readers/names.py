"""Parses the names in a table and in its path: games, seeds and agents."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts.environments.names import GYM_ATARI_ID, canonical_game, is_atari
from dqn_zoo_lite.studies.report.formatting import sanitize_text

_SEED = re.compile(r"(?i)(?<![a-z])seed[ _=-]?(\d+)")


@functools.cache
def normalize_name(name: str) -> str:
    """Returns snake case: `Mean Reward`, `meanReward` and `mean_reward` are the same name."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<!\d)%", " percent ", name).casefold()).strip("_")


@functools.cache
def parse_game(name: str) -> str:
    """Returns the name under which a run on this game is stored. A misspelling is an error."""
    name = sanitize_text(name[:200])
    if name.lower() == "catch" or not is_atari(name):
        return "catch" if name.lower() == "catch" else name
    if not re.search(r"-v\d+$", name):
        return canonical_game(re.sub(r"(?i)^atari_", "", name))
    match = GYM_ATARI_ID.fullmatch(name)
    if not match or match["ram"] or match["version"] not in "045":
        return f"gym:{name}"
    is_ale = match["ale"] or "NoFrameskip" in name or is_game(match["game"])
    return canonical_game(match["game"]) if is_ale else f"gym:{name}"


@functools.cache
def is_game(name: str) -> bool:
    try:
        return bool(parse_game(name))
    except UserError:
        return False


def split_seed(name: str) -> tuple[str, str]:
    """Returns ("dqn", "3") for `dqn_seed3`, and an empty seed if `name` has none."""
    match = _SEED.search(name)
    name = re.sub(r"([_-])[_-]+", r"\1", _SEED.sub("", name, count=1)).strip("_-. ")
    return name, str(int(match[1])) if match else ""


def split_heading(heading: str) -> tuple[str, str]:
    """As `split_seed`, for a column's name, in which `run 3` and a bare `3` are seeds too."""
    name, seed = split_seed(re.sub(r"(?i)(?<![a-z])run(?=[ _-]?\d)|^(?=\d+$)", "seed", heading))
    return name if seed else heading, seed


def make_game_pattern(game: str) -> str:
    return rf"(?i:(?<![a-z]){'[_ -]?'.join(map(re.escape, game.split('_')))}(?![a-z]))"


def split_path(parts: Sequence[str], game: str | None, has_seeds: bool) -> tuple[list[str], str]:
    """Returns the names in a path and its seed: `dqn/pong/3/results` gives (["dqn"], "3").

    Args:
      parts: the directories and the file's stem.
      game: the table's game, if it has only one.
      has_seeds: whether the table has seeds, so that a bare number in the path is not one.
    """
    names: list[str] = []
    seed = ""
    for part in reversed(parts):
        if game and not has_seeds and not names and not seed:
            part = re.sub(rf"(?:{make_game_pattern(game)}[_-]|^)(\d+)$", r"seed\1", part)
        part = re.sub(make_game_pattern(game), "", part) if game else part
        name, part_seed = split_seed(re.sub(r"(?i)(?<![a-z])results?(?![a-z])", "", part))
        # A path has one seed, so the `seed2` of `seed2/seed1` is a name.
        name, seed = (part, seed) if seed and part_seed else (name, seed or part_seed)
        names[:0] = filter(None, [sanitize_text(name)])
    return names, seed
