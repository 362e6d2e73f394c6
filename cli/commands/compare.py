"""`ehr-rat compare`."""

from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import model, reading, study
from ehr_rationale.cli.options.headings import UnderHeadings
from ehr_rationale.errors import InputError


@click.command(cls=UnderHeadings)
@click.option("--run", "runs", multiple=True, type=options.PATH, help="A finished run. Give it twice or more.")
@reading.claims
@options.text
@study.design
@click.option(
    "--methods", "--method", multiple=True, metavar="NAMES", help="[default: causal,vib,full, and expred with marks]"
)
@click.option("--seeds", type=int, default=3, show_default=True, help="Runs of each method.")
@model.training
@click.option("--out", type=options.PATH, help="A folder to keep the runs in.")
@options.as_json
def compare(methods: tuple[str], as_json: bool, **arguments: Any) -> None:
    """Compare finished runs on the same test patients, or train methods over several seeds."""
    from ehr_rationale.cli.console import is_main_process, show_json
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.cli.progress import progress
    from ehr_rationale.reports import driver_tables as tables

    if not is_main_process():
        raise InputError("compare runs in one process. Start it without torchrun or accelerate.")
    names = [name.strip() for item in methods for name in item.split(",")]
    with progress(show_flow=False) as observer:
        rows = ehr_rationale.compare(methods=names, observer=observer, **arguments).to_dicts()
    if as_json:
        show_json(rows)
    else:
        show_table(tables.paired_runs(rows) if arguments["runs"] else tables.comparison(rows))
