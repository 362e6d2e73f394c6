"""OMOP's concept tables, cut down to the concepts that the data use."""

from dataclasses import dataclass

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.layouts.spec_table import SpecTable, terms
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import DELIMITED, File
from ehr_rationale.reading.sources.tables import open_table
from ehr_rationale.vocab.systems import HIERARCHICAL, OMOP

COLUMNS = {
    "concept": ("concept_id", "concept_name"),
    "concept_ancestor": ("ancestor_concept_id", "descendant_concept_id"),
    "concept_relationship": ("concept_id_1", "concept_id_2", "relationship_id"),
}
# A source value that maps to more concepts than a combination code can is a placeholder.
MAX_MAPPINGS = 4
_PAIR = ["child", "above"]


def _is_athena(file: File) -> bool:
    """OHDSI's own download is separated by tabs, and a quote in it is part of a name."""
    if file.suffix not in DELIMITED or file.parts:
        return False
    with naming(file.name), file.open() as stream:
        header = stream.readline(10_000)
    return b"\t" in header and b'"' not in header


def open_vocabulary_table(delivery: Delivery, file: File, name: str) -> SpecTable:
    changes = {"id_column": COLUMNS[name][0], "no_quotes": _is_athena(file), "separator": None}
    reading = delivery.reading.model_copy(update=changes)
    table = SpecTable(open_table(file, reading, delivery.scratch), reading)
    if table.table.header and not table.has(*COLUMNS[name]):
        raise InputError(f"{file.name} needs the columns {', '.join(COLUMNS[name])}, as OMOP's {name} table has.")
    return table


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect(engine="streaming")


@dataclass(frozen=True)
class Vocabulary:
    tables: dict[str, SpecTable]  # those of COLUMNS that have rows

    @property
    def has_names(self) -> bool:
        return "concept" in self.tables

    def concepts(self) -> pl.LazyFrame:
        if (table := self.tables.get("concept")) is None:
            return pl.LazyFrame(schema={"id": pl.Int64} | dict.fromkeys(["name", "vocabulary", "code"], pl.String))
        return table.frame.select(
            id=table.number("concept_id"),
            name=table.text("concept_name"),
            vocabulary=table.text("vocabulary_id"),
            code=table.text("concept_code"),
        )

    def ancestry(self) -> pl.LazyFrame:
        """`child`, `above` and the `levels` between them."""
        if table := self.tables.get("concept_ancestor"):
            pairs = table.frame.select(
                child=table.number("descendant_concept_id"),
                above=table.number("ancestor_concept_id"),
                levels=table.number("min_levels_of_separation").fill_null(1),
            )
        elif table := self.tables.get("concept_relationship"):
            current = table.frame.filter(
                table.text("relationship_id") == "Is a", table.text("invalid_reason").is_null()
            )
            pairs = current.select(
                child=table.number("concept_id_1"), above=table.number("concept_id_2"), levels=pl.lit(1, pl.Int64)
            )
        else:
            pairs = pl.LazyFrame(schema=dict.fromkeys([*_PAIR, "levels"], pl.Int64))
        return pairs.filter(pl.col("child") != pl.col("above"))

    def _parents(self, concepts: pl.DataFrame) -> pl.DataFrame:
        """Direct parents, and any far ancestor that they do not lead to: exports often drop the concepts between."""
        found: list[pl.DataFrame] = []
        seen = concepts
        while len(concepts) or not found:
            found.append(_collect(self.ancestry().join(concepts.lazy(), on="child", how="semi")))
            concepts = found[-1].select(child="above").unique().join(seen, on="child", how="anti")
            seen = pl.concat([seen, concepts])
        pairs = pl.concat(found).lazy()
        direct = pairs.filter(pl.col("levels") <= 1).select(_PAIR)
        implied = direct.rename({"above": "parent"}).join(pairs.select("above", parent="child"), on="parent")
        far = pairs.filter(pl.col("levels") > 1).join(implied, on=_PAIR, how="anti")
        return _collect(pl.concat([direct, far.select(_PAIR)]))

    def terms(self, usage: pl.LazyFrame) -> pl.LazyFrame:
        """`usage` has each `code_system` and `code` in the data, with its `concept`, `source` concept and `answer`."""
        used = _collect(usage.unique())
        parents = self._parents(used.select(child="concept").drop_nulls().unique())
        ids = pl.concat([used["concept"], used["source"], used["answer"], parents["above"]]).drop_nulls().unique()
        wanted = ids.to_frame("id").lazy()
        names = _collect(self.concepts().join(wanted, on="id", how="semi").unique("id"))

        def name(column: str) -> pl.Expr:
            return pl.col(column).replace_strict(names["id"], names["name"], default=None, return_dtype=pl.String)

        omop = pl.lit(OMOP)
        answered = pl.concat_str(
            name("concept"), pl.coalesce(name("answer"), pl.col("answer").cast(pl.String)), separator=": "
        )
        description = (
            pl.when(pl.col("answer").is_not_null())
            .then(answered)
            .when(pl.col("code_system").is_in([*HIERARCHICAL, OMOP]))
            .then(None)
            .otherwise(pl.coalesce(name("source"), name("concept")))
        )
        mapped = used.filter(pl.col("concept").n_unique().over("code_system", "code") <= MAX_MAPPINGS).lazy()
        # So that a list in SNOMED, LOINC or RxNorm finds the concepts.
        own = names.lazy().filter(pl.col("vocabulary").is_in(["SNOMED", "LOINC", "RxNorm"]))
        return pl.concat(
            [
                terms(own, code_system=omop, code="id", parent_system="vocabulary", parent="code"),
                terms(names.lazy(), code_system=omop, code="id", description="name"),
                terms(parents.lazy(), code_system=omop, code="child", parent_system=omop, parent="above"),
                terms(
                    mapped,
                    code_system="code_system",
                    code="code",
                    description=description,
                    parent_system=omop,
                    parent="concept",
                ),
            ]
        )
