"""`ehr-rat train`."""

from typing import TYPE_CHECKING, Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.commands.evaluate import show_evaluation
from ehr_rationale.cli.commands.prepare import where_lost
from ehr_rationale.cli.options import model, reading, study
from ehr_rationale.cli.options.headings import UnderHeadings

if TYPE_CHECKING:
    from ehr_rationale.runs.run import Run


def _summarise(run: "Run") -> None:
    """What a newcomer needs. `evaluate` has the rest."""
    from ehr_rationale.cli.console import console, plain
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.model.cautions import cautions
    from ehr_rationale.reports import evaluation_tables, model_notes
    from ehr_rationale.reports.verdicts import audit_verdict

    figures = ehr_rationale.evaluate(run)
    if run.card.kind == "text":
        show_evaluation(figures)
        return
    for caution in cautions(run.card):
        console().print(plain(caution, "bold yellow"), end="\n\n")
    if figures["examples"]:
        show_table(evaluation_tables.discrimination(figures))
    else:
        show_evaluation(figures)
    for table in (model_notes.courses(run), evaluation_tables.dropped(figures)):
        show_table(table)
    notes = [*model_notes.pages(run, figures), *model_notes.encoder(run), *model_notes.review(run)]
    for sentence in filter(
        None, [*notes, audit_verdict(figures), *model_notes.study_size(figures), *run.card.assumptions]
    ):
        console().print(plain(sentence))


@click.command(cls=UnderHeadings)
@reading.claims
@options.text
@study.design
@model.method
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
        opened = Run.open(run)
        _summarise(opened)
        notice(f"Saved the run in {run}." + where_lost(opened.summary.get("flow", []), run / LOST_ROWS))
