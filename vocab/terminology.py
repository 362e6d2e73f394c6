"""Descriptions and hierarchy for a cohort's codes: what came with the data, and then the ICD tables that ship."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from ehr_rationale.vocab import titles
from ehr_rationale.vocab.systems import KEY, Code

# A code has one row for each of its parents, or one row with none.
TERMS = pl.Schema(dict.fromkeys([*KEY, "description", "parent_system", "parent"], pl.String))


@dataclass(frozen=True)
class Terminology:
    table: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=TERMS))

    @cached_property
    def _descriptions(self) -> dict[Code, str]:
        described = self.table.select(*KEY, "description").drop_nulls()
        return {(system, code): description for system, code, description in described.iter_rows()}

    @cached_property
    def _parents(self) -> dict[Code, list[Code]]:
        parents: dict[Code, list[Code]] = {}
        for system, code, *parent in self.table.drop("description").drop_nulls().iter_rows():
            parents.setdefault((system, code), []).append((parent[0], parent[1]))
        return parents

    def describe(self, system: str, code: str) -> str:
        return self._descriptions.get((system, code)) or titles.describe(system, code)

    def ancestors(self, system: str, code: str) -> list[Code]:
        """Nearest first, each once."""
        found = [(system, code)]
        for node in found:
            shipped = [(node[0], above) for above in titles.ancestors(*node)]
            found += [parent for parent in dict.fromkeys(self._parents.get(node, shipped)) if parent not in found]
        return found[1:]

    def paths(self, codes: pl.DataFrame) -> pl.DataFrame:
        """One row for each distinct code and each node on its way up the hierarchy, itself included."""
        distinct = codes.select(KEY).drop_nulls().unique().iter_rows()
        rows = [(*code, *node) for code in distinct for node in [code, *self.ancestors(*code)]]
        return pl.DataFrame(rows, schema=dict.fromkeys([*KEY, "node_system", "node"], pl.String), orient="row")
