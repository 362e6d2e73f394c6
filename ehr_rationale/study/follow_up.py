"""What came after the index date: the outcome, death, or the last day seen. The index date is day 0."""

import datetime as dt

import numpy as np
import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.dates import FIRST_DAY, PLACEHOLDERS
from ehr_rationale.settings.design import Design

LAST_SEEN, OUTCOME, COMPETING_DEATH = 0, 1, 2
# A last few dates are strays if this many silent days precede them, and they are at most this share of the entries.
_STRAY_DAYS, _STRAY_SHARE = 180, 0.001
_LONE_STRAY_DAYS = 5 * 365
_SHIFTED_SHARE = 0.9  # of entries in the future, in data whose dates were shifted there
_MIN_CASES, _INFLATION_POINTS, _INFLATION_RATIO = 10, 0.01, 1.05


def _last_real_date(dates: pl.DataFrame) -> dt.date | None:
    """`dates` has each `date`, in order, and the `len` of entries on it."""
    past = dates.filter(pl.col("date") <= dt.date.today())
    if int(past["len"].sum()) > (1 - _SHIFTED_SHARE) * int(dates["len"].sum()):
        dates = past
    silence = pl.col("date").diff().dt.total_days()
    are_few = pl.col("len").cum_sum(reverse=True) <= _STRAY_SHARE * pl.col("len").sum()
    is_lone = (pl.col("date") == pl.col("date").max()) & (pl.len() > 2)
    starts_strays = ((silence > _STRAY_DAYS) & are_few) | ((silence > _LONE_STRAY_DAYS) & is_lone)
    last: dt.date | None = dates.filter(starts_strays.fill_null(False).cum_sum() == 0).select(pl.max("date")).item()
    return last


def data_end(dated: list[pl.LazyFrame], spans: pl.DataFrame | None) -> dt.date:
    """The last day that the extract speaks for: its last real `date`, or the last stated end of enrolment."""
    dates = pl.concat(frame.group_by("date").len().collect() for frame in dated)
    dates = dates.filter(~pl.col("date").is_in(PLACEHOLDERS)).group_by("date").sum().sort("date")
    ends = [_last_real_date(dates)]
    if spans is not None:
        ends.append(spans.filter(pl.col("end") <= dt.date.today()).select(pl.max("end")).item())
    end = max(filter(None, ends), default=FIRST_DAY)
    if strays := dates.filter(pl.col("date") > end)["len"].sum():
        log.warning(
            "%s entries are dated in the future, or long after all the others. The data are taken to end on %s; "
            "if not, give --data-end.", f"{strays:,}", end,
        )  # fmt: skip
    else:
        log.info("The data are taken to end on %s; if not, give --data-end.", end)
    return end


def _label(days: pl.Expr, event: pl.Expr, horizon: int) -> pl.Expr:
    return ((event == OUTCOME) & (days < horizon)).cast(pl.Int8)


def with_follow_up(examples: pl.DataFrame, design: Design, end: dt.date) -> pl.DataFrame:
    """From `first_outcome`, `death` and `covered_to`: `label`, `days_seen`, `ended_by` and `is_followed`."""
    horizon, outcome, death = design.horizon or 0, pl.col("first_outcome"), pl.col("death")

    def since_index(date: pl.Expr) -> pl.Expr:
        return (date - pl.col("index_date")).dt.total_days().cast(pl.Int32)

    last_day = pl.min_horizontal("covered_to", death, outcome, pl.lit(end))
    days = since_index(last_day)
    ending = pl.when(outcome == last_day).then(OUTCOME).when(death == last_day).then(COMPETING_DEATH)
    ended_by = ending.otherwise(LAST_SEEN).cast(pl.Int8)
    examples = examples.with_columns(days_seen=days, ended_by=ended_by)
    if design.time_to_event:
        label = _label(days, ended_by, horizon)
        return examples.with_columns(followup_days=days, event=ended_by, label=label, is_followed=days >= 0)
    is_case = (since_index(outcome) < horizon).fill_null(False)
    return examples.with_columns(label=is_case.cast(pl.Int8), is_followed=is_case | (days >= horizon - 1))


def with_given_follow_up(examples: pl.DataFrame, design: Design) -> pl.DataFrame:
    """From the columns `followup_days` and `event`: `label` and `is_followed`."""
    days, event = pl.col("followup_days"), pl.col("event")
    if negative := (examples["followup_days"] < 0).sum():
        raise InputError(f"followup_days is negative for {negative:,} patients. It counts from the index date.")
    is_followed = days.is_not_null() & event.is_not_null()
    return examples.with_columns(label=_label(days, event, design.horizon or 0), is_followed=is_followed)


def aalen_johansen(days: pl.Series, events: pl.Series, horizon: int) -> float:
    """The risk of the outcome in the first `horizon` days, with death competing."""
    day, event = days.clip(upper_bound=horizon).to_numpy(), events.to_numpy()
    left, cases, deaths = (
        np.bincount(day, weights, horizon + 1) for weights in (None, event == OUTCOME, event == COMPETING_DEATH)
    )
    at_risk = np.maximum(left[::-1].cumsum()[::-1], 1)
    event_free = np.r_[1, np.cumprod(1 - (cases + deaths) / at_risk)]
    return float((event_free[:horizon] * cases[:horizon] / at_risk[:horizon]).sum())


def warn_of_inflation(eligible: pl.DataFrame, horizon: int) -> None:
    """Cases who leave early are kept while controls who leave early are not, so the rate that is learned is high."""
    kept, seen = eligible.filter("is_followed")["label"], eligible.filter(pl.col("days_seen") >= 0)
    if kept.sum() < _MIN_CASES or len(kept) == len(eligible):
        return
    learned, true = int(kept.sum()) / len(kept), aalen_johansen(seen["days_seen"], seen["ended_by"], horizon)
    if learned > true + _INFLATION_POINTS or learned > true * _INFLATION_RATIO:
        log.warning(
            "Leaving out the %s patients who were not followed to the horizon inflates the outcome's rate from "
            "%.1f%% (Aalen-Johansen) to %.1f%%, and every risk with it. --time-to-event counts them for the time "
            "they were seen.", f"{len(eligible) - len(kept):,}", 100 * true, 100 * learned,
        )  # fmt: skip


def warn_of_short_follow_up(examples: pl.DataFrame, horizon: int) -> None:
    if not (examples["followup_days"] >= horizon - 1).any():
        log.warning(
            "Nobody is followed for more than %s days, so the risk by day %s cannot be learned. Shorten --horizon.",
            examples["followup_days"].max(), horizon,
        )  # fmt: skip
