"""Builds the contents of a report as blocks, independently of the output format."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dqn_zoo_lite.studies.reference import protocols
from dqn_zoo_lite.studies.report.analysis import caveats
from dqn_zoo_lite.studies.report.analysis.comparisons import (
    Comparison,
    Summary,
    compute_percent_scores,
    get_raw_scores,
)
from dqn_zoo_lite.studies.report.analysis.statistics import AGGREGATE_TITLES
from dqn_zoo_lite.studies.report.formatting import (
    format_frames,
    format_game,
    format_list,
    sanitize_text,
)
from dqn_zoo_lite.studies.report.records import ReportInputs
from dqn_zoo_lite.studies.report.writers.blocks import Block, Heading, Notes, Table

_MAX_AGENT_COLUMNS = 6  # More fit no page, so a wider table is split into several.
_MAX_SUMMARY_GAMES = 6
_MAX_LISTED_TABLES = 3
_INTERVALS = " Brackets give 95% stratified bootstrap intervals over seeds."


def make_summary_blocks(
    comparisons: Sequence[Comparison], warnings: Sequence[str], inputs: ReportInputs
) -> Iterator[Block]:
    """Yields the part of the report that is also printed."""
    if warnings:
        yield Notes([sanitize_text(warning) for warning in warnings], is_warning=True)
    for comparison in comparisons:
        yield Heading(protocols.describe_protocol(comparison.protocol))
        yield from _make_summary_tables(comparison)
        yield from _make_printed_table(comparison)
        if _has_raw_scores_in_summary(comparison):
            yield from _make_game_tables(comparison, is_normalized=False)
        if notes := list(caveats.collect_caveats(comparison)):
            yield Notes(notes)
    if inputs.tables_by_roles:
        yield Heading("How the tables were read")
        yield Notes([_describe_tables(*item) for item in inputs.tables_by_roles.items()])
    if inputs.notes:
        yield Heading("About the inputs")
        yield Notes([sanitize_text(note) for note in inputs.notes])


def make_detail_blocks(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    for comparison in comparisons:
        tables = list(_make_improvement_table(comparison))
        if not _has_raw_scores_in_summary(comparison):
            tables += _make_game_tables(comparison, is_normalized=False)
        tables += _make_game_tables(comparison, is_normalized=True)
        if tables:
            yield Heading(f"Details, {comparison.protocol}")
            yield from tables


def _describe_tables(roles: str, tables: Sequence[str]) -> str:
    names, remaining = format_list(tables[:_MAX_LISTED_TABLES]), tables[_MAX_LISTED_TABLES:]
    return sanitize_text(f"{names}{f' and {len(remaining)} more' * bool(remaining)}: {roles}.")


def _has_raw_scores_in_summary(comparison: Comparison) -> bool:
    """Raw scores belong in the summary if they are few, or if no game has baselines."""
    has_baselines = any(summary.games for summary in comparison.summaries)
    return len(comparison.games) <= _MAX_SUMMARY_GAMES or not has_baselines


def _format_interval(estimate: Sequence[np.ndarray], decimals: int = 1) -> str:
    value, low, high = map(float, estimate)
    text = "" if math.isnan(value) else f"{value:z.{decimals}f}"
    return text if math.isnan(low) else f"{text} [{low:z.{decimals}f}, {high:z.{decimals}f}]"


def _find_best_indices(cells: Sequence[str], is_lower_better: bool = False) -> list[int]:
    """Returns the cells that start with the best number as printed, if there is a comparison."""
    values = {i: float(cell.split()[0].replace(",", "")) for i, cell in enumerate(cells) if cell}
    best = (min if is_lower_better else max)(values.values(), default=None)
    return [index for index, value in values.items() if value == best and len(values) > 1]


def _make_summary_tables(comparison: Comparison) -> Iterator[Table]:
    games, baselines = comparison.shared_games, protocols.describe_baselines(comparison.protocol)
    shared_scope = (
        f"on {format_game(games[0])}" if len(games) == 1 else f"over the same {len(games)} games"
    )
    for name, is_shared, scope in (
        ("summary", True, shared_scope),
        ("summary_all_games" if games else "summary", False, "each over all of its games"),
    ):
        summaries = [summary for summary in comparison.summaries if summary.is_shared == is_shared]
        if not summaries:
            continue
        rows = [_make_summary_cells(summary) for summary in summaries]
        header = [title for title in rows[0] if any(row[title] for row in rows)]
        caption = "How the scores were measured."
        if any(summary.games for summary in summaries):
            caption = f"Human-normalized scores in percent, {scope}, against {baselines}."
            # Conditions that all rows share go in the caption, so that the table fits a page.
            conditions = header[1 : header.index(AGGREGATE_TITLES[0])]
            constant = [t for t in conditions if all(row[t] == rows[0][t] for row in rows)]
            header = [title for title in header if title not in constant]
            if constant:
                caption += " " + "; ".join(f"{t}: {rows[0][t]}" for t in constant) + "."
        caption += _INTERVALS * any(not np.isnan(s.aggregates.low).all() for s in summaries)
        bold_cells = frozenset(
            (row_index, column)
            for column, title in enumerate(header)
            if is_shared and title in (*AGGREGATE_TITLES, "Atari-5")
            for row_index in _find_best_indices(
                [r[title] for r in rows], title == AGGREGATE_TITLES[-1]
            )
        )
        cells = [[row[title] for title in header] for row in rows]
        alignment = "".join("l" if title in ("Agent", "Score of") else "r" for title in header)
        yield Table(f"{name}_{comparison.protocol}", caption, header, cells, alignment, bold_cells)


def _make_summary_cells(summary: Summary) -> dict[str, str]:
    entry, conditions = summary.entry, summary.entry.conditions
    seeds = "-".join(map(str, sorted({summary.min_seed_count, summary.max_seed_count})))
    epsilon = "" if conditions.epsilon is None else f"{conditions.epsilon:g}"
    aggregates = zip(AGGREGATE_TITLES, *summary.aggregates, strict=True)
    return {
        "Agent": str(entry.label),
        "Score of": conditions.score_source,
        "Frames": format_frames(conditions.training_frames),
        "Epsilon": epsilon + " + noise" * bool(conditions.noisy),
        "Games": str(len(summary.games) or ""),
        "Seeds": seeds if entry.has_run_scores else "",
        **{title: _format_interval(estimate) for title, *estimate in aggregates},
        "Atari-5": "" if summary.atari5 is None else f"{summary.atari5:z.1f}",
    }


def _make_printed_table(comparison: Comparison) -> Iterator[Table]:
    rows = [
        [str(summary.entry.label), printed.median, printed.mean, printed.iqm, difference]
        for summary in comparison.summaries
        if (printed := summary.entry.printed)
        and (difference := caveats.explain_printed_difference(summary))
    ]
    if rows:
        header = ["Agent", "Median", "Mean", "IQM", "Why the paper's figure differs"]
        caption = "The papers' printed aggregates, where they differ from the recomputed ones."
        columns = [index for index, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
        header, *rows = ([row[index] for index in columns] for row in [header, *rows])
        alignment = "l" + "r" * (len(columns) - 2) + "l"
        yield Table(f"printed_{comparison.protocol}", caption, header, rows, alignment)


def _make_improvement_table(comparison: Comparison) -> Iterator[Table]:
    rows = [
        [
            str(pair.subject.label),
            str(pair.reference.label),
            str(len(pair.games)),
            _format_interval(pair.improvement, decimals=2),
        ]
        for pair in comparison.pairs
        if pair.improvement
    ]
    if rows:
        caption = "The probability that a run of X scores higher than a run of Y on a random game."
        caption += _INTERVALS * any("[" in row[-1] for row in rows)
        header = ["X", "Y", "Games", "P(X > Y)"]
        yield Table(f"improvement_{comparison.protocol}", caption, header, rows, "llrr")


def _make_game_tables(comparison: Comparison, is_normalized: bool) -> Iterator[Table]:
    caption = "Human-normalized scores in percent" if is_normalized else "Raw scores"
    if any(summary.max_seed_count > 1 for summary in comparison.summaries):
        caption += ": the mean over seeds, with their standard deviation in parentheses"
    get_scores = compute_percent_scores if is_normalized else get_raw_scores
    columns: Mapping[str, Mapping[str, np.ndarray]] = {
        str(entry.label): scores for entry in comparison.entries if (scores := get_scores(entry))
    }
    games = [game for game in comparison.games if any(game in c for c in columns.values())]
    cells = [[_format_mean(scores.get(game)) for scores in columns.values()] for game in games]
    best_indices = [_find_best_indices(row) for row in cells]
    part_count = math.ceil(len(columns) / _MAX_AGENT_COLUMNS) if games else 0
    name = f"{'normalized' if is_normalized else 'raw'}_{comparison.protocol}"
    for part in range(part_count):
        start, stop = (index * len(columns) // part_count for index in (part, part + 1))
        note = f" Part {part + 1} of {part_count}; bold is the best of all {len(columns)} agents."
        yield Table(
            name + f"_{part + 1}" * (part_count > 1),
            caption + "." + note * (part_count > 1),
            ["Game", *list(columns)[start:stop]],
            [[format_game(game), *row[start:stop]] for game, row in zip(games, cells, strict=True)],
            "l" + "r" * (stop - start),
            frozenset(
                (row_index, 1 + index - start)
                for row_index, indices in enumerate(best_indices)
                for index in indices
                if start <= index < stop
            ),
        )


def _format_mean(values: np.ndarray | None) -> str:
    if values is None:
        return ""
    decimals = 2 if abs(values.mean()) < 10 else 1
    deviation = f" ({values.std(ddof=1):,.{decimals}f})" if len(values) > 1 else ""
    return f"{values.mean():z,.{decimals}f}{deviation}"
