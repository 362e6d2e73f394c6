"""Index dates, and what falls before and after them.

With index date I, the history is [I - lookback, I - gap) and the outcome counts in [I, I + horizon).
`examples` has `patient` and `index_date`, sorted by both; `met` has `patient`, `day` and `date`, from `Matcher.days`.
"""

from typing import Literal

import polars as pl

from ehr_rationale.reading.cells.dates import FIRST_DAY, LAST_DAY
from ehr_rationale.settings.design import Design

# Without an index date the whole record is history.
_INDEX_DATE = pl.col("index_date").fill_null(LAST_DAY)


def with_index_dates(examples: pl.DataFrame, met: pl.DataFrame, every: bool) -> pl.DataFrame:
    """The day after the definition is met, so that what met it is history."""
    days = met.select("patient", "day").unique() if every else met.group_by("patient").agg(pl.col("day").min())
    dates = days.select("patient", index_date=pl.col("day") + pl.duration(days=1))
    return examples.drop("index_date").join(dates, on="patient", how="left").sort("patient", "index_date")


def _nearest(
    examples: pl.DataFrame, met: pl.DataFrame, on: str, offset: int, strategy: Literal["backward", "forward"]
) -> pl.Series:
    """For each example, the `day` of the row of `met` nearest to the index date plus `offset`, by the column `on`."""
    wanted = examples.select("patient", at=_INDEX_DATE + pl.duration(days=offset))
    found = met.select("patient", "day", at=on).sort("patient", "at")
    return wanted.join_asof(found, on="at", by="patient", strategy=strategy, check_sortedness=False)["day"]


def first_from_index(examples: pl.DataFrame, met: pl.DataFrame) -> pl.Series:
    return _nearest(examples, met, "day", 0, "forward")


def _is_recent(examples: pl.DataFrame, last: pl.Series, days: int | None) -> pl.Series:
    if days is None:
        return last.is_not_null()
    return ((examples["index_date"] - last).dt.total_days() <= days).fill_null(False)


def met_before_index(examples: pl.DataFrame, met: pl.DataFrame, within: int | None) -> pl.Series:
    met = met.with_columns(pl.col("day").fill_null(FIRST_DAY))
    return _is_recent(examples, _nearest(examples, met, "day", -1, "backward"), within)


def is_prevalent(examples: pl.DataFrame, outcomes: pl.DataFrame, design: Design) -> pl.Series:
    if not design.outcome_recurs:
        return met_before_index(examples, outcomes, design.washout_days)
    # What ended on the eve of the index date is the index event itself.
    latest = outcomes.sort("patient", "date", "day").with_columns(pl.col("day").cum_max().over("patient"))
    latest = latest.group_by("patient", "date").agg(pl.col("day").max())
    return _is_recent(examples, _nearest(examples, latest, "date", -2, "backward"), design.washout_days)


def is_in_stay(examples: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Series:
    """The outcome began before the index date and has not ended, as after a transfer. That is no control."""
    lasting = outcomes.sort("patient", "day", "date").with_columns(pl.col("date").cum_max().over("patient"))
    ends = lasting.group_by("patient", began="day").agg(day=pl.col("date").max())
    return (_nearest(examples, ends, "began", -1, "backward") >= examples["index_date"]).fill_null(False)
