"""Text formatting that several parts of a report share."""

import unicodedata
from collections.abc import Iterable
from typing import Any

from dqn_zoo_lite.parts.environments.names import is_atari

# The games whose printed name is not the title case of ALE's name.
_PRINTED_NAMES = {
    "hero": "H.E.R.O.",
    "jamesbond": "James Bond",
    "kung_fu_master": "Kung-Fu Master",
    "montezuma_revenge": "Montezuma's Revenge",
    "ms_pacman": "Ms. Pac-Man",
    "pitfall": "Pitfall!",
    "qbert": "Q*bert",
    "riverraid": "River Raid",
    "up_n_down": "Up'n Down",
    "wizard_of_wor": "Wizard of Wor",
    "yars_revenge": "Yars' Revenge",
}


def format_game(game: str) -> str:
    """Returns an Atari game's name as papers print it, and any other task's name unchanged."""
    return _PRINTED_NAMES.get(game, game.replace("_", " ").title()) if is_atari(game) else game


def sanitize_text(text: str) -> str:
    """Removes line breaks, padding and terminal control characters from a user's text."""
    visible = (c for c in unicodedata.normalize("NFC", text) if c.isprintable() or c.isspace())
    return " ".join("".join(visible).split())


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def format_frames(frames: int | None) -> str:
    """Returns `200M`, `400k` or `1,234`, and an empty string for None."""
    if frames is None:
        return ""
    for unit, suffix in ((1_000_000, "M"), (1_000, "k")):
        if frames >= unit and frames % (unit // 100) == 0:
            return f"{frames / unit:g}{suffix}"
    return f"{frames:,}"


def format_setting(name: str, value: Any) -> str:
    """Returns a setting as a label shows it: `no dueling`, `n_steps=1` or `mlp_units=64+64`."""
    if isinstance(value, bool):
        return name if value else f"no {name}"
    if name == "code" and isinstance(value, list):
        value = [code_hash[:8] for code_hash in value]
    if isinstance(value, float):
        value = float(f"{value:.6g}")
    if isinstance(value, list):
        value = "+".join(map(str, value))
    return sanitize_text(f"{name}={value}")
