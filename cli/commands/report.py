"""`ehr-rat report`."""

from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options


@click.command()
@options.run
@click.option("--out", type=options.PATH, required=True, help="An .html file.")
@click.option("--include", multiple=True, metavar="ID", help="Add this patient's page. May be repeated.")
@options.thresholds
@options.min_count
def report(**arguments: Any) -> None:
    """Write the validation report, as one offline HTML file."""
    from ehr_rationale.cli.console import notice

    notice(f"Wrote {ehr_rationale.report(**arguments)}.")
