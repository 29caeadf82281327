"""Makes labels short, unique and ordered, and parses --label."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.report.formatting import format_setting, sanitize_text
from dqn_zoo_lite.studies.report.records import RUN_DIRECTORY_FORMAT, Label

# The key of a detail that is shown without its name, and that makes other differences redundant.
SOURCE = " source"


def shorten_paths(paths: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Names each path by its shortest suffix that no other path has: `fast/dqn` and `slow/dqn`."""

    def find_suffix(path: tuple[str, ...]) -> tuple[str, ...]:
        suffixes = (path[-length:] for length in range(1, len(path)))
        others = [other for other in paths if other != path and len(other) > 1]
        return next((s for s in suffixes if all(o[-len(s) :] != s for o in others)), path)

    return {path: "/".join(find_suffix(path)) for path in paths}


def describe_similar_names(names: Iterable[str]) -> Iterator[str]:
    """`DQN` beside `dqn` is more often a typo than a second agent, but only the user knows."""
    spellings = collections.defaultdict(set)
    for name in names:
        spellings[re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())].add(name)
    for similar in sorted(map(sorted, spellings.values())):
        if len(similar) > 1:
            yield f"Treated as different agents despite similar names: {'; '.join(similar)}."


def disambiguate_labels(
    labels: Sequence[Label], details: Sequence[Mapping[str, Any]]
) -> list[Label]:
    """Extends each duplicate label with those of its `details` that differ among the duplicates."""
    duplicates = collections.defaultdict(list)
    for label, fields in zip(labels, details, strict=True):
        duplicates[str(label)].append(fields)
    unique_labels: dict[str, Label] = {}
    for label, fields in zip(labels, details, strict=True):
        peers = [other for other in duplicates[str(label)] if other[SOURCE] == fields[SOURCE]]
        qualifiers = list(label.qualifiers)
        if len(peers) < len(duplicates[str(label)]) and fields[SOURCE] != RUN_DIRECTORY_FORMAT:
            qualifiers.append(fields[SOURCE])
        # A setting that a peer lacks is named only if no common setting differs.
        names = [n for n, value in fields.items() if any(p.get(n, value) != value for p in peers)]
        names = names or [n for n in fields if any(n not in peer for peer in peers)]
        qualifiers += [format_setting(n, fields[n]) for n in names if fields[n] is not None]
        candidate, number = Label(label.name, tuple(qualifiers)), 1
        while str(candidate) in unique_labels:
            number += 1
            candidate = Label(label.name, (*qualifiers, f"#{number}"))
        unique_labels[str(candidate)] = candidate
    return list(unique_labels.values())


def make_sort_key(label: Label) -> tuple[str, list[tuple[str, float, str]]]:
    """Orders by name, then by qualifiers, with numeric values in numeric order."""
    keys = []
    for qualifier in label.qualifiers:
        name, _, value = qualifier.partition("=")
        is_number = re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", value)
        keys.append((name, float(value) if is_number else 0.0, value))
    return label.name, keys


def parse_renames(arguments: Sequence[str], old_names: Collection[str]) -> dict[str, str]:
    """Splits each `OLD=NEW` after the longest of `old_names`, since both sides may contain `=`."""
    new_names = {}
    for argument in arguments:
        matches = [name for name in old_names if argument.startswith(f"{name}=")]
        old_name = max(matches, key=len, default=None)
        if old_name is None or not (new_name := sanitize_text(argument[len(old_name) + 1 :])):
            raise UserError(
                f"--label takes OLD=NEW, and got {argument!r}. OLD must be one of: "
                f"{'; '.join(old_names)}."
            )
        new_names[old_name] = new_name
    return new_names
