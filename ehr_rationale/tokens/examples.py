"""The token interface. Facts and words both become `Examples`, and nothing downstream tells them apart.

An example is a run of tokens. A unit, the thing that is selected, is one token for a fact and one or more for
a word. Every token has an `id`, a `unit`, a `position` and a `mark`; any other column is a named feature.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.store import TokenStore

STRUCTURE = ID, UNIT, POSITION, MARK = "id", "unit", "position", "mark"
# A fact's dated events are this run of rows in its example's `events`.
POINTERS = FIRST_EVENT, EVENT_COUNT = "first_event", "event_count"
# An event's time, in seconds from the index time (or from 1970 if there is none), and its reading as a normal score.
# Either is NaN where it is not known.
EVENT_COLUMNS = MOMENT, READING = "moment", "reading"
# Days from a fact's last date to the index date, days from its first date to its last, and times seen.
TIMING = RECENCY, SPAN, COUNT = "recency", "span", "count"
# A measurement's readings, as normal scores among the training patients'. Zero is typical, or no value.
READINGS = LAST, LOWEST, HIGHEST, MEAN, TREND = "last", "lowest", "highest", "mean", "trend"
# The standard deviation of those scores, and the mean of the latest few. No network's embedding takes these.
VARIATION = SPREAD, LATELY = "spread", "lately"
# What the scorecard adds: the token's term in log odds, that term for this age and sex, and its size plus any mark.
TERM, SCORE, STRENGTH = "term", "score", "strength"
# Tokens with the same number here are removed together, such as a code's occurrences or a phrase.
GROUP = "group"

UNKNOWN = -1
CONTEXT = 4
BLOCK_TOKENS = 500_000
_ABSENT = {RECENCY: UNKNOWN, SPAN: UNKNOWN, COUNT: 1}


def ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of arange(start, start + length) for each pair."""
    before = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - before, lengths) + np.arange(lengths.sum()))


def token_columns(
    ids: Array, units: Array, positions: Array, marks: Array | None = None, **features: Array
) -> dict[str, Array]:
    marks = np.full(len(ids), UNKNOWN) if marks is None else marks
    structure = {ID: ids, UNIT: units, POSITION: positions}
    return {
        **{name: values.astype(np.int32) for name, values in structure.items()},
        MARK: marks.astype(np.int8),
        **{name: values.astype(np.float32) for name, values in features.items()},
    }


class Events(NamedTuple):
    """Dated events, token by token, and within a token from oldest to newest."""

    tokens: Array  # which token each belongs to
    moments: Array
    readings: Array


