"""Each example's events, in order and each once.

A shard's entries are sorted once, and a history is a range of them. So the cost follows the events that are kept,
however many index dates share a patient's record.
"""

import datetime as dt
from collections.abc import Iterator

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array, stable_order
from ehr_rationale.errors import InputError
from ehr_rationale.schema import MAX_EVENTS_PER_PATIENT
from ehr_rationale.settings.design import Design
from ehr_rationale.study import flow, windows
from ehr_rationale.study.cohort import CLAIM_DETAILS, EVENTS, READINGS

MAX_CODES = 1 << 22
MAX_EVENTS_OVER_INDEX_DATES = 100_000_000  # in all of one patient's histories
_WORKING = ("place", "key", "is_repeat", "is_excluded", "owner")


def _sorted_once(events: pl.DataFrame, owner: pl.Expr) -> tuple[pl.DataFrame, Array]:
    """Sorted by owner, moment and code, with `is_repeat`; and the distinct moments.

    One `key` sorts much faster than three columns. It has the moment's rank, since the moment itself would not fit.
    """
    known = events.select(windows.known_at(events).fill_null(windows.BEGINNING)).to_series()
    moments = known.unique().sort()
    place = owner.cast(pl.Int64) * len(moments) + moments.search_sorted(known)
    events = events.with_columns(place=place, key=place * (pl.col("code_id").max() + 1) + pl.col("code_id"))
    identity, ties = ["key"], list[pl.Expr]()
    if "value" in events.columns:
        # Readings with no time of day stay in the file's order, so only one that follows its like is a repeat.
        row = pl.col("file").cast(pl.UInt64) * (1 << 32) + pl.col("row")
        timed_value = pl.when(pl.col("time") > dt.time()).then("value")
        ties += [timed_value, pl.when(pl.col("value").is_not_null()).then(row)]
        identity.append("value")
    # Of one moment's repeats of a code, the one from a stay and in the highest position is kept.
    ties += [pl.col(name).to_physical() for name in CLAIM_DETAILS if name in events.columns]
    ordered = events.sort("key", *ties, nulls_last=True) if ties else events[stable_order(events["key"].to_numpy())]
    is_repeat = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in identity)
    return ordered.with_columns(is_repeat=is_repeat), moments.to_numpy()


