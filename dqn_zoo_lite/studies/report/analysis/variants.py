"""Groups runs into variants: runs of one agent that differ only in game and seed."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.report import records
from dqn_zoo_lite.studies.report.analysis import labels
from dqn_zoo_lite.studies.report.formatting import format_list, format_setting
from dqn_zoo_lite.studies.report.records import CODE_HASHES, Label, RunResults, Variant

MAX_VARIANT_COUNT = 100


@dataclasses.dataclass
class _Group:
    """Runs to pool. The first has every setting that any of them has."""

    runs: list[RunResults]

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.runs[0].settings

    @property
    def overrides(self) -> dict[str, Any]:
        return {name: self.settings[name] for run in self.runs for name in run.overrides}


def group_runs(
    runs: Sequence[RunResults], notes: list[str], ignore_code_hash: bool = False
) -> list[Variant]:
    """Returns the variants in order of label, each with every game and seed at most once."""
    if ignore_code_hash:
        runs = [_remove_code_hashes(run) for run in runs]
        notes.append("Runs are pooled whatever their source code (--ignore_code_hash).")
    groups = [_Group(_drop_duplicates(group.runs, notes)) for group in _make_groups(runs, notes)]
    short_names = labels.shorten_paths({run.agent_path for run in runs})
    notes += labels.describe_similar_names(short_names.values())
    notes += _describe_table_conditions(groups, short_names)
    families = [
        short_names[group.runs[0].agent_path]
        + (":" + ",".join(group.runs[0].presets) if group.runs[0].presets else "")
        for group in groups
    ]
    if shared := _find_shared_overrides(groups):
        changes = format_list(format_setting(name, value) for name, value in shared.items())
        notes.append(f"Changed from the defaults, and equal in every run: {changes}.")
    variants = []
    for group, family in zip(groups, families, strict=True):
        siblings = [other for other, name in zip(groups, families, strict=True) if name == family]
        swept = {name: group.settings.get(name) for name in _find_swept_settings(siblings)}
        overrides = {name: value for name, value in group.overrides.items() if name not in shared}
        shown = (overrides | swept).items()
        qualifiers = [format_setting(name, value) for name, value in shown if value is not None]
        qualifiers += ["untrained"] * bool(group.runs[0].is_untrained)
        label = Label(family, tuple(qualifiers))
        variants.append(Variant(label, family, group.runs, overrides, swept))
    details = [{labels.SOURCE: g.runs[0].input_format, **g.settings} for g in groups]
    unique_labels = labels.disambiguate_labels([variant.label for variant in variants], details)
    if any(q.startswith(f"{CODE_HASHES}=") for label in unique_labels for q in label.qualifiers):
        notes.append("Runs with different source code are not pooled; see --ignore_code_hash.")
    pairs = zip(variants, unique_labels, strict=True)
    variants = [
        dataclasses.replace(variant, label=label, default_qualifiers=label.qualifiers)
        for variant, label in pairs
    ]
    return sorted(variants, key=lambda variant: labels.make_sort_key(variant.label))


def _remove_code_hashes(run: RunResults) -> RunResults:
    settings = {name: value for name, value in run.settings.items() if name != CODE_HASHES}
    return dataclasses.replace(run, settings=settings)


def _make_groups(runs: Sequence[RunResults], notes: list[str]) -> list[_Group]:
    groups_by_key: dict[str, _Group] = {}
    for run in runs:
        key = [run.input_format, run.agent_path, bool(run.is_untrained), run.settings]
        groups_by_key.setdefault(json.dumps(key, sort_keys=True), _Group([])).runs.append(run)
    if len(groups_by_key) > MAX_VARIANT_COUNT:
        raise UserError(
            f"The inputs have {len(groups_by_key)} agents or variants; the limit is "
            f"{MAX_VARIANT_COUNT}."
        )
    groups: list[_Group] = []
    for group in sorted(groups_by_key.values(), key=lambda group: -len(group.settings)):
        matches = [newer for newer in groups if _is_earlier_release(group, newer)]
        if len(matches) == 1:
            matches[0].runs += group.runs
            added = (
                format_setting(*item)
                for item in matches[0].settings.items()
                if item[0] not in group.settings
            )
            notes.append(
                f"{group.runs[0].origin} is pooled with {matches[0].runs[0].origin}, but predates "
                f"these defaults: {format_list(added)}."
            )
        else:
            groups.append(group)
    return groups


def _is_earlier_release(group: _Group, newer: _Group) -> bool:
    """Whether `newer` differs only by settings that `group` lacks and that have their defaults."""
    run, newer_run = group.runs[0], newer.runs[0]
    return (
        run.input_format == newer_run.input_format == records.RUN_DIRECTORY_FORMAT
        and (run.agent_path, run.presets) == (newer_run.agent_path, newer_run.presets)
        and run.is_untrained == newer_run.is_untrained
        and group.settings.items() <= newer.settings.items()
        and newer.overrides.keys() <= group.settings.keys()
    )


def _drop_duplicates(runs: Sequence[RunResults], notes: list[str]) -> list[RunResults]:
    """Of two copies of a run, keeps the more complete. Repeated table rows are rejected later."""
    if runs[0].input_format == records.SCORE_TABLE_FORMAT:
        return list(runs)
    kept: dict[tuple[str, str], RunResults] = {}
    for run in sorted(runs, key=lambda run: (not run.is_finished, -len(run.evaluations))):
        if (original := kept.setdefault((run.game, run.seed), run)) is not run:
            notes.append(
                f"Left out: {run.origin} has the agent, settings, game and seed of "
                f"{original.origin}."
            )
    return sorted(kept.values(), key=lambda run: -len(run.settings))


def _find_shared_overrides(groups: Sequence[_Group]) -> dict[str, Any]:
    """Returns the overrides that have the same value in every agent that has that setting."""
    groups = [g for g in groups if g.runs[0].input_format == records.RUN_DIRECTORY_FORMAT]
    agents_by_setting = {(n, g.runs[0].agent_path) for g in groups for n in g.settings}
    return {
        name: value
        for group in groups
        for name, value in group.overrides.items()
        if all(
            other.settings.get(name) == value
            for other in groups
            if (name, other.runs[0].agent_path) in agents_by_setting
        )
    }


def _find_swept_settings(family: Sequence[_Group]) -> list[str]:
    """Returns each setting in which every variant differs from some otherwise equal variant.

    This holds for the axes of a grid, and not for the changes in a set of ablations.
    """
    is_table = all(group.runs[0].input_format != records.RUN_DIRECTORY_FORMAT for group in family)
    names = dict.fromkeys(n for g in family for n in (g.settings if is_table else g.overrides))

    def has_neighbor(group: _Group, name: str) -> bool:
        return any(
            [n for n in names if group.settings.get(n) != other.settings.get(n)] == [name]
            for other in family
        )

    return [name for name in names if all(has_neighbor(group, name) for group in family)]


def _describe_table_conditions(
    groups: Sequence[_Group], short_names: Mapping[tuple[str, ...], str]
) -> Iterable[str]:
    groups = [g for g in groups if g.runs[0].input_format != records.RUN_DIRECTORY_FORMAT]
    for name in dict.fromkeys(name for group in groups for name in group.settings):
        agents = collections.defaultdict(set)
        for group in groups:
            agents[group.settings.get(name, "not given")].add(short_names[group.runs[0].agent_path])
        if len(agents) == 1:
            yield f"Every score from a table has {format_setting(name, *agents)}."
        else:
            values = "; ".join(f"{v} for {format_list(sorted(a))}" for v, a in agents.items())
            yield f"The tables' conditions differ in {name}: {values}."


def find_parent(variant: Variant, variants: Iterable[Variant]) -> Variant | None:
    """Returns the nearest variant that this one changes: `rainbow` for `rainbow (no dueling)`."""
    ancestors = [
        other
        for other in variants
        if other.family == variant.family and other.overrides.items() < variant.overrides.items()
    ]
    return max(ancestors, key=lambda other: len(other.overrides), default=None)


def rename_variants(variants: Sequence[Variant], new_names: Mapping[str, str]) -> list[Variant]:
    """Applies --label. Variants from tables merge under one name if their conditions are equal."""
    renamed: dict[str, Variant] = {}
    for variant in variants:
        old_name = str(variant.label)
        if old_name in new_names:
            variant = dataclasses.replace(variant, label=Label(new_names[old_name]))
        if other := renamed.get(str(variant.label)):
            run, other_run = variant.runs[0], other.runs[0]
            is_table = run.input_format == other_run.input_format != records.RUN_DIRECTORY_FORMAT
            if not is_table or run.settings != other_run.settings:
                raise UserError(
                    f"--label would pool {run.origin} and {other_run.origin} as {variant.label}, "
                    "but their agents or settings differ."
                )
            variant = dataclasses.replace(other, runs=other.runs + variant.runs)
        renamed[str(variant.label)] = variant
    return list(renamed.values())
