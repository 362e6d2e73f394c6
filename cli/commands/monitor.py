"""`ehr-rat monitor`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, study
from ehr_rationale.errors import InputError

DRIFTED = 3  # 1 is an error, and 2 a mistake in the command line


@click.command()
@options.run
@reading.claims
@study.enrolment
@study.index_date
@study.only_listed
@options.as_json
def monitor(cohort: tuple[Path], as_json: bool, **arguments: Any) -> None:
    """Compare new patients with training's, without labels. The status is 3 if they have drifted."""
    if not cohort:
        raise InputError("Give the new patients as --cohort FILE.")
    from ehr_rationale.cli.console import console, plain, show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports.service import courses, drift_lines

    found = ehr_rationale.monitor(cohort, **arguments)
    if as_json:
        show_json(found)
    else:
        verdict, *details = drift_lines(found)
        console().print(plain(verdict, "bold"), *map(plain, details), "", sep="\n")
        show_table(courses(found))
    if found["drifted"]:
        raise click.exceptions.Exit(DRIFTED)
