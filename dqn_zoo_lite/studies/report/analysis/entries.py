"""Pools the scores of variants into entries, the rows of a summary."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.reference import published_scores
from dqn_zoo_lite.studies.report.analysis import labels
from dqn_zoo_lite.studies.report.formatting import format_list
from dqn_zoo_lite.studies.report.records import (
    PUBLISHED,
    Conditions,
    Entry,
    Label,
    Score,
    Variant,
)


def _select_scores(variant: Variant, notes: list[str]) -> Iterator[tuple[Conditions, Score]]:
    """Yields the evaluations, and the ends of the curves unless every run has an evaluation."""
    finished = [run for run in variant.runs if run.is_finished]
    unevaluated = [run for run in finished if not run.evaluations]
    for run in finished:
        yield from run.evaluations
        if unevaluated and run.curve_end:
            yield run.curve_conditions, run.curve_end
    if origins := [run.origin for run in unevaluated if not run.curve_end]:
        notes.append(f"No evaluation at the end of training or after it: {format_list(origins)}.")
    origins = [run.origin for run in unevaluated if run.curve_end]
    if origins and len(unevaluated) < len(finished):
        notes.append(
            f"Not yet evaluated, unlike other runs of {variant.label}: {format_list(origins)}."
        )


def pool_scores(variants: Sequence[Variant], notes: list[str]) -> list[Entry]:
    """Makes an entry of the scores that share a variant, conditions and start states."""
    rows = [(variant, *pair) for variant in variants for pair in _select_scores(variant, notes)]
    start_sets = _number_start_files([score for _, _, score in rows])
    pools: dict[tuple[Variant, Conditions, int | None], dict[str, dict[str, Score]]] = {}
    for variant, conditions, score in rows:
        start_set = start_sets.get((score.game, score.starts_sha256))
        seeds = pools.setdefault((variant, conditions, start_set), {}).setdefault(score.game, {})
        if (other := seeds.setdefault(score.seed, score)) is not score:
            raise UserError(
                f"{score.origin}: {variant.label} already has a score for {score.game}"
                + (f" with seed {score.seed}" if score.seed else "")
                + f" ({other.origin}). Give one row per run, each with a different seed."
            )
    has_several_start_sets = any(number > 1 for number in start_sets.values())
    entries = []
    for protocol in dict.fromkeys(conditions.protocol for _, conditions, _ in pools):
        keys = [key for key in pools if key[1].protocol == protocol]
        base_labels = [
            Label(variant.label.name, (*variant.label.qualifiers, f"start points {start_set}"))
            if start_set and has_several_start_sets
            else variant.label
            for variant, _, start_set in keys
        ]
        details = [_list_details(conditions) for _, conditions, _ in keys]
        for label, key in zip(labels.disambiguate_labels(base_labels, details), keys, strict=True):
            scores = {game: list(seeds.values()) for game, seeds in sorted(pools[key].items())}
            entries.append(Entry(label, key[1], scores, variant=key[0]))
    return entries


def _list_details(conditions: Conditions) -> dict[str, object]:
    fields = conditions._asdict()
    return {labels.SOURCE: fields.pop("score_source"), **dict(fields.pop("other_fields")), **fields}


def _number_start_files(scores: Sequence[Score]) -> dict[tuple[str, str | None], int]:
    """Start files are per game. Numbers each game's files from 1, the most used first."""
    use_counts = collections.Counter((s.game, s.starts_sha256) for s in scores if s.starts_sha256)
    file_counts: collections.Counter[str] = collections.Counter()
    numbers: dict[tuple[str, str | None], int] = {}
    for (game, sha256), _ in use_counts.most_common():
        file_counts[game] += 1
        numbers[game, sha256] = file_counts[game]
    return numbers


def load_published_entries(
    sources: Sequence[str], protocols: set[str], notes: list[str]
) -> list[Entry]:
    """Returns each paper's columns under `protocols`, or all of its columns if none matches."""
    entries = []
    for source in dict.fromkeys(sources):
        columns = published_scores.get_columns(source)
        matches = [column for column in columns if column.protocol in protocols]
        if protocols and not matches:
            notes.append(
                f"{source} has no scores under {format_list(sorted(protocols))}. Its tables are "
                "separate, and cannot be compared with scores under another protocol."
            )
        for column in matches or columns:
            conditions = Conditions(
                column.protocol,
                PUBLISHED,
                column.training_frames,
                sticky_action_probability=column.sticky_action_probability,
            )
            scores = {
                game: [
                    Score(game, str(i), v, source) for i, v in enumerate(column.run_scores[game])
                ]
                if column.run_scores
                else [Score(game, "", mean, source, is_mean=True)]
                for game, mean in column.scores.items()
            }
            label = Label(column.agent, (source,))
            entries.append(Entry(label, conditions, scores, printed=column.printed))
    return entries


def rename_entries(entries: Sequence[Entry], new_names: Mapping[str, str]) -> list[Entry]:
    """Applies --label to published columns and to labels that name an evaluation's conditions."""
    renamed: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        is_renamed = entry.variant is not None and entry.variant.label == entry.label
        if not is_renamed and str(entry.label) in new_names:
            entry = dataclasses.replace(entry, label=Label(new_names[str(entry.label)]))
        if renamed.setdefault((entry.conditions.protocol, str(entry.label)), entry) is not entry:
            raise UserError(f"--label gives two rows of one table the label {entry.label}.")
    return list(renamed.values())
