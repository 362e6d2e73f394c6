"""All window arithmetic: when things were known, and what falls before and after an index time.

A moment is a count of microseconds. Something with only a day is at that day's last moment. An example's `cutoff` is
the first moment that it cannot see: its index time, or the moment after a `prediction_time`, which includes itself.
With cutoff C, the history is [C - lookback, C - gap) and the outcome counts in [C, C + horizon).

`examples` has `patient` and `cutoff`, and is sorted by both. `met` is from `Matcher.moments`.
"""

import datetime as dt
from typing import Literal

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.settings.design import Design

DAY = 86_400_000_000
BEGINNING, END_OF_TIME = -(1 << 60), 1 << 60
MOMENT = pl.Datetime("us")
# Without an index date the whole record is history.
_CUTOFF = pl.col("cutoff").fill_null(END_OF_TIME)


def span(days: float) -> int:
    return round(days * DAY)


def day_of(moment: pl.Expr) -> pl.Expr:
    return (moment // DAY).cast(pl.Int32, strict=False).cast(pl.Date)


def end_of(day: pl.Expr) -> pl.Expr:
    return (day.cast(pl.Int64) + 1) * DAY - 1


def last_day_of(cutoff: int, horizon: float) -> dt.date:
    return dt.date(1970, 1, 1) + dt.timedelta(microseconds=cutoff + span(horizon) - 1)


def _moment(frame: pl.DataFrame, date: str, time: str) -> pl.Expr:
    if time not in frame.columns:
        return end_of(pl.col(date))
    return pl.col(date).cast(pl.Int64) * DAY + (pl.col(time).cast(pl.Int64) // 1000).fill_null(DAY - 1)


def known_at(events: pl.DataFrame) -> pl.Expr:
    return _moment(events, "date", "time")


def happened_at(events: pl.DataFrame) -> pl.Expr:
    """A stay's admission, or the taking of a specimen."""
    if "start_date" not in events.columns:
        return known_at(events)
    return pl.min_horizontal(_moment(events, "start_date", "start_time"), known_at(events))


def died_at() -> pl.Expr:
    """Files that give times of death write midnight where they know only the day."""
    death = pl.col("death").cast(MOMENT).cast(pl.Int64)
    return pl.when(death % DAY == 0).then(death + DAY - 1).otherwise(death)


def index_of(rows: pl.Schema) -> pl.Expr:
    """A prediction time is the index time, whatever date stands beside it."""
    if "prediction_time" not in rows:
        return pl.col("index_date")
    times = [pl.col(name).cast(MOMENT) for name in ("prediction_time", "index_date") if name in rows]
    return pl.coalesce(times).alias("index_date")


def cutoff(examples: pl.DataFrame) -> pl.Expr:
    index = pl.col("index_date").cast(MOMENT).cast(pl.Int64)
    return index + pl.col("prediction_time").is_not_null() if "prediction_time" in examples.columns else index


def _of_own_example(value: pl.Expr, events: pl.DataFrame, examples: pl.DataFrame) -> pl.Series:
    return examples.select(value).to_series().gather(examples["example"].search_sorted(events["example"]))


def time_before(events: pl.DataFrame, examples: pl.DataFrame) -> pl.Series:
    """The exact days from each event to its example's index time."""
    moments = _of_own_example(cutoff(examples), events, examples) - events.select(known_at(events)).to_series()
    # To the second, so that a day's last moment is its end.
    return (moments // 1_000_000 / 86_400).alias("before")


def days_before(events: pl.DataFrame, examples: pl.DataFrame) -> pl.Series:
    """The days of the calendar from each event to its example's index date, or to the day after a prediction time."""
    day = pl.col("index_date").dt.date().cast(pl.Int32)
    if "prediction_time" in examples.columns:
        day += pl.col("prediction_time").is_not_null()
    return (_of_own_example(day, events, examples) - events["date"].cast(pl.Int32)).alias("days")


def history_edges(examples: pl.DataFrame, design: Design) -> tuple[Array, Array, Array]:
    """Where each example's look-back opens, where its gap begins, and its cutoff."""
    cutoffs = examples.select(_CUTOFF).to_series().to_numpy()
    opens = cutoffs - span(design.lookback) if design.lookback else np.full(len(cutoffs), BEGINNING)
    return opens, cutoffs - span(design.gap), cutoffs


def with_index_dates(examples: pl.DataFrame, met: pl.DataFrame, design: Design) -> pl.DataFrame:
    """What met the definition is history: the index is the next day, or with windows in hours that very moment."""
    known = pl.col("known")
    if design.has_hours:
        is_exact = known % DAY < DAY - 1
        index = {"index_date": (known + ~is_exact).cast(MOMENT)}
        index["prediction_time"] = pl.when(is_exact).then(known.cast(MOMENT))
    else:
        index = {"index_date": day_of(known + DAY)}
    if not design.index_every:
        met = met.group_by("patient").agg(known.min())
    dates = met.select("patient", **index).group_by("patient", "index_date").max()
    return examples.drop("index_date").join(dates, on="patient", how="left").sort("patient", "index_date")


def _nearest(
    examples: pl.DataFrame, found: pl.DataFrame, offset: int, strategy: Literal["backward", "forward"]
) -> pl.Series:
    """For each example, the `value` of the row of `found` whose `at` is nearest to the cutoff plus `offset`."""
    wanted, found = examples.select("patient", at=_CUTOFF + offset), found.sort("patient", "at")
    return wanted.join_asof(found, on="at", by="patient", strategy=strategy, check_sortedness=False)["value"]


def _highest_before(examples: pl.DataFrame, met: pl.DataFrame, value: str, at: str, margin: int = 0) -> pl.Series:
    """For each example, the highest `value` among the rows whose `at` is over `margin` before the cutoff."""
    found = met.group_by("patient", at=pl.col(at).fill_null(BEGINNING)).agg(
        value=pl.col(value).fill_null(BEGINNING).max()
    )
    found = found.sort("patient", "at").with_columns(pl.col("value").cum_max().over("patient"))
    return _nearest(examples, found, -1 - margin, "backward")


def _is_within(examples: pl.DataFrame, last: pl.Series, days: float | None) -> pl.Series:
    return last.is_not_null() if days is None else (last >= examples["cutoff"] - span(days)).fill_null(False)


def first_outcome(examples: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Series:
    return _nearest(examples, outcomes.select("patient", at="happened", value="happened"), 0, "forward")


def met_before_index(examples: pl.DataFrame, met: pl.DataFrame, within: float | None) -> pl.Series:
    return _is_within(examples, _highest_before(examples, met, "known", "known"), within)


def is_prevalent(examples: pl.DataFrame, outcomes: pl.DataFrame, design: Design) -> pl.Series:
    if design.outcome_recurs:  # what was known last thing before the index is the index event itself
        last = _highest_before(examples, outcomes, "happened", "known", margin=1 if design.has_hours else DAY)
    else:
        last = _highest_before(examples, outcomes, "happened", "happened")
    return _is_within(examples, last, design.washout_days)


def is_under_way(examples: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Series:
    """The outcome began before the index and is not yet known, as in a stay after a transfer. That is no control."""
    return (_highest_before(examples, outcomes, "known", "happened") >= examples["cutoff"]).fill_null(False)


def merged_spans(spans: pl.DataFrame, allowed_gap: int) -> pl.DataFrame:
    """Spans of enrolment, joined wherever they overlap or break for at most `allowed_gap` days."""
    spans = spans.sort("patient", "start")
    missed = (pl.col("start") - pl.col("end").cum_max().shift().over("patient")).dt.total_days() - 1
    runs = spans.with_columns(run=(missed > allowed_gap).fill_null(True).cum_sum())
    return runs.group_by("patient", "run").agg(pl.col("start").min(), pl.col("end").max()).drop("run")


def covered_to(examples: pl.DataFrame, spans: pl.DataFrame | None, design: Design, from_index: bool) -> pl.Series:
    """The last moment of the merged span that holds each example's look-back, or null if none does.

    With `from_index` it must also hold the index time itself.
    """
    if spans is None:
        return pl.repeat(END_OF_TIME, len(examples), dtype=pl.Int64, eager=True)
    wanted = examples.lazy().select("patient", "cutoff").with_row_index("row")
    until = pl.col("cutoff") - (0 if from_index else 1)
    since = pl.col("cutoff") - span(design.lookback) if design.lookback else until
    covering = wanted.join(spans.lazy(), on="patient")
    covering = covering.filter(pl.col("start") <= day_of(since), pl.col("end") >= day_of(until))
    found = wanted.join(covering, on="row", how="left", maintain_order="left")
    return found.select(end_of(pl.col("end"))).collect().to_series()


def days_followed(last: pl.Series, cutoffs: pl.Series, was_seen_through: pl.Series, is_exact: bool) -> pl.Series:
    """From the cutoff to the `last` moment: the whole days before its day, or with `is_exact` the time itself."""
    if not is_exact:
        return ((last - cutoffs) // DAY).cast(pl.Int32)
    # NumPy divides exactly, so that five hours here equal a horizon of five hours.
    return pl.Series((last + was_seen_through - cutoffs).to_numpy() / DAY, nan_to_null=True)
