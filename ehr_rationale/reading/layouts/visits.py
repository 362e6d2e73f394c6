"""A layout's visits: how a stay dates what was recorded in it, and the events that --utilisation asks for.

A frame of visits has ROW, `patient_id`, `visit` (its id), `setting`, and its `first` and `last` days.
"""

from collections.abc import Sequence

import polars as pl

from ehr_rationale.reading.layouts.spec_table import SpecTable
from ehr_rationale.reading.plan.columns import MEASUREMENT, CodeColumn, Columns
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.reading.utilisation import COST, VISIT


def with_visits(table: SpecTable, visits: Sequence[pl.LazyFrame], patient: pl.Expr, visit: pl.Expr) -> SpecTable:
    """Adds `__setting`, `__first` and `__last`, which are null where the row's visit is unknown or another person's."""
    if not visits:
        never = pl.lit(None, pl.Date)
        frame = table.frame.with_columns(__setting=pl.lit(None, pl.String), __first=never, __last=never)
        return table.with_frame(frame)
    lookup = pl.concat(frame.select("patient_id", "visit", "setting", "first", "last") for frame in visits)
    return table.joined(lookup.select(pl.all().name.prefix("__")), __patient_id=patient, __visit=visit)


def dated_in_visit(own: pl.Expr, is_coded_at_discharge: pl.Expr) -> dict[str, pl.Expr]:
    """The `date`, `start_date` and `setting` of rows that have the columns of `with_visits`.

    What is coded at discharge takes the stay's days. A test or drug given in a stay keeps its own day and has no
    setting, or a study would take each day of the stay for a discharge and the next for a readmission.
    """
    setting, last = pl.col("__setting"), pl.col("__last")
    is_stay = setting.eq_missing("inpatient")
    takes_stay = is_stay & is_coded_at_discharge & (own <= last).fill_null(own.is_not_null())
    return {
        "date": pl.when(takes_stay).then(last).otherwise(own),
        "start_date": pl.when(takes_stay).then(pl.min_horizontal("__first", own)),
        "setting": pl.when(is_coded_at_discharge | ~is_stay).then(setting),
    }


def _stated(name: str, events: pl.LazyFrame, note: str) -> Stated:
    roles = {role: role for role in events.collect_schema() if role not in (ROW, "code", "code_system")}
    columns = Columns(roles, [CodeColumn("code", MEASUREMENT, None, "code_system")])
    return Stated(Table(name, events, is_parsed=False, is_large=True), Use.CLAIMS, columns, note)


def visit_events(name: str, visits: pl.LazyFrame) -> Stated:
    """One for each patient, day and setting."""
    is_stay, nights = pl.col("setting") == "inpatient", (pl.col("date") - pl.col("first")).dt.total_days()
    day = pl.when(is_stay).then("last").otherwise(pl.coalesce("last", "first"))
    daily = visits.drop_nulls("setting").group_by("patient_id", "setting", date=day).agg(pl.col(ROW, "first").min())
    events = daily.select(
        ROW,
        "patient_id",
        "date",
        "setting",
        start_date=pl.when(is_stay & (nights >= 0)).then("first"),
        code="setting",
        code_system=pl.lit(VISIT),
        value=pl.when(is_stay & (nights >= 0)).then(nights.cast(pl.Float64)),
        unit=pl.when(is_stay).then(pl.lit("days")),
    )
    return _stated(f"{name} (visits)", events, "a stay is dated by its last day, and its value is its nights")


def cost_events(name: str, costs: pl.LazyFrame) -> Stated:
    """From ROW, `patient_id`, `date` and `paid`. A day's are added up, or two equal ones would pass for a repeat."""
    paid = costs.with_columns(pl.col("paid").cast(pl.Float64, strict=False)).drop_nulls("paid")
    daily = paid.group_by("patient_id", "date").agg(pl.col(ROW).min(), value=pl.col("paid").sum().round(2))
    events = daily.with_columns(code=pl.lit("paid"), code_system=pl.lit(COST), unit=pl.lit(None, pl.String))
    return _stated(f"{name} (costs)", events, "added up for each patient and day")
