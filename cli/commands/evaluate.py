"""`ehr-rat evaluate`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, scoring, study


def show_evaluation(figures: dict[str, Any]) -> None:
    from ehr_rationale.cli.console import console, notice, plain
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports import evaluation_tables as tables

    if not figures["examples"]:
        notice(f"There is no {figures.get('split', 'test')} split, so there are no figures for it.")
    elif "macro_f1" in figures:
        show_table(tables.text_evaluation(figures))
    else:
        for caution in figures["cautions"]:
            console().print(plain(caution, "bold yellow"), end="\n\n")
        for table in tables.evaluation(figures):
            show_table(table)


@click.command()
@options.run
@options.thresholds
@options.min_count
@click.option("--folds", type=int, metavar="N", help="Cross-validate the run's settings on its whole cohort.")
@click.option("--folds-by", metavar="NAME", help="patient, site, year, or one of the run's --groups.")
@click.option("--rationales", type=options.PATH, help="With --folds: the marks that the run was trained with.")
@options.as_json
@reading.claims
@study.enrolment
@study.index_date
@study.data_end
@scoring.unfamiliar
@options.text
@options.split
def evaluate(cohort: tuple[Path], as_json: bool, **arguments: Any) -> None:
    """Show the run's test figures, validate it on another --cohort, or cross-validate it."""
    from ehr_rationale.cli.console import show_json
    from ehr_rationale.cli.progress import progress

    with progress(show_flow=False) as observer:
        figures = ehr_rationale.evaluate(cohort=cohort or None, observer=observer, **arguments)
    (show_json if as_json else show_evaluation)(figures)
