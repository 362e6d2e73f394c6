"""Token ids for codes, fitted on training patients alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ehr_rationale.vocab.systems import KEY
from ehr_rationale.vocab.titles import ancestors, describe

PAD, START, WILDCARD, ANY_CODE = range(4)
RESERVED = ("[PAD]", "[CLS]", "[WILDCARD]", "[ANY]")


def with_ancestors(codes: pl.DataFrame) -> pl.DataFrame:
    """One row for each distinct code and each `node` on its way up the hierarchy, itself at `depth` 0."""
    rows = [
        (system, code, node, depth)
        for system, code in codes.select(KEY).drop_nulls().unique().iter_rows()
        for depth, node in enumerate([code, *ancestors(system, code)])
    ]
    schema = {"code_system": pl.String, "code": pl.String, "node": pl.String, "depth": pl.Int64}
    return pl.DataFrame(rows, schema=schema, orient="row")


@dataclass(frozen=True)
class Vocabulary:
    """`table` has `code_system`, `code` and `description`; a row's number is its token id."""

    table: pl.DataFrame

    @classmethod
    def of(cls, nodes: pl.DataFrame) -> "Vocabulary":
        listed = [(system, code, describe(system, code)) for system, code in nodes.select(KEY).sort(KEY).iter_rows()]
        rows = [*(("", name, "") for name in RESERVED), *listed]
        return cls(pl.DataFrame(rows, schema=[*KEY, "description"], orient="row"))

    def __len__(self) -> int:
        return self.table.height

    @cached_property
    def _ids(self) -> dict[tuple[str, str], int]:
        return {(system, code): row for row, (system, code) in enumerate(self.table.select(KEY).iter_rows())}

    def _path(self, system: str, code: str) -> list[int]:
        nodes = ((system, node) for node in [code, *ancestors(system, code)])
        return [*(self._ids[node] for node in nodes if node in self._ids), ANY_CODE]

    def look_up(self, codes: pl.DataFrame) -> pl.DataFrame:
        """Each distinct code's `token`. An `unseen` one takes its nearest known ancestor's, or that of any code."""
        distinct = codes.select(KEY).drop_nulls().unique()
        return distinct.with_columns(
            token=pl.Series([self._path(*key)[0] for key in distinct.iter_rows()], dtype=pl.Int32),
            unseen=pl.Series([key not in self._ids for key in distinct.iter_rows()], dtype=pl.Boolean),
        )

    def lineage(self) -> NDArray[np.int64]:
        """[tokens, depth]: each token, then its ancestors, then padding."""
        paths = [[token] for token in range(len(RESERVED))]
        paths += [self._path(*key) for key in self.table.select(KEY).slice(len(RESERVED)).iter_rows()]
        depth = max(map(len, paths))
        return np.array([path + [PAD] * (depth - len(path)) for path in paths], dtype=np.int64)
