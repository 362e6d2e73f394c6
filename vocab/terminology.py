"""Descriptions and hierarchy for a cohort's codes: the user's, what came with the data, and the ICD tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice

import polars as pl

from ehr_rationale.vocab import titles
from ehr_rationale.vocab.systems import HIERARCHICAL, KEY, LOINC, OMOP, RXNORM, SNOMED, Code, fits, question_of
from ehr_rationale.vocab.terms import TERMS, Dictionary, Source, merged, pruned

__all__ = ["MAX_ANCESTORS", "TERMS", "Dictionary", "Terminology"]

# A SNOMED concept can have a hundred ancestors, and the far ones say next to nothing about a patient.
MAX_ANCESTORS = 12


def _walk(starts: Iterable[Code], neighbours: Callable[[Code], Iterable[Code]]) -> Iterator[Code]:
    """Breadth first, the starts included. Each node comes once, so a cycle ends."""
    queue = list(dict.fromkeys(starts))
    seen = set(queue)
    for node in queue:
        yield node
        for neighbour in neighbours(node):
            if neighbour not in seen:
                seen.add(neighbour)
                queue.append(neighbour)


class Terminology:
    """Made of frames with the TERMS schema, of which the earlier win. Nothing is read until it is needed.

    Sources can have millions of rows, so call `pruned` before asking about single codes.
    """

    def __init__(self, *sources: Source) -> None:
        self.sources = sources

    @cached_property
    def table(self) -> pl.DataFrame:
        return merged(self.sources)

    def pruned(self, codes: pl.DataFrame) -> "Terminology":
        """Only these codes and all their ancestors."""
        return Terminology(pruned(self.sources, codes))

    @cached_property
    def _descriptions(self) -> dict[Code, str]:
        described = self.table.select(*KEY, "description").drop_nulls()
        return {(system, code): description for system, code, description in described.iter_rows()}

    @cached_property
    def _given_parents(self) -> dict[Code, list[Code]]:
        parents: dict[Code, list[Code]] = {}
        for system, code, parent_system, parent in self.table.drop("description").drop_nulls().iter_rows():
            parents.setdefault((system, code), []).append((parent_system, parent))
        return parents

    @cached_property
    def _remembered(self) -> dict[Code, list[Code]]:
        return {}

    def _inherited(self, node: Code) -> list[Code]:
        if node not in self._remembered:
            self._remembered[node] = self._find_inherited(node)
        return self._remembered[node]

    def _find_inherited(self, node: Code) -> list[Code]:
        """The parents that hold for a node's descendants too. An ICD code keeps its place in ICD, whatever it is given.

        The OMOP concept that an ICD code maps to is its own alone: that of K92 need not cover K92.2.
        """
        system, code = node
        given = self._given_parents.get(node, [])
        if question := question_of(code):
            return [(system, question), *given]
        if system not in HIERARCHICAL or not (fits(system, code) or titles.is_listed(system, code[:3])):
            return given
        shipped = [(system, above) for above in titles.ancestors(system, code)]
        return shipped + [parent for parent in given if parent[0] != OMOP]

    def _parents(self, node: Code) -> list[Code]:
        return self._inherited(node) + self._given_parents.get(node, [])

    def describe(self, system: str, code: str) -> str:
        if (system, code) not in self._descriptions and (question := question_of(code)):
            return f"{self.describe(system, question) or question}: {code.removeprefix(question + '=')}"
        return self._descriptions.get((system, code)) or titles.describe(system, code)

    def _ancestors(self, node: Code) -> Iterator[Code]:
        return (above for above in _walk(self._parents(node), self._inherited) if above != node)

    def ancestors(self, system: str, code: str) -> list[Code]:
        """All of them, nearest first, each once."""
        return list(self._ancestors((system, code)))

    def nearest_ancestors(self, system: str, code: str) -> list[Code]:
        """As many as a model is given. An OMOP concept's code in its own vocabulary would only repeat it."""
        above = (node for node in self._ancestors((system, code)) if node not in self._own_codes)
        return list(islice(above, MAX_ANCESTORS))

    @cached_property
    def _own_codes(self) -> set[Code]:
        parents = (parent for child, given in self._given_parents.items() if child[0] == OMOP for parent in given)
        return {parent for parent in parents if parent[0] in (SNOMED, LOINC, RXNORM)}

    def paths(self, codes: pl.DataFrame) -> pl.DataFrame:
        """One row for each distinct code and each `node` that a model reads it as: itself and its nearest ancestors."""
        distinct = codes.select(KEY).drop_nulls().unique(maintain_order=True).iter_rows()
        rows = [(*code, *node) for code in distinct for node in [code, *self.nearest_ancestors(*code)]]
        return pl.DataFrame(rows, schema=dict.fromkeys([*KEY, "node_system", "node"], pl.String), orient="row")

    @cached_property
    def given_ancestors(self) -> pl.DataFrame:
        """Every node that the sources name as a parent."""
        return self.table.select(code_system="parent_system", code="parent").drop_nulls().unique()

    def beneath(self, nodes: pl.DataFrame, codes: pl.DataFrame) -> pl.Series:
        """Which of the codes are one of the nodes or descend from one, however far."""
        asked = codes.select(KEY).rows()
        parents = [self._parents(code) for code in asked]
        children: dict[Code, list[Code]] = defaultdict(list)
        for node in _walk(chain.from_iterable(parents), self._inherited):
            for parent in self._inherited(node):
                children[parent].append(node)
        found = set(_walk(nodes.select(KEY).iter_rows(), children.__getitem__))
        is_beneath = [not found.isdisjoint([code, *above]) for code, above in zip(asked, parents, strict=True)]
        return pl.Series(is_beneath, dtype=pl.Boolean)
