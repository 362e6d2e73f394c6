"""A layout's visits, as the header of what was recorded in them.

A frame of visits has ROW, `patient_id`, `visit` (its id), `setting`, and its `first` and `last` moments.
"""

from collections.abc import Sequence

import polars as pl

from ehr_rationale.reading.layouts.spec_table import SpecTable

_VISIT = {"setting": pl.String(), "first": pl.Datetime("us"), "last": pl.Datetime("us")}


def with_visits(table: SpecTable, visits: Sequence[pl.LazyFrame], patient: pl.Expr, visit: pl.Expr) -> SpecTable:
    """Adds `__setting`, `__first` and `__last`, which are null where the row's visit is unknown or another person's."""
    if not visits:
        unknown = (pl.lit(None, kind).alias(f"__{name}") for name, kind in _VISIT.items())
        return table.with_frame(table.frame.with_columns(unknown))
    lookup = pl.concat(frame.select("patient_id", "visit", *_VISIT) for frame in visits)
    return table.joined(lookup.select(pl.all().name.prefix("__")), __patient_id=patient, __visit=visit)


def in_visit(is_coded_at_discharge: pl.Expr) -> dict[str, pl.Expr]:
    """The `start_date`, `end_date` and `setting` of rows that have the columns of `with_visits`.

    A test or drug given in a stay keeps its own day and has no setting, or a study would take each day of the stay
    for a discharge and the next for a readmission.
    """
    setting = pl.col("__setting")
    takes_stay = setting.is_in(["inpatient", "emergency"]) & is_coded_at_discharge
    return {
        "start_date": pl.when(takes_stay).then("__first"),
        "end_date": pl.when(takes_stay).then("__last"),
        "setting": pl.when(is_coded_at_discharge | setting.ne_missing("inpatient")).then(setting),
    }
