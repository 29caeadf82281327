"""The one parser of environment names: Atari games, Gym ids and the other prefixes."""

import difflib
import functools
import re

from ale_py import roms

from dqn_zoo_lite.errors import ValidationError

# ALE ships these ROMs but cannot load them for one player.
_MULTIPLAYER_ONLY = frozenset({"combat", "joust", "maze_craze", "warlords"})

# Spellings in papers that differ from the ROM's name by more than case and punctuation.
_ALIASES = {
    "jamesbond007": "jamesbond",
    "montezumasrevenge": "montezuma_revenge",
    "robottank": "robotank",
    "upanddown": "up_n_down",
    "yarrevenge": "yars_revenge",
}


def _normalize_game_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


@functools.cache
def _get_games_by_normalized_name() -> dict[str, str]:
    games = set(roms.get_all_rom_ids()) - _MULTIPLAYER_ONLY
    return {_normalize_game_name(game): game for game in sorted(games)} | _ALIASES


def canonical_game(name: str) -> str:
    """Returns ALE's name for a game in any spelling: `Ms. Pac-Man` gives `ms_pacman`."""
    games = _get_games_by_normalized_name()
    if _normalize_game_name(name) in games:
        return games[_normalize_game_name(name)]
    if _normalize_game_name(name) in map(_normalize_game_name, _MULTIPLAYER_ONLY):
        raise ValidationError(f"{name!r} needs two players; only single-player games can be used.")
    nearest = difflib.get_close_matches(_normalize_game_name(name), games, n=1, cutoff=0.4)
    hint = f" Did you mean {games[nearest[0]]!r}?" if nearest else ""
    raise ValidationError(f"Unknown game {name!r}.{hint}")


def is_atari(environment_name: str) -> bool:
    return environment_name != "catch" and not environment_name.startswith(("gym:", "custom:"))


GYM_ATARI_ID = re.compile(
    r"(?:gym:)?(?P<ale>ALE/)?(?P<game>\w+?)(?P<ram>-ram)?(?:NoFrameskip|Deterministic)?-v(?P<version>\d)"
)


def normalize_environment_name(name: str) -> str:
    """The one spelling under which runs on this environment are stored and reported."""
    name = name.strip()
    if match := GYM_ATARI_ID.fullmatch(name):
        try:
            game = canonical_game(match["game"])
        except ValidationError:
            if not name.startswith("gym:") and not match["ale"]:
                raise ValidationError(f"Unknown game {name!r}. Did you mean gym:{name}?") from None
        else:
            if match["ram"]:
                raise ValidationError(f"{name!r} has RAM observations, which are unsupported.")
            preset = "" if match["version"] == "4" else " --preset=sticky"
            if match["ale"] or not name.startswith("gym:") or match["version"] == "4":
                raise ValidationError(
                    f"{name!r} is a Gym id, which implies its own protocol. Use "
                    f"--environment_name={game}{preset}."
                )
    if name.lower() == "catch":
        return "catch"
    return canonical_game(name) if is_atari(name) else name
