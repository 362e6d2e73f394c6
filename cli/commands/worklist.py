"""`ehr-rat worklist`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, scoring, study


@click.command()
@options.run
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many patients.")
@click.option("--since", type=options.PATH, help="An earlier `predict` file. List only those newly at high risk.")
@click.option("--threshold", type=float, help="The lowest risk to list. [default with --since: the highest tenth's]")
@click.option("--from-date", metavar=options.DATE, help="The first index date to list. [default: any still at risk]")
@click.option("--out", type=options.PATH, help="Also write a .html, .xlsx, .csv or .parquet file.")
@options.as_json
@options.split
@study.enrolment
@study.index_date
@study.only_listed
@scoring.unfamiliar
@reading.claims
def worklist(cohort: tuple[Path], as_json: bool, **arguments: Any) -> None:
    """List the patients at highest risk, with their top reasons."""
    from ehr_rationale.cli.console import notice, show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports.worklist import table

    found = ehr_rationale.worklist(cohort=cohort or None, **arguments).to_dicts()
    if as_json:
        show_json(found)
    elif not found:
        advice = "" if cohort else " These are the run's own patients: give today's as --cohort."
        notice(("Nobody is newly at high risk." if arguments["since"] else "There is nobody to list.") + advice)
    else:
        show_table(table(found))
