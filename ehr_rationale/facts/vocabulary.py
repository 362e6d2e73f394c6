"""Token ids for facts, fitted on training patients alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.facts.scales import Scale
from ehr_rationale.facts.spec import FactSpec
from ehr_rationale.vocab.code_lists import matching
from ehr_rationale.vocab.eras import equivalent
from ehr_rationale.vocab.systems import HIERARCHICAL, ICD9CM, KEY, Code
from ehr_rationale.vocab.terminology import Terminology
from ehr_rationale.vocab.units import same_unit

PAD, START, WILDCARD, ANY_CODE = range(4)
RESERVED = ("[PAD]", "[CLS]", "[WILDCARD]", "[ANY]")
CONCEPT = "CONCEPT"  # the system of a fact that a review made of several codes
LONG_NAME = 45  # characters
# One test in two units is two facts.
FACT = [*KEY, "unit"]
Fact = tuple[str, str, str]
TABLE = pl.Schema(
    {
        **dict.fromkeys([*FACT, "description"], pl.String()),
        "patients": pl.UInt32(),  # in training; null where they are too few to tell
        "lineage": pl.List(pl.Int32),  # the token itself, then its ancestors
        "quantiles": pl.List(pl.Float64),  # of a measurement
    }
)


def named_by(codes: pl.DataFrame, patterns: Sequence[str], terminology: Terminology, shares_eras: bool) -> pl.Series:
    """Which of the codes a list names, as they were recorded or as they are read."""
    found = matching(codes, patterns, terminology)
    if not shares_eras or ICD9CM not in codes["code_system"]:
        return found
    rows = [equivalent(*code) for code in codes.select(KEY).iter_rows()]
    return found | matching(pl.DataFrame(rows, schema=KEY, orient="row"), patterns, terminology)


@dataclass(frozen=True)
class Hierarchy:
    terminology: Terminology
    shares_eras: bool = True
    concept_of: Mapping[Code, str] = field(default_factory=dict)

    @classmethod
    def of(cls, codes: pl.DataFrame, terminology: Terminology, spec: FactSpec) -> "Hierarchy":
        concept_of: dict[Code, str] = {}
        for name, patterns in spec.concepts.items():
            members = codes.filter(named_by(codes, patterns, terminology, spec.shares_eras))
            concept_of = dict.fromkeys(members.select(KEY).iter_rows(), name) | concept_of
        return cls(terminology, spec.shares_eras, concept_of)

    def read_as(self, system: str, code: str, unit: str) -> Fact:
        if (concept := self.concept_of.get((system, code))) is not None:
            return CONCEPT, concept, unit
        return *(equivalent(system, code) if self.shares_eras else (system, code)), unit

    def path(self, *recorded: str) -> list[Fact]:
        """What a recorded code is read as, and then the broader things that it is a kind of."""
        system, code, unit = self.read_as(*recorded)
        return [(system, code, unit), *((*above, "") for above in self.terminology.nearest_ancestors(system, code))]


@dataclass(frozen=True)
class Vocabulary:
    table: pl.DataFrame  # TABLE; a row's number is its token id

    @classmethod
    def of(cls, nodes: pl.DataFrame, terminology: Terminology) -> "Vocabulary":
        """`nodes` has FACT, and any of `description`, `patients` and `quantiles`."""
        reserved = pl.DataFrame({"code_system": "", "code": RESERVED, "unit": "", "description": ""})
        table = pl.concat([pl.DataFrame(schema=TABLE), reserved, nodes.sort(FACT)], how="diagonal_relaxed")
        named, hierarchy = cls(table), Hierarchy(terminology, shares_eras=False)
        lineage = [[token] for token in range(len(RESERVED))]
        lineage += [named._known(hierarchy.path(*fact)) for fact in table.select(FACT)[len(RESERVED) :].rows()]
        titles = pl.Series([terminology.describe(*code) for code in table.select(KEY).iter_rows()], dtype=pl.String)
        own_name = pl.when(code_system=CONCEPT).then("code")
        table = table.with_columns(description=pl.coalesce(own_name, "description", titles), lineage=pl.Series(lineage))
        return cls(table.cast(TABLE))

    def flattened(self) -> "Vocabulary":
        """No token shares anything with its ancestors."""
        return Vocabulary(self.table.with_columns(pl.col("lineage").list.head(1)))

    def __len__(self) -> int:
        return self.table.height

    @cached_property
    def _ids(self) -> dict[Fact, int]:
        return {fact: token for token, fact in enumerate(self.table.select(FACT).iter_rows())}

    @cached_property
    def scales(self) -> dict[int, Scale]:
        measured = self.table.with_row_index().select("index", "quantiles").drop_nulls()
        return {token: Scale(np.array(quantiles)) for token, quantiles in measured.iter_rows()}

    @cached_property
    def _units(self) -> dict[tuple[str, str], list[str]]:
        units = self.table.drop_nulls("quantiles").group_by(KEY).agg("unit")
        return {(system, code): known for system, code, known in units.iter_rows()}

    def _known(self, path: list[Fact]) -> list[int]:
        return [*(self._ids[node] for node in path if node in self._ids), ANY_CODE]

    def _in_known_unit(self, system: str, code: str, unit: str) -> Fact:
        """A unit has many spellings. Where one of two files names none, a test with a single known unit is in that."""
        known = self._units.get((system, code), [])
        if (system, code, unit) in self._ids:
            return system, code, unit
        if len(known) == 1 and "" in (unit, known[0]):
            return system, code, known[0]
        return system, code, next((own for own in known if same_unit(unit, own)), unit)

    def look_up(self, codes: pl.DataFrame, hierarchy: Hierarchy) -> pl.DataFrame:
        """For each row of `codes`: its `token`, and a `fact` number that it shares with codes read as the same.

        An `unseen` code takes its nearest known ancestor's token, or that of any code.
        """
        facts: dict[Fact, int] = {}
        rows = []
        for recorded in codes.select(FACT).iter_rows():
            own = hierarchy.read_as(*recorded)
            token = self._ids.get(self._in_known_unit(*own))
            nearest = token or self._known(hierarchy.path(*recorded)[1:])[0]
            rows.append((facts.setdefault(own, len(facts)), nearest, token is None))
        return pl.DataFrame(rows, schema={"fact": pl.UInt32, "token": pl.Int32, "unseen": pl.Boolean}, orient="row")

    def name(self, token: int) -> str:
        """Short enough for a sentence. An ICD title loses its asides and, if it is long, its qualifiers."""
        system, code, description = self.table.select(*KEY, "description").row(token)
        if system not in HIERARCHICAL or not description:
            return str(description or code)
        title = re.sub(r"^Encounter for | ?[(\[].*?[)\]]|, (un|not |site ).*", "", description)
        while len(title) > LONG_NAME and (cut := re.match(r"(.{12,})(,| with| after| for| due| and| in) ", title)):
            title = cut[1]
        return title

    def lineage(self) -> Array:
        """[tokens, depth]: each token, then its ancestors, then padding."""
        paths = self.table["lineage"].to_list()
        depth = max(map(len, paths))
        return np.array([path + [PAD] * (depth - len(path)) for path in paths], dtype=np.int64)
