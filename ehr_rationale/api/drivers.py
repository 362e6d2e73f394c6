"""`drivers`: the reasons that the model gives across a cohort."""

from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.drivers import LEVELS, driver_table
from ehr_rationale.evaluation.scored import MIN_COUNT
from ehr_rationale.runs.run import Run


def drivers(
    run: Path | str | None = None, *, by: str = "code", min_count: int = MIN_COUNT, top: int | None = None
) -> pl.DataFrame:
    """The codes that drive risk, strongest first. `by` may also be "category" or "ccs"."""
    if by not in LEVELS:
        raise InputError(f"Drivers can be rolled up by {', '.join(LEVELS)}, not by '{by}'.")
    opened = Run.open(run)
    table = driver_table(opened.scores(), opened.cohort, by, min_count)
    return table if top is None else table.head(top)
