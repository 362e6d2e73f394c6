"""Examples as a regression's columns, one for each curve of each fact or ancestor, and the way back to tokens."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.scorecard.curves import Curve, curves_for
from ehr_rationale.tokens.examples import HIGHEST, ID, LAST, LOWEST, RECENCY, SPAN, Examples, TokenSpace

MIN_EXAMPLES = 5
DOMINANT_SHARE = 0.9
# A test that nearly all patients have is taken to be typical where it is absent, so that a page need not show it.
ROUTINE_SHARE = 0.9
# A column that differs from another in fewer examples than this share is the same column.
NEARLY_ALL = 0.98


def _under(space: TokenSpace, is_routine: Array) -> sparse.csr_array:
    """[ids, ids]: 1 where the row's id is, or is a kind of, the column's. A routine test counts towards nothing."""
    assert space.lineage is not None
    ids, depths = np.nonzero(space.lineage * ~is_routine[:, None])
    cells = (np.ones(len(ids), np.float32), (ids, space.lineage[ids, depths]))
    return sparse.csr_array(cells, shape=(len(is_routine),) * 2)


def _repeats_a_child(carriers: Array, space: TokenSpace) -> Array:
    """[ids]: nearly all of the node's patients are under one child, so nothing shows that the others are like it."""
    assert space.lineage is not None
    parents, largest = np.pad(space.lineage, ((0, 0), (0, 1)))[:, 1], np.zeros(len(carriers))
    np.maximum.at(largest, parents, carriers)
    return np.asarray(largest >= DOMINANT_SHARE * carriers)


@dataclass(frozen=True)
class Columns:
    curves: tuple[Curve, ...]
    under: sparse.csr_array  # [ids, ids]
    matrix: sparse.csc_array  # [examples, columns]
    # The rest have one value for each column.
    nodes: Array
    curve_of: Array  # index into the curves
    centres: Array  # taken off the curve, so that a typical measurement's term is zero
    is_shared: Array  # the column sums over the node's descendants too
    is_recorded: Array  # patients have this very node, and not only kinds of it

    @classmethod
    def of(cls, examples: Examples, space: TokenSpace) -> "Columns":
        assert space.is_measured is not None
        tokens = examples.columns()
        ids, size = tokens[ID], len(space.is_measured)
        rows = np.r_[0, examples.lengths.cumsum()].astype(np.int32)
        carriers = np.bincount(ids, minlength=size)
        is_routine = space.is_measured & (carriers >= ROUTINE_SHARE * len(examples))
        under = _under(space, is_routine)
        is_redundant = _repeats_a_child(under.T @ carriers, space)
        has_series = np.zeros(size, bool)
        if space.has_readings:
            has_series = np.bincount(ids, tokens[LOWEST] != tokens[HIGHEST], size) >= MIN_EXAMPLES

        def by_id(values: Array) -> sparse.csr_array:
            matrix = sparse.csr_array((values.astype(np.float32), ids.copy(), rows.copy()), shape=(len(examples), size))
            matrix.eliminate_zeros()
            return matrix

        parts, ages = [], tokens[RECENCY].clip(min=0) + tokens[SPAN].clip(min=0)
        curves = curves_for(round(float(np.quantile(np.r_[ages, 0], 0.99)), 2), space.has_readings)
        curves = tuple(curve for curve in curves if curve.is_occurrence or curve.feature == LAST or has_series.any())
        for number, curve in enumerate(curves):
            values = curve.of(tokens)
            centres = np.bincount(ids, values, size) / np.maximum(carriers, 1)
            spread = np.bincount(ids, (values - centres[ids]) ** 2, size) / np.maximum(carriers, 1)
            own = is_routine if curve.is_occurrence else space.is_measured if curve.feature == LAST else has_series
            if (own := own & (spread > 1e-4)).any():
                parts.append(cls._part(by_id((values - centres[ids]) * own[ids]), own, number, centres, carriers))
            if curve.shape == "constant":
                shared = ~is_redundant
            elif curve.is_occurrence:
                # A curve that is the same for all of a node's tokens only repeats their presence.
                shared = ~is_redundant & (under.T @ (spread * carriers) > (1 - NEARLY_ALL) ** 2 * (under.T @ carriers))
            else:
                continue
            parts.append(cls._part(by_id(values) @ under, shared, number, None, carriers))
        matrices, *described = zip(*parts, strict=True)
        return cls(curves, under, sparse.hstack(matrices, format="csc"), *map(np.concatenate, described))

    @staticmethod
    def _part(
        matrix: sparse.csr_array, wanted: Array, curve: int, centres: Array | None, carriers: Array
    ) -> tuple[sparse.csc_array, Array, Array, Array, Array, Array]:
        columns = matrix.tocsc()
        nodes = np.flatnonzero(wanted & (np.diff(columns.indptr) >= MIN_EXAMPLES))
        return (
            columns[:, nodes],
            nodes,
            np.full(len(nodes), curve),
            np.zeros(len(nodes)) if centres is None else centres[nodes],
            np.full(len(nodes), centres is None),
            carriers[nodes] >= MIN_EXAMPLES,
        )

    def only(self, kept: Array) -> "Columns":
        if kept.all():
            return self
        described = (self.nodes, self.curve_of, self.centres, self.is_shared, self.is_recorded)
        return Columns(self.curves, self.under, self.matrix[:, np.flatnonzero(kept)], *(own[kept] for own in described))

    def reach(self, columns: Array) -> sparse.csc_array:
        """[ids, len(columns)]: 1 where a column counts tokens of that id."""
        size = self.under.shape[0]
        own_then_shared = sparse.hstack([sparse.eye_array(size), self.under], format="csc")
        return own_then_shared[:, self.nodes[columns] + size * self.is_shared[columns]]
