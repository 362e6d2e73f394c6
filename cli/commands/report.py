"""`ehr-rat report`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, scoring, study


@click.command()
@options.run
@click.option("--out", type=options.PATH, required=True, help="An .html file.")
@click.option("--include", multiple=True, metavar="ID", help="Add this patient's page. May be repeated.")
@options.thresholds
@options.min_count
@reading.claims
@study.enrolment
@study.index_date
@study.data_end
@scoring.unfamiliar
@options.split
def report(cohort: tuple[Path], **arguments: Any) -> None:
    """Write the validation report, as one offline HTML file. With --cohort, it is an external validation."""
    from ehr_rationale.cli.console import notice

    notice(f"Wrote {ehr_rationale.report(cohort=cohort or None, **arguments)}.")
