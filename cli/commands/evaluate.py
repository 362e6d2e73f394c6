"""`ehr-rat evaluate`."""

from pathlib import Path
from typing import Any

import click

import ehr_rationale
from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, scoring, study


def show_evaluation(figures: dict[str, Any], briefly: bool = False) -> None:
    from ehr_rationale.cli.console import notice
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reports import evaluation_tables as tables

    if not figures["examples"]:
        notice(f"There is no {figures.get('split', 'test')} split, so there are no figures for it.")
    elif "macro_f1" in figures:
        show_table(tables.text_evaluation(figures))
    else:
        main = (tables.dropped, tables.rationales, tables.discrimination)
        for table in [table(figures) for table in main] if briefly else tables.evaluation(figures):
            show_table(table)


@click.command()
@options.run
@options.thresholds
@options.min_count
@options.as_json
@reading.claims
@study.enrolment
@study.index_date
@study.data_end
@scoring.unfamiliar
@options.text
@options.split
def evaluate(cohort: tuple[Path], as_json: bool, **arguments: Any) -> None:
    """Show the run's test figures or, with --cohort, validate it on another cohort."""
    from ehr_rationale.cli.console import show_json

    (show_json if as_json else show_evaluation)(ehr_rationale.evaluate(cohort=cohort or None, **arguments))
