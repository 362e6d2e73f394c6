"""The last day for which an extract is complete, where the user has not said.

Three things make that earlier than its last date: stray dates, enrolment that is stated beyond the claims, and claims
that were not yet paid when the extract was cut. The last shows as a volume that falls towards the end.
"""

import datetime as dt

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.reading.records import FIRST_DAY, LAST_DAY, PLACEHOLDERS

# De-identified data such as MIMIC have each patient's dates moved by their own amount, to beyond this day.
SHIFTED_FROM = dt.date(2100, 1, 1)
_SHIFTED_SHARE = 0.9
_LONGEST_SILENCE = 5 * 365
# A last few dates are strays if so many silent days precede them, and they are at most this share of the entries.
_STRAYS = {180: 0.001, _LONGEST_SILENCE: 0.02}
_LAST_DAYS, _USUAL_DAYS = 14, 168  # whole weeks, so that weekends count alike
_FALLEN, _COMPLETE = 0.6, 0.95  # of the usual volume
_FEWEST_ENTRIES = 50  # expected in the last days, for a fall to be more than chance
_TOLERATED_SHARE = 0.02  # of a horizon's entries may be missing


def volumes(entries: pl.LazyFrame, is_outcome: pl.Expr) -> pl.DataFrame:
    """The number of `entries` and of `outcomes` in each `file` on each `date`."""
    counts = entries.group_by("file", "date").agg(entries=pl.len(), outcomes=is_outcome.sum()).collect()
    return counts.filter(~pl.col("date").is_in([*PLACEHOLDERS, LAST_DAY]))


def by_day(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.drop("file").group_by("date").sum().sort("date")


def is_shifted(days: pl.DataFrame) -> bool:
    shifted = days.filter(pl.col("date") >= SHIFTED_FROM)
    return int(shifted["entries"].sum()) > _SHIFTED_SHARE * int(days["entries"].sum())


def without_strays(days: pl.DataFrame) -> pl.DataFrame:
    silence = pl.col("date").diff().dt.total_days()
    share_left = pl.col("entries").cum_sum(reverse=True) / pl.col("entries").sum()
    is_lone = (pl.col("date") == pl.col("date").max()) & (pl.len() > 2) & (silence > _LONGEST_SILENCE)
    starts_strays = pl.any_horizontal(is_lone, *((silence > gap) & (share_left <= few) for gap, few in _STRAYS.items()))
    return days.filter(starts_strays.fill_null(False).cum_sum() == 0)


def _holds_only_outcomes(days: pl.DataFrame) -> bool:
    """Many extracts have nothing but the outcome after the index date, so their volume says nothing."""
    share = pl.col("outcomes").sum() / pl.col("entries").sum()
    latest = days.filter(pl.col("date") > pl.col("date").max() - pl.duration(days=2 * _LAST_DAYS))
    return bool(latest.select(share).item() > max(0.5, 2 * days.select(share).item()))


def _daily_rates(days: pl.DataFrame, spans: pl.DataFrame | None, end: dt.date) -> Array:
    """Entries on each day up to `end`, in proportion to those enrolled then."""
    first: dt.date = days["date"][0]
    length = (end - first).days + 1

    def counts(dates: pl.Series, weights: Array | None = None) -> Array:
        return np.bincount((dates - first).dt.total_days().clip(0, length).to_numpy(), weights, length + 1)[:length]

    entries = counts(days["date"], days["entries"].to_numpy())
    if spans is None:
        return entries
    enrolled = (counts(spans["start"]) - counts(spans["end"] + dt.timedelta(days=1))).cumsum()
    return np.asarray(entries * max(enrolled[-_LAST_DAYS:].mean(), 1) / np.maximum(enrolled, 1))


def _usual(rates: Array) -> float:
    """The daily volume at the end of `rates`, whatever a few odd weeks have. Months may be dated to one day."""
    if len(rates) < _USUAL_DAYS // 2:
        return 0
    latest = rates[-_USUAL_DAYS:]
    return float(np.median([block.mean() for block in np.array_split(latest, len(latest) // 28)]))


def _unpaid_days(rates: Array, horizon: float) -> int:
    usual = _usual(rates[: -4 * _LAST_DAYS])
    if usual * _LAST_DAYS < _FEWEST_ENTRIES or rates[-_LAST_DAYS:].mean() >= _FALLEN * usual:
        return 0
    first = max(len(rates) - 2 * _USUAL_DAYS, 0)
    # The months before a slow fall are themselves short, so the usual volume is taken again from before the first cut.
    for _ in range(2):
        surplus = (rates[first:] / usual - _COMPLETE).cumsum()
        complete = int(surplus.argmax())
        usual = _usual(rates[: first + complete + 1]) or usual
    is_too_short = surplus[complete] - surplus[complete:] > _TOLERATED_SHARE * horizon
    return int(is_too_short[is_too_short.argmax() :].size) if is_too_short.any() else 0


def last_day(days: pl.DataFrame, spans: pl.DataFrame | None = None) -> dt.date:
    """The last entry's, or the last stated end of enrolment. One that is years later stands for 'still enrolled'."""
    last: dt.date = days["date"][-1] if len(days) else FIRST_DAY
    if spans is None:
        return last
    stated = spans.filter((pl.col("end") - last).dt.total_days() <= _LONGEST_SILENCE).select(pl.max("end")).item()
    return max(last, stated or last)


def complete_until(days: pl.DataFrame, spans: pl.DataFrame | None, end: dt.date, horizon: float) -> dt.date:
    """`end`, unless the volume falls before it."""
    days = days.filter(pl.col("date") <= end)
    if days.is_empty() or _holds_only_outcomes(days):
        return end
    # A silence of years would otherwise pass for the usual volume.
    last = min(end, days["date"][-1] + dt.timedelta(days=4 * _LAST_DAYS))
    unpaid = _unpaid_days(_daily_rates(days, spans, last), horizon)
    return min(last - dt.timedelta(days=unpaid), last_day(days)) if unpaid else end
