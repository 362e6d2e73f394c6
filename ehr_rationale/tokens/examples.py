"""The token interface. Codes and words both become `Examples`, and nothing downstream tells them apart.

An example is a run of token rows. A unit, the thing that is selected, is one token for a code and one or
more for a word. Rows stay in a memory-mapped Arrow file until a batch asks for them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ehr_rationale.arrays import Array

# The fields of a token row. RECENCY is days from its last date to the index date, SPAN from its first to its last.
ID, UNIT, POSITION, RECENCY, SPAN, COUNT, MARK = range(7)
FIELDS = 7
UNKNOWN = -1
CONTEXT = 4
BLOCK_TOKENS = 500_000


def token_rows(ids: Array, units: Array, positions: Array) -> Array:
    """[tokens, FIELDS], undated and unmarked."""
    rows = np.full((len(ids), FIELDS), UNKNOWN, dtype=np.float32)
    rows[:, ID], rows[:, UNIT], rows[:, POSITION], rows[:, COUNT] = ids, units, positions, 1
    return rows


def ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of arange(start, start + length) for each pair."""
    before = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - before, lengths) + np.arange(lengths.sum()))


class TokenStore:
    """Token rows in one or more chunks, indexed as if they were one array."""

    def __init__(self, chunks: Sequence[Array], path: Path | None = None) -> None:
        self._path = path
        self._chunks = [chunk for chunk in chunks if len(chunk)]
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    @classmethod
    def on_disk(cls, chunks: Iterable[Array], path: Path) -> "TokenStore":
        schema = pa.schema([("values", pa.float32())])
        with pa.ipc.new_file(str(path), schema) as writer:
            for chunk in chunks:
                writer.write_batch(pa.record_batch([chunk.ravel()], schema=schema))
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> "TokenStore":
        column = pa.ipc.open_file(pa.memory_map(str(path))).read_all()["values"]
        return cls([chunk.to_numpy().reshape(-1, FIELDS) for chunk in column.chunks], path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is sent the file's name, not its contents."""
        return (TokenStore.open, (self._path,)) if self._path else (TokenStore, (self._chunks,))

    def __getitem__(self, index: Array) -> Array:
        if len(self._chunks) == 1:
            return np.asarray(self._chunks[0][index])
        rows = np.empty((len(index), FIELDS), dtype=np.float32)
        owners = np.searchsorted(self._starts, index, side="right") - 1
        for owner in np.unique(owners):
            wanted = owners == owner
            rows[wanted] = self._chunks[owner][index[wanted] - self._starts[owner]]
        return rows


@dataclass(frozen=True)
class Examples:
    store: TokenStore
    starts: Array  # [examples] first row in the store
    lengths: Array  # [examples] tokens
    labels: Array  # [examples] class, or UNKNOWN
    targets: Array  # [examples] for two classes, what is trained towards: the label, unless a method softens it
    context: Array  # [examples, CONTEXT] age and sex, which are never masked
    queries: Array  # [examples, pieces] ids that are never masked, padded with UNKNOWN
    weights: Array  # [examples] share in the loss

    @classmethod
    def of(
        cls,
        tokens: Array | TokenStore,
        lengths: Array,
        labels: Array,
        *,
        context: Array | None = None,
        queries: Array | None = None,
    ) -> "Examples":
        count, lengths = len(lengths), lengths.astype(np.int64)
        return cls(
            store=tokens if isinstance(tokens, TokenStore) else TokenStore([tokens]),
            starts=np.cumsum(lengths) - lengths,
            lengths=lengths,
            labels=labels.astype(np.int64),
            targets=labels.astype(np.float32),
            context=np.zeros((count, CONTEXT), np.float32) if context is None else context.astype(np.float32),
            queries=np.zeros((count, 0), np.int64) if queries is None else queries,
            weights=np.ones(count, np.float32),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def tokens(self) -> Array:
        """[tokens, FIELDS]: a copy of all rows, in the examples' order."""
        return self.store[ranges(self.starts, self.lengths)]

    def owners(self) -> Array:
        """[tokens]: the example that each row belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def total(self, values: Array) -> Array:
        """[examples]: the sum of a per-token value."""
        return np.bincount(self.owners(), weights=values, minlength=len(self))

    def take(self, rows: Array) -> "Examples":
        columns = (self.starts, self.lengths, self.labels, self.targets, self.context, self.queries, self.weights)
        return Examples(self.store, *(column[rows] for column in columns))

    def sample(self, most: int, seed: int = 0) -> "Examples":
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False)))

    def blocks(self, tokens: int = BLOCK_TOKENS) -> Iterator["Examples"]:
        """Consecutive parts small enough to hold in memory."""
        cuts = np.flatnonzero(np.diff(np.cumsum(self.lengths + 1) // tokens)) + 1
        return map(self.take, np.split(np.arange(len(self)), cuts))

    def with_tokens(self, tokens: Array, lengths: Array | None = None) -> "Examples":
        lengths = self.lengths if lengths is None else lengths.astype(np.int64)
        return replace(self, store=TokenStore([tokens]), starts=np.cumsum(lengths) - lengths, lengths=lengths)

    def with_field(self, field: int, values: Array) -> "Examples":
        tokens = self.tokens()
        tokens[:, field] = values
        return self.with_tokens(tokens)

    def keep(self, kept: Array) -> "Examples":
        """Only the kept tokens. Each remembers its unit and position."""
        return self.with_tokens(self.store[ranges(self.starts, self.lengths)[kept]], self.total(kept))

    def with_parts(self, parts: Sequence["Examples"]) -> "Examples":
        """The tokens of `parts`, which are `blocks()` cut down one at a time so that the whole is never in memory."""
        lengths = np.concatenate([part.lengths for part in parts])
        return self.with_tokens(np.concatenate([part.tokens() for part in parts]), lengths)

    def blank(self, kept: Array, wildcard: int) -> "Examples":
        """Every token that is not kept becomes an undated wildcard in the same place."""
        tokens = self.tokens()
        hidden = tokens[~kept]
        tokens[~kept] = token_rows(np.full(len(hidden), wildcard), hidden[:, UNIT], hidden[:, POSITION])
        return self.with_tokens(tokens)

    def is_marked(self) -> Array:
        """[examples]: whether the example comes with a rationale to learn from."""
        marked = self.lengths > 0
        marked[marked] = self.store[self.starts[marked]][:, MARK] != UNKNOWN
        return marked

    def ranks(self, scores: Array) -> Array:
        """[tokens]: 0 for the highest score in each example. Ties go to the earlier token."""
        order = np.lexsort((-scores, self.owners()))
        ranks = np.empty(len(scores), np.int64)
        ranks[order] = ranges(np.zeros_like(self.lengths), self.lengths)
        return ranks


class Splits(NamedTuple):
    """What a method may learn from. Test examples never get this far."""

    train: Examples
    val: Examples


@dataclass(frozen=True)
class TokenSpace:
    """What a network must know about the ids it will be given."""

    classes: int
    start: int
    wildcard: int
    lineage: Array | None = None  # [ids, depth] for embeddings learned here; None keeps the encoder's own