@dataclass(frozen=True)
class Examples:
    """Every field but the two stores has one row for each example."""

    store: TokenStore
    event_store: TokenStore | None  # None for words, and for facts without dates
    starts: Array  # first row in the store
    lengths: Array  # tokens
    labels: Array  # class, or UNKNOWN
    weights: Array  # share in a loss; zero for a patient whose outcome was not seen
    context: Array  # [CONTEXT] age and sex, which are never masked
    queries: Array  # [pieces] ids that are never masked, padded with UNKNOWN
    patients: Array  # one patient's examples share a number, and stay together in folds and resamples
    sites: Array  # numbered from zero; never an input to a network
    offsets: Array  # the scorecard's log odds with no fact

    @classmethod
    def of(cls, tokens: Mapping[str, Array] | TokenStore, lengths: Array, labels: Array, **given: Array) -> "Examples":
        count, lengths = len(lengths), lengths.astype(np.int64)
        usual: dict[str, Array] = {
            "weights": np.ones(count, np.float32),
            "context": np.zeros((count, CONTEXT), np.float32),
            "queries": np.zeros((count, 0), np.int64),
            "patients": np.arange(count),
            "sites": np.zeros(count, np.int64),
            "offsets": np.zeros(count, np.float32),
        }
        columns = {name: given.get(name, values).astype(values.dtype) for name, values in usual.items()}
        store = tokens if isinstance(tokens, TokenStore) else TokenStore(tokens)
        store, events = store.split(EVENT_COLUMNS)
        return cls(
            store,
            events if events.columns else None,
            np.cumsum(lengths) - lengths,
            lengths,
            labels.astype(np.int64),
            **columns,
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def _rows(self) -> Array:
        return ranges(self.starts, self.lengths)

    @property
    def features(self) -> list[str]:
        return [name for name in self.store.columns if name not in (*STRUCTURE, *POINTERS)]

    def column(self, name: str) -> Array:
        """[tokens]: a copy, in the examples' order."""
        return np.asarray(self.store.columns[name][self._rows])

    def columns(self) -> dict[str, Array]:
        return {name: self.column(name) for name in self.store.columns}

    def owners(self) -> Array:
        """[tokens]: the example that each token belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def total(self, values: Array) -> Array:
        """[examples]: the sum of a per-token value."""
        return np.bincount(self.owners(), weights=values, minlength=len(self))

    def events(self, wanted: Array) -> Events:
        """Those of the wanted tokens."""
        if self.event_store is None:
            return Events(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.float32))
        tokens, columns = np.flatnonzero(wanted), self.event_store.columns
        firsts, counts = (self.store.columns[name][self._rows[tokens]] for name in POINTERS)
        rows = ranges(firsts, counts)
        moments = columns[MOMENT][rows]
        readings = columns[READING][rows] if READING in columns else np.full(len(rows), np.nan, np.float32)
        is_dated = ~np.isnan(moments)
        return Events(np.repeat(tokens, counts)[is_dated], moments[is_dated], readings[is_dated])

    def take(self, rows: Array) -> "Examples":
        return Examples(self.store, self.event_store, *(getattr(self, field.name)[rows] for field in fields(self)[2:]))

    def sample(self, most: int, seed: int = 0) -> "Examples":
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False)))

    def blocks(self, tokens: int = BLOCK_TOKENS) -> Iterator["Examples"]:
        """Consecutive parts small enough to hold in memory."""
        cuts = np.flatnonzero(np.diff(np.cumsum(self.lengths + 1) // tokens)) + 1
        return map(self.take, np.split(np.arange(len(self)), cuts))

    def with_tokens(self, tokens: Mapping[str, Array], lengths: Array) -> "Examples":
        lengths = lengths.astype(np.int64)
        return replace(self, store=TokenStore(tokens), starts=np.cumsum(lengths) - lengths, lengths=lengths)

    def with_columns(self, **columns: Array) -> "Examples":
        """Adds or replaces columns, and copies no other. No example may be here twice."""
        rows = ranges(self.starts, self.lengths)
        aligned = {name: np.zeros(len(self.store), values.dtype) for name, values in columns.items()}
        for name, values in columns.items():
            aligned[name][rows] = values
        return replace(self, store=self.store.with_columns(aligned))

    def keep(self, kept: Array) -> "Examples":
        """Only the kept tokens. Each remembers its unit and position."""
        rows = self._rows[kept]
        return self.with_tokens({name: values[rows] for name, values in self.store.columns.items()}, self.total(kept))

    def with_parts(self, parts: Iterable["Examples"]) -> "Examples":
        """The tokens of `parts`, which are `blocks()` cut down one at a time so that the whole is never in memory."""
        held = list(parts)
        store = TokenStore.of(part.columns() for part in held)
        return self.with_tokens(store.columns, np.concatenate([part.lengths for part in held]))

    def blank(self, kept: Array, wildcard: int) -> "Examples":
        """Every token that is not kept becomes a featureless wildcard in the same place."""
        tokens = self.columns()
        tokens[ID][~kept] = wildcard
        for name in set(self.features) - {GROUP}:
            tokens[name][~kept] = _ABSENT.get(name, 0)
        return self.with_tokens(tokens, self.lengths)

    def is_marked(self) -> Array:
        """[examples]: whether the example comes with a rationale to learn from."""
        marked = self.lengths > 0
        marked[marked] = self.store.columns[MARK][self.starts[marked]] != UNKNOWN
        return marked

    def unit_starts(self) -> Array:
        """[tokens]: true on the first token of each unit."""
        new_unit = np.diff(self.column(UNIT), prepend=UNKNOWN) != 0
        new_example = np.diff(self.owners(), prepend=UNKNOWN) != 0
        return np.asarray(new_unit | new_example)


class Splits(NamedTuple):
    """What may be learned from. Test examples never get this far."""

    train: Examples
    val: Examples


@dataclass(frozen=True)
class TokenSpace:
    """What a model must know about the tokens that it will be given."""

    classes: int
    start: int
    wildcard: int
    # These are for facts. Words keep their encoder's own embeddings.
    unknown: int = 0  # the id of a fact that nothing is known about
    lineage: Array | None = None  # [ids, depth]: each id, then its ancestors, then zeros
    is_measured: Array | None = None  # [ids]: the id carries READINGS
    vectors: Array | None = None  # [ids, width], learned beforehand without labels

    @property
    def has_readings(self) -> bool:
        return self.is_measured is not None and bool(self.is_measured.any())
