"""The study design as steps on one shard of patients: index dates, labels, and the window of history.

With index date I, the history is [I - lookback, I - gap) and the outcome counts in [I, I + horizon).
`examples` has `example`, `patient`, `index_date` and `death`; `events` has `patient`, `date` and `code_id`.
"""

import datetime as dt

import polars as pl

from ehr_rationale.reading import flow
from ehr_rationale.reading.dates import LAST_DAY
from ehr_rationale.settings.design import Design

DAYS_BEFORE = (pl.col("index_date").cast(pl.Int32) - pl.col("date").cast(pl.Int32)).alias("days_before")


def with_index_from_codes(examples: pl.LazyFrame, events: pl.LazyFrame, code_ids: list[int]) -> pl.LazyFrame:
    """The day after each patient's first qualifying code, so that the code itself is history."""
    first = events.filter(pl.col("code_id").is_in(code_ids)).group_by("patient").agg(index_date=pl.col("date").min())
    first = first.with_columns(pl.col("index_date") + pl.duration(days=1))
    return examples.drop("index_date").join(first, on="patient", how="left", maintain_order="left")


def merged_spans(spans: pl.LazyFrame, allowed_gap: int) -> pl.LazyFrame:
    """Spans of enrolment, joined wherever they overlap or break for at most `allowed_gap` days."""
    spans = spans.with_columns(pl.col("end").fill_null(LAST_DAY)).sort("patient", "start")
    missed = (pl.col("start") - pl.col("end").cum_max().shift().over("patient")).dt.total_days() - 1
    runs = spans.with_columns(run=(missed > allowed_gap).fill_null(True).cum_sum())
    return runs.group_by("patient", "run").agg(pl.col("start").min(), pl.col("end").max()).drop("run")


def _with_coverage(examples: pl.LazyFrame, spans: pl.LazyFrame | None, design: Design, until: pl.Expr) -> pl.LazyFrame:
    """`covered_to`: the end of the span that holds the look-back and `until`, or null if none does."""
    if spans is None:
        return examples.with_columns(covered_to=pl.lit(LAST_DAY))
    since = pl.col("index_date") - pl.duration(days=design.lookback or 0)
    covering = examples.join(merged_spans(spans, design.enrolment_gap), on="patient")
    covering = covering.filter(pl.col("start") <= since, pl.col("end") >= until)
    return examples.join(covering.select("example", covered_to="end"), on="example", how="left", maintain_order="left")


def with_labels(
    examples: pl.LazyFrame, outcomes: pl.LazyFrame, spans: pl.LazyFrame | None, design: Design, data_end: dt.date
) -> pl.LazyFrame:
    """Adds `label`, and the `reason` why an example can be neither a case nor a control."""
    horizon, washout = design.horizon or 0, design.washout
    seen = examples.join(outcomes.select("patient", "date"), on="patient").group_by("example").agg(
        is_case=DAYS_BEFORE.is_between(1 - horizon, 0).any(),
        is_prevalent=((DAYS_BEFORE > 0) if washout is None else DAYS_BEFORE.is_between(1, washout)).any(),
    )  # fmt: skip
    examples = _with_coverage(examples, spans, design, until=pl.col("index_date"))
    examples = examples.join(seen, on="example", how="left", maintain_order="left")
    is_case = pl.col("is_case").fill_null(False)
    followed_to = pl.min_horizontal("covered_to", "death", pl.lit(data_end))
    reason = flow.first_reason(
        (pl.col("index_date").is_null(), flow.NO_INDEX),
        (pl.col("covered_to").is_null(), flow.NOT_ENROLLED),
        (pl.col("is_prevalent"), flow.PREVALENT),
        (~is_case & (followed_to < pl.col("index_date") + pl.duration(days=horizon - 1)), flow.NOT_FOLLOWED),
    )
    return examples.with_columns(label=is_case.cast(pl.Int8), reason=reason).drop(
        "is_case", "is_prevalent", "covered_to"
    )


def with_enrolment_check(examples: pl.LazyFrame, spans: pl.LazyFrame, design: Design) -> pl.LazyFrame:
    """With no outcome to follow, only the history must be complete. Today's extract ends before today."""
    eve = pl.col("index_date") - pl.duration(days=1)
    has_left = pl.col("covered_to").is_null() | (pl.col("death") <= eve)
    reason = pl.coalesce("reason", flow.first_reason((has_left, flow.NOT_ENROLLED)))
    return _with_coverage(examples, spans, design, until=eve).with_columns(reason=reason).drop("covered_to")


def window_reason(design: Design, excluded: list[int]) -> pl.Expr:
    """Why an event is not part of its example's history, or null."""
    tests = [(DAYS_BEFORE <= 0, flow.TOO_LATE)]
    tests += [(design.gap >= DAYS_BEFORE, flow.IN_GAP)] if design.gap else []
    tests += [(design.lookback < DAYS_BEFORE, flow.TOO_EARLY)] if design.lookback else []
    tests += [(pl.col("code_id").is_in(excluded), flow.EXCLUDED)] if excluded else []
    return flow.first_reason(*tests)
