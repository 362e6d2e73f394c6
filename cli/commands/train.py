"""`ehr-rat train`."""

from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.commands.evaluate import show_evaluation
from ehr_rationale.cli.commands.prepare import where_lost
from ehr_rationale.cli.options import model, reading, study


@click.command()
@reading.claims
@options.text
@study.design
@click.option("--method", type=click.Choice(model.METHODS), help="[default: causal; expred in --preset queries]")
@model.training
@click.option("--out", type=options.PATH, help="The run's folder. [default: a new one under runs/]")
@click.option("--resume", is_flag=True, help="Continue an interrupted run. [default: the newest]")
def train(**arguments: Any) -> None:
    """Train, evaluate and save a run."""
    from ehr_rationale.cli.console import is_main_process, notice
    from ehr_rationale.cli.progress import progress
    from ehr_rationale.run_files import LOST_ROWS
    from ehr_rationale.runs.run import Run

    with progress() as observer:
        run = ehr_rationale.train(**arguments, observer=observer)
    if is_main_process():
        show_evaluation(ehr_rationale.evaluate(run), briefly=True)
        notice(f"Saved the run in {run}." + where_lost(Run.open(run).summary.get("flow", []), run / LOST_ROWS))
