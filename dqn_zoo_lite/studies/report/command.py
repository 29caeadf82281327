"""Usage: dqn-zoo-lite report [PATH...] --output_dir=O [--published=SOURCE,...]

Turns results into a paper's tables and figures. A PATH is a run directory, a directory to search,
a file of learning curves, or a table of scores in CSV, Markdown, JSON or .xlsx, up to 100 MB.
"""

import argparse
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from dqn_zoo_lite.common import flags, output_directory
from dqn_zoo_lite.common.fields import ValidatedDataclass, setting
from dqn_zoo_lite.common.plot_style import apply_paper_style, render_figure
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.reference import protocols
from dqn_zoo_lite.studies.reference.published_scores import list_sources
from dqn_zoo_lite.studies.report.analysis import entries, labels
from dqn_zoo_lite.studies.report.analysis.comparisons import Comparison, compare_entries
from dqn_zoo_lite.studies.report.analysis.variants import group_runs, rename_variants
from dqn_zoo_lite.studies.report.figures import (
    aggregates,
    bar_charts,
    learning_curves,
    panels,
    sensitivity,
)
from dqn_zoo_lite.studies.report.readers import column_roles, names
from dqn_zoo_lite.studies.report.readers.discovery import read_inputs
from dqn_zoo_lite.studies.report.records import ReportInputs, Variant
from dqn_zoo_lite.studies.report.writers import blocks, csv_tables, document, html, latex, text


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportOptions(ValidatedDataclass):
    output_dir: str = setting("", "Directory for the report. An earlier report in it is replaced.")
    protocol: str | None = setting(
        None,
        "Evaluation protocol of the scores in tables, which selects their baselines; "
        f"{protocols.DEFAULT_PROTOCOL} by default. Run directories record their protocol.",
        choices=tuple(protocols.DESCRIPTIONS),
    )
    columns: tuple[str, ...] = setting(
        (),
        "Roles of the columns in tables, as in agent:algo,game:env_id,score:mean_reward. The "
        f"roles are {', '.join(column_roles.USER_ROLES)}.",
    )
    published: tuple[str, ...] = setting(
        (), "Papers whose published scores are shown beside yours.", choices=tuple(list_sources())
    )
    label: tuple[str, ...] = setting(
        (), "OLD=NEW renames an agent. Repeat the flag for each agent."
    )
    against: str | None = setting(
        None, "Label of the reference agent for the probability of improvement and per-game bars."
    )
    metric: tuple[str, ...] = setting((), "Columns of results.csv to plot against frames.")
    value_games: tuple[str, ...] = setting(
        (), "Games in the figure of value estimates; by default, at most six are selected."
    )
    ignore_code_hash: bool = setting(False, "Pool runs that differ only in their source code.")


def write_report(
    paths: Sequence[Path],
    output_dir: Path,
    *,
    protocol: str | None = None,
    columns: Sequence[str] = (),
    published: Sequence[str] = (),
    label: Sequence[str] = (),
    against: str | None = None,
    metric: Sequence[str] = (),
    value_games: Sequence[str] = (),
    ignore_code_hash: bool = False,
    notes: Sequence[str] = (),
) -> str:
    """Writes a report in `output_dir`, replacing any earlier one, and returns its summary.

    `notes` are warnings that head the summary, the tables and the page. The other keywords are the
    command's flags, which `ReportOptions` describes.
    """
    options = ReportOptions(
        protocol=protocol,
        published=tuple(published),
        label=tuple(label),
        against=against,
        metric=tuple(metric),
        value_games=tuple(value_games),
        ignore_code_hash=ignore_code_hash,
    )
    paths, output_dir = [Path(path) for path in paths], Path(output_dir)
    _check_paths(paths, output_dir, options)
    inputs = read_inputs(paths, protocol, columns, options.metric)
    if paths and not inputs.runs:
        raise UserError(" ".join(["Found no runs and no scores.", *inputs.notes[:3]]))
    variants, comparisons = _analyze_runs(inputs, options)

    contents: dict[str, bytes] = {}
    images: list[blocks.Block] = []
    with apply_paper_style():
        for name, caption, figure in _draw_figures(variants, comparisons, options, inputs.notes):
            contents |= render_figure(name, figure)
            images.append(blocks.ImageBlock(name, caption, contents[f"{name}.png"]))
    if images:
        images.insert(0, blocks.Heading("Figures"))
    summary = list(document.make_summary_blocks(comparisons, notes, inputs))
    details = list(document.make_detail_blocks(comparisons))
    tables = [block for block in summary + details if isinstance(block, blocks.Table)]
    contents |= {f"{table.name}.tex": latex.render_fragment(table).encode() for table in tables}
    contents |= {
        "summary.csv": csv_tables.encode_summary_csv(comparisons),
        "scores.csv": csv_tables.encode_scores_csv(comparisons),
        "tables.md": text.render_markdown(summary + details).encode(),
        "tables.tex": latex.render_latex(summary + details).encode(),
        "report.html": html.render_html(summary + images + details).encode(),
    }
    output_directory.write_directory("report", output_dir, contents)
    return f"{text.render_terminal_text(summary)}\n\nThe whole report: {output_dir / 'report.html'}"


