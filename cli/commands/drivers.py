"""`ehr-rat drivers`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.exporting import export
from ehr_rationale.cli.options import reading, scoring, study

TOP_IN_TERMINAL = 20


@click.command()
@options.run
@click.option(
    "--by", type=click.Choice(["code", "category", "ccs"]), default="code", show_default=True, help="Roll up."
)
@click.option("--top", type=click.IntRange(1), help=f"[default: {TOP_IN_TERMINAL} in the terminal, otherwise all]")
@options.min_count
@click.option("--out", type=options.PATH, help="Also write a .csv or .parquet file.")
@options.as_json
@reading.claims
@study.enrolment
@study.index_date
@study.data_end
@scoring.unfamiliar
@options.split
def drivers(run: Path | None, cohort: tuple[Path], out: Path | None, as_json: bool, **arguments: Any) -> None:
    """Show the facts that drive risk, and which are confirmed, on the run's patients or on --cohort."""
    from ehr_rationale.cli.console import notice, show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.exports import check_output
    from ehr_rationale.reports import driver_tables, evaluation_tables
    from ehr_rationale.runs.run import Run

    if out:
        check_output(out, [*cohort, *arguments["patients"], *arguments["enrolment"]], options=arguments)
    opened, min_count = Run.open(run), arguments["min_count"]
    found = ehr_rationale.drivers(opened.path, cohort=cohort or None, **arguments)
    export(found, out)
    if as_json:
        show_json(found.to_dicts())
        return
    if found.is_empty():
        notice(f"No code is in the rationales of {min_count} or more patients.")
    show_table(driver_tables.drivers(found.head(arguments["top"] or TOP_IN_TERMINAL).to_dicts(), min_count))
    if not arguments["top"] and len(found) > TOP_IN_TERMINAL:
        notice(f"These are {TOP_IN_TERMINAL} of {len(found):,} drivers. Give --top or --out for more.")
    names = opened.tokenizer.vocabulary.table
    dropped = [names.row(fact.token, named=True) | {"effects": fact.effects} for fact in opened.card.dropped]
    show_table(evaluation_tables.dropped({"dropped": dropped}))
