"""What came after the index time: the outcome, death, or the last moment seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.study import windows

FOLLOW_UP = ("followup_days", "event")
LEFT, OUTCOME, COMPETING_DEATH = 0, 1, 2


@dataclass(frozen=True)
class FollowUp:
    """Whole `days` name the last day seen, and the index date is day 0. Floats are the exact time from the index."""

    days: Array
    events: Array
    is_at_end: Array | None = None  # still in view when the data ended, which says nothing about the patient

    @classmethod
    def of(cls, examples: pl.DataFrame) -> Self:
        days, events = (examples[name].to_numpy() for name in FOLLOW_UP)
        if "index_date" not in examples.columns or examples["index_date"].has_nulls():
            return cls(days, events)
        last = examples.select(windows.cutoff(examples) / windows.DAY).to_series().to_numpy() + days
        return cls(days, events, (events == LEFT) & (last > last[events == LEFT].max(initial=-np.inf) - 0.5))

    def take(self, rows: Array) -> "FollowUp":
        return FollowUp(self.days[rows], self.events[rows], None if self.is_at_end is None else self.is_at_end[rows])

    @property
    def seen_for(self) -> Array:
        return self.days + 1 if self.days.dtype.kind in "iu" else self.days

    def is_case(self, horizon: float) -> Array:
        return np.asarray((self.events == OUTCOME) & (self.days < horizon))

    def is_lost(self, horizon: float) -> Array:
        """Neither a case nor a control."""
        return np.asarray((self.events == LEFT) & (self.seen_for < horizon))

    def reaches(self, horizon: float) -> bool:
        """Whether the risk by the horizon can be known: not if the last patient in view left before it."""
        return not self.is_lost(horizon)[self.days == self.days.max(initial=0)].any()


def with_follow_up(examples: pl.DataFrame, horizon: float) -> pl.DataFrame:
    """From the moments `first_outcome`, `died_at` and `seen_to`: `followup_days`, `event` and `label`."""
    outcome, death = pl.col("first_outcome"), pl.col("died_at")
    # Whoever died of the outcome has it, though the death has a time and its cause only a day.
    is_fatal = windows.day_of(outcome) == windows.day_of(death)
    outcome = pl.when(is_fatal).then(pl.min_horizontal(outcome, death)).otherwise(outcome)
    last = pl.min_horizontal("seen_to", death, outcome)
    event = pl.when(outcome == last).then(OUTCOME).when(death == last).then(COMPETING_DEATH).otherwise(LEFT)
    moments, events = examples.select(last=pl.when(last >= pl.col("cutoff")).then(last), event=event.cast(pl.Int8))
    is_exact = examples["index_date"].dtype != pl.Date or horizon % 1 > 0
    days = windows.days_followed(moments, examples["cutoff"], events == LEFT, is_exact)
    return with_labels(examples.with_columns(followup_days=days, event=events), horizon)


def with_labels(examples: pl.DataFrame, horizon: float) -> pl.DataFrame:
    """Null where there is no follow-up. Someone who was lost has 0, and gets no weight."""
    days, event = pl.col("followup_days"), pl.col("event")
    if negative := (examples["followup_days"] < 0).sum():
        raise InputError(f"followup_days is negative for {negative:,} patients. It counts from the index date.")
    if horizon % 1 and examples["followup_days"].dtype.is_integer():
        raise InputError("followup_days has whole days, which cannot serve a --horizon in hours. Give its fractions.")
    is_case = (event == OUTCOME) & (days < horizon)
    return examples.with_columns(label=pl.when(days.is_not_null(), event.is_not_null()).then(is_case.cast(pl.Int8)))