class _Ranges:
    """Where each example's windows lie among the sorted entries of its `owner`."""

    def __init__(self, entries: pl.DataFrame, examples: pl.DataFrame, design: Design) -> None:
        self._entries, moments = _sorted_once(entries, pl.col("owner"))
        self._examples, self._is_kept = examples, examples["reason"].is_null().to_numpy()
        places = self._entries["place"].to_numpy()
        first_places = examples["owner"].cast(pl.Int64).to_numpy() * len(moments)

        def position(moment: Array | int) -> Array:
            return np.asarray(np.searchsorted(places, first_places + np.searchsorted(moments, moment)))

        self._start, self._end = position(windows.BEGINNING), position(windows.END_OF_TIME)
        self._opens, self._closes, self._index = map(position, windows.history_edges(examples, design))
        self._is_excluded = self._entries["is_excluded"].to_numpy()
        self._is_repeat = self._entries["is_repeat"].to_numpy() & ~self._is_excluded
        self._usable = np.flatnonzero(~self._is_excluded & ~self._is_repeat)
        self._first = np.searchsorted(self._usable, self._opens[self._is_kept])
        self.sizes = np.searchsorted(self._usable, self._closes[self._is_kept]) - self._first

    def events(self, kept: slice, first_example: int) -> pl.DataFrame:
        """The histories of a run of the kept examples, numbered from `first_example`."""
        sizes = self.sizes[kept]
        places = np.repeat(self._first[kept] - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        numbers = np.repeat(np.arange(first_example, first_example + len(sizes), dtype=np.uint32), sizes)
        events: pl.DataFrame = self._entries.drop(*_WORKING)[self._usable[places]]
        return events.with_columns(example=numbers)

    def _within(self, starts: Array, ends: Array) -> Array:
        """For each entry, how many kept examples have it in this range."""
        size = len(self._entries) + 1
        steps = np.bincount(starts[self._is_kept], minlength=size) - np.bincount(ends[self._is_kept], minlength=size)
        return np.asarray(steps.cumsum()[:-1])

    def account(self, ledger: flow.Flow, is_large: bool) -> None:
        """An entry is counted once for each of its index dates, and listed as lost if none of them has it."""
        spans = self._end - self._start
        ledger.counts["events"] += int(spans.sum())
        ledger.counts[flow.PATIENT_LEFT_OUT] += int(spans[~self._is_kept].sum())
        outside = {
            flow.IN_GAP: (self._closes, self._index),
            flow.TOO_EARLY: (self._start, self._opens),
            flow.TOO_LATE: (self._index, self._end),
        }
        uses = self._within(self._opens, self._closes)
        losses = {flow.EXCLUDED: uses * self._is_excluded, flow.REPEAT: uses * self._is_repeat}
        losses |= {reason: self._within(*ends) for reason, ends in outside.items() if (ends[0] < ends[1]).any()}
        ledger.counts.update({reason: int(counts.sum()) for reason, counts in losses.items()})
        lost = np.flatnonzero((uses == 0) | self._is_excluded | self._is_repeat)
        if not len(lost):
            return
        owners = self._examples.group_by("owner").agg(pl.col("reason").first())
        rows = self._entries.select("owner", "file", "row")[lost].join(
            owners, on="owner", how="left", maintain_order="left"
        )
        own = flow.first_reason(*((pl.lit(pl.Series(counts[lost] > 0)), reason) for reason, counts in losses.items()))
        ledger.list_lost(rows.with_columns(reason=pl.coalesce(own, "reason")).lazy().sort("file", "row"), is_large)


class Histories:
    """The histories of one shard's examples. A row with an `index_date` is that example's; any other, its patient's."""

    def __init__(self, examples: pl.DataFrame, entries: pl.DataFrame, design: Design) -> None:
        self.kept = examples.filter(pl.col("reason").is_null())
        self._columns = [name for name in (*EVENTS, *READINGS, *CLAIM_DETAILS) if name in (*entries.columns, "example")]
        keys = examples.select("patient", "index_date", "cutoff", "reason")
        carried = [*self._columns[1:], "file", "row", "is_excluded"]
        self._ranges = []
        if "index_date" in entries.columns:
            numbered = keys.with_row_index("owner")
            own = entries.join(numbered, on=["patient", "index_date"]).select("owner", *carried)
            self._ranges.append(_Ranges(own, numbered, design))
            entries = entries.filter(pl.col("index_date").is_null())
        owner = pl.col("patient") - keys["patient"][0]
        pooled = entries.select(*carried, owner=owner)
        self._ranges.append(_Ranges(pooled, keys.with_columns(owner=owner), design))
        self._sizes = np.sum([ranges.sizes for ranges in self._ranges], axis=0)
        self._refuse_long()

    def _refuse_long(self) -> None:
        sizes = self.kept.select("patient_id").with_columns(events=self._sizes)
        refuse_long_histories(sizes)
        if self._sizes.sum() <= MAX_EVENTS_OVER_INDEX_DATES:
            return
        totals = sizes.group_by("patient_id").agg(pl.sum("events"), pl.len())
        for patient, events, dates in totals.filter(pl.col("events") > MAX_EVENTS_OVER_INDEX_DATES).head(1).rows():
            raise InputError(
                f"Patient {patient} has {events:,} events over {dates:,} index dates, and the limit is "
                f"{MAX_EVENTS_OVER_INDEX_DATES:,}. Give a shorter --lookback, or fewer index dates."
            )

    def account(self, ledger: flow.Flow, is_large: bool) -> None:
        for ranges in self._ranges:
            ranges.account(ledger, is_large)

    def runs(self, most_events: int) -> Iterator[slice]:
        """The kept examples, cut into runs of like size."""
        total = int(self._sizes.sum())
        count = -(-total // most_events)
        cuts = np.searchsorted(self._sizes.cumsum(), np.arange(1, count) * total / max(count, 1))
        bounds = np.unique(np.r_[0, cuts, len(self._sizes)]).astype(int).tolist()
        return map(slice, bounds[:-1], bounds[1:])

    def events(self, run: slice, first_example: int, covariates: pl.DataFrame, ledger: flow.Flow) -> pl.DataFrame:
        pieces = [ranges.events(run, first_example) for ranges in self._ranges]
        pieces.append(covariates.select(name for name in self._columns if name in covariates.columns))
        events = pl.concat(pieces, how="diagonal")
        if sum(len(piece) > 0 for piece in pieces) > 1 or len(covariates):
            events, _ = _sorted_once(events, pl.col("example") - first_example)
            ledger.lose(events.lazy().filter("is_repeat").with_columns(reason=pl.lit(flow.REPEAT)), large=False)
            events = events.filter(~pl.col("is_repeat"))
        return events.select(self._columns)


def refuse_long_histories(sizes: pl.DataFrame) -> None:
    for patient, events in sizes.filter(pl.col("events") > MAX_EVENTS_PER_PATIENT).head(1).iter_rows():
        raise InputError(
            f"Patient {patient} has {events:,} events, and the limit is {MAX_EVENTS_PER_PATIENT:,}. "
            "That is usually a placeholder id shared by many people: remove its rows, or check --id-column."
        )
