"""`ehr-rat worklist`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.exporting import export
from ehr_rationale.cli.options import reading, scoring, study


@click.command()
@options.run
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many patients.")
@click.option("--since", type=options.PATH, help="An earlier `predict` file. List only those newly at high risk.")
@click.option("--threshold", type=float, help="The lowest risk to list. [default with --since: the highest tenth's]")
@click.option("--from-date", metavar=options.DATE, help="Only index dates from this day on, such as recent discharges.")
@click.option("--out", type=options.PATH, help="Also write a .csv or .parquet file.")
@options.as_json
@options.split
@study.enrolment
@study.index_date
@study.only_listed
@scoring.unfamiliar
@reading.claims
def worklist(cohort: tuple[Path], out: Path | None, as_json: bool, **arguments: Any) -> None:
    """List the patients at highest risk, with their top reasons."""
    from ehr_rationale.cli.console import notice, show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.exports import check_output
    from ehr_rationale.reports import service

    if out:
        check_output(out, [*cohort, *arguments["patients"], *arguments["enrolment"]], options=arguments)
    found = ehr_rationale.worklist(cohort=cohort or None, **arguments)
    export(found, out)
    if as_json:
        show_json(found.to_dicts())
    elif found.is_empty():
        notice("Nobody is newly at high risk." if arguments["since"] else "There is nobody to list.")
    else:
        show_table(service.worklist(found.to_dicts()))
