"""Visits by setting, days in hospital and cost, as dated events, so that a study's windows apply to them."""

from collections.abc import Sequence

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading.entries import Source
from ehr_rationale.reading.plan.columns import MEASUREMENT, CodeColumn, Columns
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.settings.reading import Reading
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
_DAY = ["patient_id", "index_date", "date"]


def _dated(source: Source, **columns: pl.Expr) -> pl.LazyFrame:
    patient = source.fields.column("patient_id").cast(pl.String)
    return source.claims().select(patient_id=patient, index_date="__index", date="__date", **columns)


def _visits(sources: Sequence[Source]) -> pl.LazyFrame:
    """One for each day and setting, however many claims and lines it took. A stay's value is its nights."""
    claims = pl.concat(
        _dated(source, code=source.fields.details["setting"].cast(pl.String), first=source.fields.day("start_date"))
        for source in sources
    )
    visits = claims.drop_nulls("code").group_by(*_DAY, "code").agg(pl.col("first").min())
    is_stay, nights = pl.col("code") == "inpatient", (pl.col("date") - pl.col("first")).dt.total_days()
    return visits.select(
        *_DAY,
        "code",
        code_system=pl.lit(VISIT),
        value=pl.when(is_stay & (nights >= 0)).then(nights.cast(pl.Float64)),
        unit=pl.when(is_stay).then(pl.lit("days")),
    )


def _amounts(source: Source) -> pl.LazyFrame:
    if not source.has("claim_id"):
        return _dated(source, value=source.fields.number("cost"))
    # A claim's total is repeated on each of its lines.
    return (
        _dated(source, value=source.fields.number("cost"), claim=source.fields.column("claim_id"))
        .unique()
        .drop("claim")
    )


def _costs(sources: Sequence[Source]) -> pl.LazyFrame:
    daily = pl.concat(map(_amounts, sources)).drop_nulls("value").group_by(_DAY).agg(pl.col("value").sum().round(2))
    return daily.with_columns(code=pl.lit("paid"), code_system=pl.lit(COST), unit=pl.lit(None, pl.String))


def sources(claims: Sequence[Source], reading: Reading, scratch: Scratch) -> list[Source]:
    """Nothing where the claims hold such events already, as a prepared cohort and some layouts do."""
    if any(source.states_system(VISIT, COST) for source in claims):
        return []
    dated = [source for source in claims if source.is_dated]
    visited, billed = ([source for source in dated if source.has(role)] for role in ("setting", "cost"))
    frames = ([_visits(visited)] if visited else []) + ([_costs(billed)] if billed else [])
    if not frames:
        log.warning("--utilisation has no effect: no dated file has a setting or a cost. Name one with --column.")
        return []
    is_large = any(source.is_large for source in claims)
    events = scratch.hold(pl.concat(frames, how="diagonal").sort(*_DAY, "code").with_row_index(ROW, 1), is_large)
    roles = ["patient_id", "date", "value", "unit"] + ["index_date"] * any(source.has("index_date") for source in dated)
    columns = Columns({role: role for role in roles}, [CodeColumn("code", MEASUREMENT, None, "code_system")])
    return [Source(Table("the visits and costs", events, is_large=is_large), columns, reading, scratch)]
