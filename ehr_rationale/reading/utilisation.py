"""Visits by setting, days in hospital and cost, as dated events, so that a study's windows apply to them."""

from collections.abc import Sequence

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading.cells.dates import LAST_DAY
from ehr_rationale.reading.entries import Source
from ehr_rationale.reading.plan.columns import MEASUREMENT, CodeColumn, Columns
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.vocab.terminology import TERMS

VISIT, COST = "VISIT", "COST"
DESCRIPTIONS = pl.DataFrame(
    [
        (VISIT, "inpatient", "Hospital stay", None, None),
        (VISIT, "outpatient", "Outpatient visit", None, None),
        (VISIT, "emergency", "Emergency department visit", None, None),
        (COST, "paid", "Amount paid for care", None, None),
    ],
    schema=TERMS,
    orient="row",
)
_OWNER = pl.selectors.by_name("patient_id", "index_date", require_all=False)


def _stated(name: str, events: pl.LazyFrame, note: str) -> Stated:
    roles = {role: role for role in events.collect_schema() if role not in (ROW, "code", "code_system")}
    columns = Columns(roles, [CodeColumn("code", MEASUREMENT, None, "code_system")])
    return Stated(Table(name, events, is_parsed=False, is_large=True), Use.CLAIMS, columns, note)


def visit_events(name: str, visits: pl.LazyFrame) -> Stated:
    """From ROW, `patient_id`, `setting`, `first` and `last`: one for each patient, day and setting."""
    first, last, date = pl.col("first"), pl.col("last"), pl.col("date")
    is_stay = pl.col("setting") == "inpatient"
    visits = visits.drop_nulls("setting").with_columns(first.dt.date(), last.dt.date())
    day = pl.coalesce(last, pl.when(is_stay & first.is_not_null()).then(LAST_DAY), first)
    daily = visits.group_by(_OWNER, "setting", date=day).agg(pl.col(ROW, "first").min())
    has_days = is_stay & (date >= first)
    events = daily.select(
        ROW,
        _OWNER,
        "date",
        "setting",
        start_date=pl.when(has_days).then(first),
        code="setting",
        code_system=pl.lit(VISIT),
        value=pl.when(has_days & (date < LAST_DAY)).then((date - first).dt.total_days().cast(pl.Float64)),
        unit=pl.when(is_stay).then(pl.lit("days")),
    )
    return _stated(f"{name} (visits)", events, "a stay is dated by its last day, and its value is its nights")


def cost_events(name: str, costs: pl.LazyFrame) -> Stated:
    """From ROW, `patient_id`, `date` and `paid`. A day's are added up, or two equal ones would pass for a repeat."""
    paid = costs.with_columns(pl.col("date").dt.date(), pl.col("paid").cast(pl.Float64, strict=False))
    daily = paid.drop_nulls("paid").group_by(_OWNER, "date").agg(pl.col(ROW).min(), value=pl.sum("paid").round(2))
    events = daily.with_columns(code=pl.lit("paid"), code_system=pl.lit(COST), unit=pl.lit(None, pl.String))
    return _stated(f"{name} (costs)", events, "added up for each patient and day")


def _claims(source: Source, with_index: bool, **columns: pl.Expr) -> pl.LazyFrame:
    index = {"index_date": pl.col("__index_date")} if with_index else {}
    return source.claims().select(
        ROW, patient_id=source.fields.column("patient_id").cast(pl.String), **index, **columns
    )


def _visits(source: Source, with_index: bool) -> pl.LazyFrame:
    first = pl.col("__start_date") if source.has("start_date") else pl.lit(None, pl.Date)
    return _claims(source, with_index, setting=pl.col("__setting").cast(pl.String), first=first, last=pl.col("__date"))


def _costs(source: Source, with_index: bool) -> pl.LazyFrame:
    paid = {"date": pl.col("__date"), "paid": source.fields.number("cost")}
    if not source.has("claim_id"):
        return _claims(source, with_index, **paid)
    # A claim's total is repeated on each of its lines.
    lines = _claims(source, with_index, **paid, claim=source.fields.column("claim_id"))
    return lines.group_by(pl.exclude(ROW)).agg(pl.min(ROW)).drop("claim")


def tables(sources: Sequence[Source]) -> list[Stated]:
    """Nothing where the claims hold such events already, as a prepared cohort and some layouts do."""
    if any(source.columns.codes and source.states_system(VISIT, COST) for source in sources):
        return []
    dated = [source for source in sources if source.has("date")]
    with_index, found = any(source.has("index_date") for source in dated), []
    for role, rows, events in (("setting", _visits, visit_events), ("cost", _costs, cost_events)):
        if frames := [rows(source, with_index) for source in dated if source.has(role)]:
            found.append(events("the claims", pl.concat(frames, how="diagonal_relaxed")))
    if not found:
        log.warning("--utilisation has no effect: no dated file has a setting or a cost. Name one with --column.")
    return found
