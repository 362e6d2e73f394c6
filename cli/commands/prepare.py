"""`ehr-rat prepare`."""

from pathlib import Path
from typing import Any

import click

from ehr_rationale.cli import options
from ehr_rationale.cli.options import reading, study
from ehr_rationale.cli.options.headings import UnderHeadings


def where_lost(steps: list[dict[str, Any]], listing: Path) -> str:
    return f" Rows left out are listed, with the reason, in {listing}." if any(step["lost"] for step in steps) else ""


@click.command(cls=UnderHeadings)
@reading.claims
@study.design
@click.option("--run", type=options.PATH, help="Write the patients and histories that this run would score.")
@click.option("--out", type=options.PATH, required=True, help="A .parquet or .csv file.")
def prepare(
    cohort: tuple[Path],
    patients: tuple[Path],
    enrolment: tuple[Path],
    config: Path | None,
    run: Path | None,
    out: Path,
    **settings: Any,
) -> None:
    """Write the clean cohort that `train` would use, and account for every row."""
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.api.preparing import prepare_to
    from ehr_rationale.cli.console import notice
    from ehr_rationale.cli.grids import show_table
    from ehr_rationale.reading.sources.files import LOST_ROWS_ENDING, beside
    from ehr_rationale.reports import tables

    steps = prepare_to(out, Claims(cohort, patients, enrolment), config, run, settings)
    show_table(tables.flow(steps))
    notice(f"Wrote {out}." + where_lost(steps, beside(out, LOST_ROWS_ENDING)))
