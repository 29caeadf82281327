"""Compares the entries of one protocol, with one set of baselines, over the same games."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts.environments.baselines import normalize_score
from dqn_zoo_lite.studies.reference.protocols import get_baselines
from dqn_zoo_lite.studies.report.analysis import statistics
from dqn_zoo_lite.studies.report.analysis.variants import find_parent
from dqn_zoo_lite.studies.report.records import Entry


class Summary(NamedTuple):
    """One entry's aggregates over some games, in percent.

    Attributes:
      is_shared: whether `games` are those that every entry of the table has.
      aggregates: in the order of `statistics.Aggregates`. NaN if no game has baselines, and for
        the IQM and the optimality gap if the entry has only means over runs.
    """

    entry: Entry
    games: Sequence[str]
    is_shared: bool
    min_seed_count: int
    max_seed_count: int
    aggregates: statistics.Estimate
    atari5: float | None


class Pair(NamedTuple):
    """Two entries and their common games. `improvement` needs the scores of both entries' runs."""

    subject: Entry
    reference: Entry
    games: Sequence[str]
    improvement: statistics.Estimate | None


@dataclasses.dataclass(frozen=True)
class Comparison:
    protocol: str
    entries: Sequence[Entry]
    shared_games: Sequence[str]
    summaries: Sequence[Summary]
    pairs: Sequence[Pair]

    @property
    def games(self) -> list[str]:
        """The games that get a row: the user's, or without any results of the user, the papers'."""
        user_entries = [entry for entry in self.entries if not entry.is_published]
        return sorted({game for entry in user_entries or self.entries for game in entry.scores})


def get_raw_scores(entry: Entry) -> dict[str, np.ndarray]:
    return {game: np.array([s.value for s in scores]) for game, scores in entry.scores.items()}


def compute_percent_scores(entry: Entry) -> dict[str, np.ndarray]:
    """Returns each run's human-normalized score, on the entry's games that have baselines."""
    baselines = get_baselines(entry.conditions.protocol)
    return {
        game: 100 * np.array([normalize_score(score.value, *baselines[game]) for score in scores])
        for game, scores in entry.scores.items()
        if game in baselines
    }


def compare_entries(entries: Sequence[Entry], against: str | None = None) -> list[Comparison]:
    """Returns one comparison per protocol. `against` is the label of every pair's reference."""
    labels = dict.fromkeys(str(entry.label) for entry in entries)
    if against is not None and against not in labels:
        raise UserError(f"--against={against} is none of: {'; '.join(labels)}.")
    return [
        _compare(protocol, [e for e in entries if e.conditions.protocol == protocol], against)
        for protocol in dict.fromkeys(entry.conditions.protocol for entry in entries)
    ]


def _compare(protocol: str, entries: Sequence[Entry], against: str | None) -> Comparison:
    games = {entry: sorted(compute_percent_scores(entry)) for entry in entries}
    normalized = [entry for entry in entries if games[entry]]
    shared = sorted(set.intersection(*(set(games[e]) for e in normalized))) if normalized else []
    summaries = [_summarize(entry, shared, True) for entry in normalized if shared]
    summaries += [
        _summarize(entry, games[entry], False)
        for entry in entries
        if not shared or (games[entry] != shared and not entry.is_published)
    ]
    pairs = [_make_pair(*pair) for pair in _select_pairs(normalized, against)]
    return Comparison(protocol, entries, shared, summaries, [pair for pair in pairs if pair.games])


def _summarize(entry: Entry, games: Sequence[str], is_shared: bool) -> Summary:
    seed_counts = [len(entry.scores[game]) for game in games or entry.scores]
    percent = compute_percent_scores(entry)
    aggregates = np.full((3, len(statistics.Aggregates._fields)), np.nan)
    if games:
        aggregates[:] = statistics.estimate_aggregates([percent[game] for game in games])
    if not entry.has_run_scores:  # These are defined over runs, and differ over per-game means.
        aggregates[:, statistics.Aggregates._fields.index("iqm") :] = np.nan
    return Summary(
        entry,
        games,
        is_shared,
        min(seed_counts),
        max(seed_counts),
        statistics.Estimate(*aggregates),
        statistics.compute_atari5({game: percent[game].mean() for game in games}),
    )


def _select_pairs(entries: Sequence[Entry], against: str | None) -> Iterator[tuple[Entry, Entry]]:
    """Pairs each entry with `against`, or else with its parent, DQN or the first, in that order."""
    user_entries = [entry for entry in entries if not entry.is_published]
    variants = [entry.variant for entry in entries if entry.variant]
    requested = [entry for entry in entries if str(entry.label) == against]
    candidates = user_entries or entries
    dqn_entries = [
        entry
        for entry in candidates
        if (entry.variant.family if entry.variant else entry.label.name).split(":")[0].lower()
        == "dqn"
    ]
    seen = set()
    for entry in entries:
        parent = entry.variant and find_parent(entry.variant, variants)
        parents = [other for other in user_entries if parent and other.variant is parent]
        parents.sort(key=lambda e: e.conditions.score_source != entry.conditions.score_source)
        other = [*requested, *parents, *dqn_entries, *candidates][0]
        if other is not entry and (entry, other) not in seen:
            seen.add((other, entry))
            # The user's agent is the subject, and the paper's the reference.
            is_reference = entry.is_published and user_entries and not requested
            yield (other, entry) if is_reference else (entry, other)


def _make_pair(subject: Entry, reference: Entry) -> Pair:
    scores, reference_scores = map(compute_percent_scores, (subject, reference))
    games, improvement = sorted(scores.keys() & reference_scores.keys()), None
    if games and subject.has_run_scores and reference.has_run_scores:
        improvement = statistics.estimate_improvement(
            [scores[game] for game in games], [reference_scores[game] for game in games]
        )
    return Pair(subject, reference, games, improvement)
