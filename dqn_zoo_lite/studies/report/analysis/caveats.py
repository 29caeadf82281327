"""The notes that qualify a comparison: unequal conditions, and missing games, seeds or episodes."""

from collections.abc import Callable, Iterator

from dqn_zoo_lite.studies.reference import protocols
from dqn_zoo_lite.studies.report.analysis.comparisons import Comparison, Summary
from dqn_zoo_lite.studies.report.analysis.statistics import Aggregates
from dqn_zoo_lite.studies.report.formatting import format_count, format_frames, format_list
from dqn_zoo_lite.studies.report.records import END_OF_CURVE, SCORE_TABLE, Entry, Score


def collect_caveats(comparison: Comparison) -> Iterator[str]:
    yield from _describe_condition_mismatches(comparison)
    yield from _describe_missing_games(comparison)
    yield from _describe_missing_run_scores(comparison)
    for entry in comparison.entries:
        if not entry.is_published:
            yield from _describe_missing_seeds(entry)
            yield from _describe_episodes(entry)


def _describe_condition_mismatches(comparison: Comparison) -> Iterator[str]:
    conditions = [entry.conditions for entry in comparison.entries]
    if comparison.protocol == "starts":
        yield (
            "These start states are not the papers', and the baselines are those of no-op starts. "
            "The scores cannot be compared with published human-start scores."
        )
    lengths = sorted({c.training_frames for c in conditions if c.training_frames is not None})
    if len(lengths) > 1:
        yield f"Training lengths differ: {format_list(map(format_frames, lengths))} frames."
    if sticky := [e.label for e in comparison.entries if e.conditions.sticky_action_probability]:
        yield f"With sticky actions, so not comparable with other scores: {format_list(sticky)}."
    for entry in comparison.entries:
        if names := entry.conditions.atari_variations:
            flags = format_list(f"--{name}" for name in names)
            yield f"{entry.label} sets {flags}, so its games differ from those of the papers."
    sources = {c.score_source for c in conditions}
    if END_OF_CURVE in sources and len(sources) > 1:
        yield (
            "The end of a curve is the last evaluation during training. It tends to be lower "
            "than a re-evaluated best snapshot, which is what most papers report."
        )


def _describe_missing_run_scores(comparison: Comparison) -> Iterator[str]:
    entries = [entry for entry in comparison.entries if entry.has_run_scores]
    if single := [e for e in entries if all(len(runs) == 1 for runs in e.scores.values())]:
        yield f"One seed gives no interval: {format_list(entry.label for entry in single)}."
    if comparison.protocol == protocols.NON_ATARI:
        return
    if means := [entry.label for entry in comparison.entries if not entry.has_run_scores]:
        yield (
            "The IQM and the optimality gap need each run's score, and these have only a mean "
            f"per game: {format_list(means)}."
        )
    if seedless := [
        entry.label
        for entry in single
        if entry.conditions.score_source == SCORE_TABLE
        and not any(score.seed for (score,) in entry.scores.values())
    ]:
        yield (
            "Each score without a seed counts as one run. If it is a mean over runs, its IQM is "
            f"not comparable with an IQM over runs: {format_list(seedless)}."
        )


def _describe_missing_games(comparison: Comparison) -> Iterator[str]:
    games, baselines = comparison.games, protocols.get_baselines(comparison.protocol)
    if unnormalized := [game for game in games if game not in baselines]:
        yield f"No random and human scores, so raw scores only: {format_list(unnormalized)}."
    if not comparison.shared_games and sum(bool(s.games) for s in comparison.summaries) > 1:
        yield "These agents have no game in common, so their rows cannot be compared."
    entries_by_missing: dict[tuple[str, ...], list[Entry]] = {}
    for entry in comparison.entries:
        missing = tuple(game for game in games if game not in entry.scores)
        if missing and comparison.protocol != protocols.NON_ATARI:
            entries_by_missing.setdefault(missing, []).append(entry)
    for missing, entries in entries_by_missing.items():
        labels = format_list(entry.label for entry in entries)
        yield f"{format_count(len(missing), 'game')} missing from {labels}: {format_list(missing)}."
    published = [set(entry.scores) for entry in comparison.entries if entry.is_published]
    if published and (omitted := sorted(set.intersection(*published) - set(games))):
        yield (
            f"{format_count(len(omitted), 'game')} of the published columns missing from your "
            f"results, and left out: {format_list(omitted)}."
        )


def _describe_missing_seeds(entry: Entry) -> Iterator[str]:
    counts = {game: len(scores) for game, scores in entry.scores.items()}
    max_count = max(counts.values())
    if fewer := [f"{game} ({count})" for game, count in counts.items() if count < max_count]:
        games = format_list(fewer)
        consequence = " A game with one seed allows no interval." * (1 in counts.values())
        yield f"{entry.label} has fewer than {max_count} seeds on {games}.{consequence}"


def _describe_episodes(entry: Entry) -> Iterator[str]:
    def sum_by_game(get_count: Callable[[Score], int | None]) -> dict[str, int]:
        return {g: sum(get_count(s) or 0 for s in scores) for g, scores in entry.scores.items()}

    totals, truncated = (
        sum_by_game(lambda s: s.episodes),
        sum_by_game(lambda s: s.truncated_episodes),
    )
    if items := [
        f"{g} {100 * n / totals[g]:.3g}%" for g, n in truncated.items() if n and totals[g]
    ]:
        yield f"{entry.label}, episodes truncated by the time limit: {format_list(items)}."
    if items := [f"{g} ({n})" for g, n in sum_by_game(lambda s: s.score_rollovers).items() if n]:
        yield f"{entry.label}, score rollovers, left in the scores: {format_list(items)}."
    protocol = protocols.PROTOCOLS.get(entry.conditions.protocol)
    if protocol and protocol.num_episodes and entry.conditions.score_source != END_OF_CURVE:
        games_by_count: dict[int, list[str]] = {}
        for game, scores in entry.scores.items():
            min_count = min(score.episodes or protocol.num_episodes for score in scores)
            if min_count < protocol.num_episodes:
                games_by_count.setdefault(min_count, []).append(game)
        if games_by_count:
            counts = "; ".join(
                f"{n} on {'every game' if len(games) == len(entry.scores) else format_list(games)}"
                for n, games in games_by_count.items()
            )
            yield f"{entry.label} has fewer than {protocol.num_episodes} episodes a run: {counts}."


def explain_printed_difference(summary: Summary) -> str:
    """Returns why a paper's printed aggregates differ from the summary's; empty if they agree."""
    printed, actual = summary.entry.printed, Aggregates(*summary.aggregates.value)
    if printed is None or not summary.games:
        return ""
    pairs = (
        (printed.median, actual.median),
        (printed.mean, actual.mean),
        (printed.iqm, actual.iqm),
    )
    if all(abs(float(text) - x) <= (0.1 if "." in text else 0.5) for text, x in pairs if text):
        return ""
    other_games = f"it is over {printed.games} games, not {len(summary.games)}"
    reasons = [other_games * (printed.games != len(summary.games)), printed.reason]
    return "; ".join(filter(None, reasons)) or "it is over other games"
