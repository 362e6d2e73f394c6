"""`ehr-rat worklist`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.commands.drivers import export
from ehr_rationale.cli.options import reading, study


@click.command()
@options.run
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many patients.")
@click.option("--out", type=options.PATH, help="Also write a .csv or .parquet file.")
@options.as_json
@study.index_date
@reading.claims
def worklist(cohort: tuple[Path], out: Path | None, as_json: bool, **arguments: Any) -> None:
    """List the patients at highest risk, with their top reasons."""
    from ehr_rationale.cli.console import show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports import tables

    found = ehr_rationale.worklist(cohort=cohort or None, **arguments)
    export(found, out, (*cohort, *arguments["patients"]))
    if as_json:
        show_json(found.to_dicts())
    else:
        show_table(tables.worklist(found.to_dicts()))
