"""Examples as the columns of a table. Saved rivals hold column numbers, so add blocks only at the end."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.scorecard.curves import YEAR, baseline_curves
from ehr_rationale.tokens.examples import COUNT, ID, READINGS, RECENCY, SPAN, UNKNOWN, VARIATION, Examples, TokenSpace

# A fact that nearly everyone has, such as a routine test, is there whether or not a rationale shows it.
ROUTINE_SHARE = 0.9
# Pretrained directions are many and dense, and take a stronger penalty than a code does.
VECTOR_SCALE = 0.33


class Block(NamedTuple):
    values: sparse.csr_array  # [examples, columns]
    nodes: Array | None = None  # [columns]: the fact whose occurrence each describes


def _dense(values: Array) -> Block:
    return Block(sparse.csr_array(values.astype(np.float32)))


def _mapped(matrix: sparse.csr_array, values: Array) -> sparse.csr_array:
    """The same cells, with other values."""
    return sparse.csr_array((values.astype(np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)


def stacked(blocks: list[Block]) -> sparse.csr_array:
    return sparse.hstack([block.values for block in blocks], format="csr", dtype=np.float32)


@dataclass(frozen=True)
class Features:
    examples: Examples
    space: TokenSpace

    @cached_property
    def _under(self) -> sparse.csr_array:
        """[ids, ids]: 1 where the row's id is, or is a kind of, the column's."""
        lineage = self.space.lineage
        assert lineage is not None
        ids, depths = np.nonzero(lineage)
        cells = (ids.astype(np.int32), lineage[ids, depths].astype(np.int32))
        return sparse.csr_array((np.ones(len(ids), np.float32), cells), shape=(len(lineage),) * 2).sign()

    @cached_property
    def _ids(self) -> Array:
        return self.examples.column(ID)

    def _summed(self, values: Array) -> sparse.csr_array:
        """[examples, ids], from a value for each token."""
        rows = np.r_[0, self.examples.lengths.cumsum()].astype(np.int32)
        shape = (len(self.examples), self._under.shape[0])
        matrix = sparse.csr_array((values.astype(np.float32), self._ids.astype(np.int32), rows), shape=shape)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def _by_node(self, matrix: sparse.csr_array) -> Block:
        return Block(matrix, np.arange(matrix.shape[1]))

    @cached_property
    def _tokens(self) -> sparse.csr_array:
        return self._summed(np.ones(len(self._ids)))

    @cached_property
    def _kinds(self) -> sparse.csr_array:
        """[examples, ids]: how many of an example's facts are each node, or kinds of it."""
        return self._tokens @ self._under

    @cached_property
    def _counts(self) -> sparse.csr_array:
        return self._summed(self.examples.column(COUNT)) @ self._under

    @cached_property
    def _fading(self) -> sparse.csr_array:
        recency = self.examples.column(RECENCY)
        return self._summed(np.exp(-recency / YEAR) * (recency != UNKNOWN)) @ self._under

    def _onsets(self) -> sparse.csr_array:
        """Days since a fact was first seen or, with no index date, from its first date to its last."""
        days = self.examples.column(RECENCY).clip(min=0) + self.examples.column(SPAN).clip(min=0)
        return self._summed(days) @ self._under

    @cached_property
    def _sizes(self) -> Block:
        """Listed under the unknown fact, which every fact is a kind of."""
        sizes = np.log1p(np.c_[self.examples.lengths, self.examples.total(self.examples.column(COUNT))])
        return Block(_dense(sizes / 2).values, np.full(2, self.space.unknown))

    def _readings(self, names: tuple[str, ...]) -> list[sparse.csr_array]:
        """Normal scores, so a test that was not done counts as typical. A fact with several tokens takes their mean."""
        if not self.space.has_readings:
            return []
        shares = _mapped(self._tokens, 1 / self._tokens.data)
        return [self._summed(self.examples.column(name)).multiply(shares) for name in names]

    @cached_property
    def _vectors(self) -> list[Block]:
        return [] if self.space.vectors is None else [_dense(self._tokens @ self.space.vectors * VECTOR_SCALE)]

    def _hours(self) -> list[Block]:
        """How few hours ago each measurement was last taken."""
        recency = self.examples.column(RECENCY)
        is_today = self.space.has_readings & (recency != UNKNOWN) & (recency < 1)
        return [self._by_node(self._summed(np.exp(-4 * recency.clip(min=0)) * is_today))]

    def _bent_readings(self, names: tuple[str, ...]) -> Iterator[Block]:
        """A line that can turn at the median and bend in each tail."""
        for scores in self._readings(names):
            values = scores.data
            for curve in (values / 2, np.abs(values) / 2, (values - 1).clip(min=0), (-1 - values).clip(min=0)):
                bent = _mapped(scores, curve).copy()
                bent.eliminate_zeros()
                yield Block(bent)

    def presence(self) -> list[Block]:
        """Which facts occur, with age and sex."""
        return [_dense(self.examples.context), self._by_node(self._tokens.sign())]

    def additive(self) -> list[Block]:
        """Everything, shaped for a regression."""
        repeats = _mapped(self._counts, np.log(self._counts.data) / 2).copy()
        repeats.eliminate_zeros()
        occurrences = (self._kinds.sign(), repeats, _mapped(self._fading, self._fading.data.clip(max=1)))
        context = _dense(baseline_curves(self.examples.context))
        first = [context, self._sizes, *map(self._by_node, occurrences), *self._bent_readings(READINGS), *self._vectors]
        return [*first, *self._bent_readings(VARIATION), *self._hours()]

    def plain(self) -> list[Block]:
        """Everything as it is, for trees."""
        occurrences = map(self._by_node, (self._counts, self._fading, self._onsets()))
        levels, variation = (map(Block, self._readings(names)) for names in (READINGS, VARIATION))
        return [_dense(self.examples.context), self._sizes, *occurrences, *levels, *self._vectors, *variation]

    def is_routine(self, blocks: list[Block]) -> Array:
        """[columns]: true for those that say how much was recorded, or describe the occurrence of a routine fact."""
        routine = np.bincount(self._kinds.indices, minlength=self._kinds.shape[1]) >= ROUTINE_SHARE * len(self.examples)
        routine[self.space.unknown] = True
        return np.concatenate(
            [np.zeros(block.values.shape[1], bool) if block.nodes is None else routine[block.nodes] for block in blocks]
        )
