"""`ehr-rat recalibrate`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, scoring, study
from ehr_rationale.errors import InputError


@click.command()
@options.run
@reading.claims
@options.split
@study.enrolment
@study.index_date
@study.data_end
@study.only_listed
@scoring.unfamiliar
@click.option("--prevalence", metavar="RATE", help="The outcome's local rate, if the file is a case-control sample.")
@click.option("--out", type=options.PATH, required=True, help="The new run's folder.")
@options.as_json
def recalibrate(cohort: tuple[Path], as_json: bool, **arguments: Any) -> None:
    """Make a new run whose risks are right for a labelled local sample."""
    if not cohort:
        raise InputError("Give the labelled local patients as --cohort FILE.")
    from ehr_rationale.cli.console import console, notice, plain, show_json
    from ehr_rationale.cli.progress import progress
    from ehr_rationale.reports.service import recalibration_lines
    from ehr_rationale.runs.run import Run

    with progress() as observer:
        run = ehr_rationale.recalibrate(cohort, observer=observer, **arguments)
    card = Run.open(run).card
    done = card.recalibration
    assert done is not None
    if as_json:
        show_json(done.model_dump() | {"enough_cases": done.enough_cases, "run": run})
    else:
        console().print(*map(plain, [*recalibration_lines(done), *card.assumptions]), sep="\n")
    notice(f"Saved the run in {run}.")
