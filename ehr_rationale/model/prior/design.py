"""Examples as a regression's columns, one for each basis of each fact or ancestor, and the way back to tokens."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.model.prior.bases import BASES, COURSE, OCCURRENCE
from ehr_rationale.tokens.examples import HIGHEST, ID, LOWEST, Examples, TokenSpace

MIN_EXAMPLES = 5
# A test that most patients have is taken to be typical where it is absent, so that a page need not show it.
ROUTINE_SHARE = 0.5
# A column that differs from another in fewer examples than this share is the same column.
NEARLY_ALL = 0.98


def under_matrix(space: TokenSpace) -> sparse.csr_array:
    """[ids, ids]: 1 where the row's id is, or is a kind of, the column's. Being any fact at all is no reason."""
    assert space.lineage is not None
    ids, depths = np.nonzero(space.lineage)
    nodes = space.lineage[ids, depths]
    told = nodes != space.unknown
    return sparse.csr_array(
        (np.ones(told.sum(), np.float32), (ids[told], nodes[told])), shape=(len(space.lineage),) * 2
    )


def _repeats_its_parent(carriers: Array, space: TokenSpace) -> Array:
    """[ids]: of two nodes with the same patients the parent is kept, since it speaks for unseen siblings too."""
    assert space.lineage is not None
    parents = np.pad(space.lineage, ((0, 0), (0, 1)))[:, 1]
    return np.asarray((carriers == carriers[parents]) & (parents != space.unknown))


@dataclass(frozen=True)
class Design:
    """Each array has one value for each column."""

    matrix: sparse.csc_array  # [examples, columns]
    nodes: Array
    bases: Array  # index into BASES
    centres: Array  # taken off the basis, so that a typical measurement's term is zero
    is_shared: Array  # the column sums over the node's descendants too
    is_recorded: Array  # patients have this very node, and not only kinds of it

    @classmethod
    def of(cls, examples: Examples, space: TokenSpace) -> "Design":
        assert space.is_measured is not None
        tokens, under = examples.columns(), under_matrix(space)
        ids, size = tokens[ID], len(space.is_measured)
        rows = np.r_[0, examples.lengths.cumsum()].astype(np.int32)
        carriers = np.bincount(ids, minlength=size)
        is_routine = space.is_measured & (carriers >= ROUTINE_SHARE * len(examples))
        under = sparse.csr_array(sparse.diags_array((~is_routine).astype(np.float32)) @ under)
        is_redundant = _repeats_its_parent(under.T @ carriers, space)
        has_course = np.zeros(size, bool)
        if space.has_readings:
            has_course = np.bincount(ids, tokens[LOWEST] != tokens[HIGHEST], size) >= MIN_EXAMPLES

        def by_id(values: Array) -> sparse.csr_array:
            matrix = sparse.csr_array((values.astype(np.float32), ids.copy(), rows.copy()), shape=(len(examples), size))
            matrix.eliminate_zeros()
            return matrix

        parts = []
        for number, (name, basis) in enumerate((BASES if space.has_readings else OCCURRENCE).items()):
            if name in COURSE and not has_course.any():
                break
            values = basis(tokens).astype(np.float32)
            centres = np.bincount(ids, values, size) / np.maximum(carriers, 1)
            spread = np.bincount(ids, (values - centres[ids]) ** 2, size) / np.maximum(carriers, 1)
            own = is_routine if name in OCCURRENCE else has_course if name in COURSE else space.is_measured
            if (own := own & (spread > 1e-4)).any():
                parts.append(cls._part(by_id((values - centres[ids]) * own[ids]), own, number, centres, carriers))
            if name == "present":
                shared = ~is_redundant
            elif name in OCCURRENCE:
                # A basis that is the same for all of a node's tokens only repeats their presence.
                shared = ~is_redundant & (under.T @ (spread * carriers) > (1 - NEARLY_ALL) ** 2 * (under.T @ carriers))
            else:
                continue
            parts.append(cls._part(by_id(values) @ under, shared, number, None, carriers))
        matrices, *described = zip(*parts, strict=True)
        return cls(sparse.hstack(matrices, format="csc"), *map(np.concatenate, described))

    @staticmethod
    def _part(
        matrix: sparse.csr_array, wanted: Array, basis: int, centres: Array | None, carriers: Array
    ) -> tuple[sparse.csc_array, Array, Array, Array, Array, Array]:
        columns = matrix.tocsc()
        nodes = np.flatnonzero(wanted & (np.diff(columns.indptr) >= MIN_EXAMPLES))
        return (
            columns[:, nodes],
            nodes,
            np.full(len(nodes), basis),
            np.zeros(len(nodes)) if centres is None else centres[nodes],
            np.full(len(nodes), centres is None),
            carriers[nodes] >= MIN_EXAMPLES,
        )

    def reach(self, space: TokenSpace, columns: Array) -> sparse.csc_array:
        """[ids, len(columns)]: 1 where a column counts tokens of that id."""
        under, nodes = under_matrix(space).tocsc(), self.nodes[columns]
        own = sparse.eye_array(under.shape[0], format="csc")[:, nodes]
        shared = sparse.diags_array(self.is_shared[columns].astype(float))
        return sparse.csc_array((under[:, nodes] - own) @ shared + own)