def _check_paths(paths: Sequence[Path], output_dir: Path, options: ReportOptions) -> None:
    if not paths and not options.published:
        raise UserError("Give a PATH with results, or --published (--help lists the sources).")
    output_directory.check_directory(
        "report", output_dir, ("summary.csv", "scores.csv", "report.html")
    )
    written_names = output_directory.list_written_files("report", output_dir)
    written_paths = {(output_dir / name).resolve() for name in written_names}
    for path in paths:
        if path.resolve() in written_paths:
            raise UserError(f"The report would replace its input {path}; change --output_dir.")


def _analyze_runs(
    inputs: ReportInputs, options: ReportOptions
) -> tuple[list[Variant], list[Comparison]]:
    variants = group_runs(inputs.runs, inputs.notes, options.ignore_code_hash)
    default_entries = entries.pool_scores(variants, notes=[])
    protocols_in_use = {entry.conditions.protocol for entry in default_entries}
    protocols_in_use = protocols_in_use or set(filter(None, [options.protocol]))
    published = entries.load_published_entries(options.published, protocols_in_use, inputs.notes)
    old_names = [str(variant.label) for variant in variants]
    old_names += [str(entry.label) for entry in default_entries + published]
    new_names = labels.parse_renames(options.label, dict.fromkeys(old_names))
    variants = rename_variants(variants, new_names)
    # Pooled again, because renaming can merge variants and changes their entries' labels.
    renamed = entries.rename_entries(
        entries.pool_scores(variants, inputs.notes) + published, new_names
    )
    against = options.against
    if against is not None and all(str(entry.label) != against for entry in renamed):
        against = new_names.get(against, against)
    return variants, compare_entries(renamed, against)


def _draw_figures(
    variants: Sequence[Variant],
    comparisons: Sequence[Comparison],
    options: ReportOptions,
    notes: list[str],
) -> Iterator[panels.CaptionedFigure]:
    # An entry has its variant's style, unless it is the second entry of that variant in a table.
    style_keys = {}
    for comparison in comparisons:
        first_entries = {entry.variant: entry for entry in reversed(comparison.entries)}
        for entry in comparison.entries:
            is_first = entry.variant and first_entries[entry.variant] is entry
            style_keys[entry] = entry.variant if is_first else entry
    styles = panels.assign_styles([*variants, *style_keys.values()])
    entry_styles = {entry: styles[key] for entry, key in style_keys.items()}
    games = {run.game for variant in variants for run in variant.runs}
    value_games = [
        game if game in games else names.parse_game(game) for game in options.value_games
    ]
    for comparison in comparisons:
        yield from aggregates.draw_aggregates(comparison, entry_styles)
        yield from sensitivity.draw_sensitivity_plots(comparison)
    variant_styles = {variant: styles[variant] for variant in variants}
    yield from learning_curves.draw_learning_curves(variant_styles, value_games, options.metric)
    for comparison in comparisons:
        yield from bar_charts.draw_bar_charts(comparison, entry_styles, notes)


def main(arguments: Sequence[str]) -> None:
    # --label is repeatable and its values contain commas, which the list flags do not allow.
    parser = argparse.ArgumentParser("dqn-zoo-lite report", add_help=False, allow_abbrev=False)
    parser.add_argument("--label", "-label", action="append", default=[])
    repeated, arguments = parser.parse_known_args(arguments)
    paths: list[str] = []
    (overrides,) = flags.parse_overrides([ReportOptions], arguments, __doc__, paths.append)
    options = dataclasses.asdict(ReportOptions(label=tuple(repeated.label), **overrides))
    if not options["output_dir"]:
        raise UserError("--output_dir is required.")
    output_dir = Path(options.pop("output_dir")).expanduser()
    print(write_report([Path(path) for path in paths], output_dir, **options))
