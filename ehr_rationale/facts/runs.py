"""Gathering a shard's events into tokens. Each token's events are one run, so every summary is one pass."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array, stable_order


@dataclass(frozen=True)
class Runs:
    """Consecutive runs of values."""

    starts: Array
    counts: Array

    @classmethod
    def of(cls, keys: Array) -> "Runs":
        """One for each stretch of equal keys, none of which is negative."""
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        return cls(starts, np.diff(starts, append=len(keys)))

    @property
    def ends(self) -> Array:
        """The last place in each."""
        return np.asarray(self.starts + self.counts - 1)

    def reduce(self, how: np.ufunc, values: Array) -> Array:
        return np.asarray(how.reduceat(values, self.starts))

    def mean(self, values: Array) -> Array:
        return np.asarray(self.reduce(np.add, values) / self.counts)


def by_fact(events: pl.DataFrame) -> tuple[Array, Runs]:
    """An order for the events that brings each example's events of one fact together, still from old to new."""
    example, fact = pl.col("example").cast(pl.Int64), pl.col("fact").cast(pl.Int64)
    keys = events.select((example - example.min()) * (fact.max() + 1) + fact).to_series().to_numpy()
    order = stable_order(keys)
    return order, Runs.of(keys[order])


def by_event(events: pl.DataFrame) -> tuple[Array, Runs]:
    order = np.arange(len(events))
    return order, Runs.of(order)
