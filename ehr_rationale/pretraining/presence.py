"""An unlabelled cohort as sparse matrices of patients by codes, a shard at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import sparse

from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.eras import equivalent
from ehr_rationale.vocab.systems import COVARIATE, KEY, Code

MAX_CODES = 20_000


def _indicators(rows: Sequence[Sequence[int]], width: int) -> sparse.csr_array:
    columns = np.fromiter((column for row in rows for column in row), dtype=np.int32)
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(rows), width))


@dataclass(frozen=True)
class Presence:
    """A node is a code as a model reads it, or one of that code's ancestors."""

    cohort: Cohort
    nodes: list[Code]
    paths: list[list[int]]  # for each of the cohort's codes, its nodes, nearest first

    @classmethod
    def of(cls, cohort: Cohort) -> "Presence":
        numbers: dict[Code, int] = {}
        paths = []
        for recorded in cohort.codes.select(KEY).iter_rows():
            code = equivalent(*recorded)
            path = [] if code[0] == COVARIATE else [code, *cohort.terminology.nearest_ancestors(*code)]
            paths.append([numbers.setdefault(node, len(numbers)) for node in path])
        return cls(cohort, list(numbers), paths)

    def common(self) -> "Presence":
        """Only the nodes that enough patients have, the commonest first."""
        patients = np.zeros(len(self.nodes))
        for block in self.with_ancestors():
            patients += block.sum(axis=0)
        order = np.argsort(-patients, kind="stable")[:MAX_CODES]
        kept = {int(node): number for number, node in enumerate(order[patients[order] >= MIN_PEOPLE])}
        paths = [[kept[node] for node in path if node in kept] for path in self.paths]
        return replace(self, nodes=[self.nodes[node] for node in kept], paths=paths)

    def with_ancestors(self) -> Iterator[sparse.csr_array]:
        """[patients, nodes]: 1 for each of a patient's codes and each of their ancestors."""
        lineage = _indicators(self.paths, len(self.nodes))
        return (sparse.csr_array((block @ lineage) > 0, dtype=np.float32) for block in self._recorded())

    def nearest(self) -> Iterator[sparse.csr_array]:
        """[patients, nodes]: how many of a patient's codes are read as each node."""
        read_as = _indicators([path[:1] for path in self.paths], len(self.nodes))
        return (block @ read_as for block in self._recorded())

    def _recorded(self) -> Iterator[sparse.csr_array]:
        """A patient with several index dates is one row, and so counts once towards MIN_PEOPLE."""
        for part in self.cohort.parts():
            patients = part.examples.select("example", row=pl.col("patient_id").rle_id())
            cells = part.events.select("example", "code_id").join(patients, on="example").select("row", "code_id")
            rows, columns = cells.unique().cast(pl.Int32).to_numpy().T
            shape = (patients["row"][-1] + 1, len(self.paths))
            yield sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)
