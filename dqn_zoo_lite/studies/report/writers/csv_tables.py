"""Writes summary.csv and scores.csv. docs/reports.md describes their columns."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dqn_zoo_lite.common.csv_io import encode_csv
from dqn_zoo_lite.studies.report.analysis.caveats import explain_printed_difference
from dqn_zoo_lite.studies.report.analysis.comparisons import (
    Comparison,
    Summary,
    compute_percent_scores,
)
from dqn_zoo_lite.studies.report.analysis.statistics import Aggregates
from dqn_zoo_lite.studies.report.records import Entry

_CONDITION_COLUMNS = ("kind", "training_frames", "epsilon", "sticky_action_probability")
_SUMMARY_COLUMNS = (
    *("agent", "protocol", "games", "seeds", "median", "mean", "iqm"),
    *("median_low", "median_high", "mean_low", "mean_high", "iqm_low", "iqm_high"),
    *("atari5", "game_set", "most_seeds", *_CONDITION_COLUMNS),
    *("printed_median", "printed_mean", "printed_difference", "printed_iqm"),
    *("optimality_gap", "optimality_gap_low", "optimality_gap_high"),
)
_SCORE_COLUMNS = (
    *("agent", "protocol", "game", "seed", "score", "human_normalized", *_CONDITION_COLUMNS),
    *("episodes", "capped_episodes", "score_rollovers", "starts_sha256", "origin"),
)


def _encode_rows(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    return encode_csv(columns, ([row.get(column) for column in columns] for row in rows))


def encode_summary_csv(comparisons: Sequence[Comparison]) -> bytes:
    summaries = (summary for comparison in comparisons for summary in comparison.summaries)
    return _encode_rows(_SUMMARY_COLUMNS, map(_make_summary_row, summaries))


def encode_scores_csv(comparisons: Sequence[Comparison]) -> bytes:
    entries = (entry for comparison in comparisons for entry in comparison.entries)
    return _encode_rows(_SCORE_COLUMNS, (row for e in entries for row in _make_score_rows(e)))


def _make_entry_cells(entry: Entry) -> dict[str, object]:
    conditions = entry.conditions
    return {"agent": str(entry.label), "kind": conditions.score_source, **conditions._asdict()}


def _make_summary_row(summary: Summary) -> dict[str, object]:
    row = _make_entry_cells(summary.entry) | {
        "games": len(summary.games),
        "atari5": summary.atari5,
        "game_set": "shared" if summary.is_shared else "own",
    }
    if summary.entry.has_run_scores:
        row |= {"seeds": summary.min_seed_count, "most_seeds": summary.max_seed_count}
    for suffix, values in zip(("", "_low", "_high"), summary.aggregates, strict=True):
        pairs = zip(Aggregates._fields, values.tolist(), strict=True)
        row |= {name + suffix: value for name, value in pairs if not math.isnan(value)}
    if (printed := summary.entry.printed) and (difference := explain_printed_difference(summary)):
        row |= {f"printed_{name}": text for name, text in printed._asdict().items()}
        row["printed_difference"] = difference
    return row


def _make_score_rows(entry: Entry) -> Iterator[dict[str, object]]:
    percent = compute_percent_scores(entry)
    for game, scores in entry.scores.items():
        for index, score in enumerate(scores):
            yield {
                **_make_entry_cells(entry),
                **score._asdict(),
                "score": score.value,
                "human_normalized": float(percent[game][index]) if game in percent else None,
                "capped_episodes": score.truncated_episodes,
            }
