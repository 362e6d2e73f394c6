"""Merging and pruning tables of descriptions and parents. They can be as large as all of OMOP's vocabularies."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.vocab import titles
from ehr_rationale.vocab.systems import (
    CVX,
    DRG,
    HCPCS,
    HIERARCHICAL,
    ICD10PCS,
    KEY,
    NDC,
    canonical,
    question_of,
    system_name,
)

# A code has one row for each of its parents, or one row with none. A row without a system holds in every system.
TERMS = pl.Schema(dict.fromkeys([*KEY, "description", "parent_system", "parent"], pl.String))
_PARENT = ["parent_system", "parent"]
_CODES = pl.Schema(dict.fromkeys(KEY, pl.String))


class Dictionary(NamedTuple):
    """Terms that the user asked for by name, and so must hear about if they are of no use."""

    name: str
    terms: pl.DataFrame


Source = pl.DataFrame | pl.LazyFrame | Dictionary


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect(engine="streaming")


def _may_be_misspelled(system: pl.Expr, code: pl.Expr) -> pl.Expr:
    """Spares the millions of plain ids and well-formed codes a visit to `canonical`."""
    is_dotted = code.str.contains(r"^[A-Z0-9]\d[0-9A-Z]\.[0-9A-WYZ][0-9A-Z]*$") & ~code.str.starts_with("E")
    return (
        pl.when(system.is_in([ICD10PCS, HCPCS]))
        .then(code.str.contains(r"[^0-9A-Z]"))
        .when(system.is_in(HIERARCHICAL))
        .then(~is_dotted)
        .when(system == NDC)
        .then(~code.str.contains(r"^\d{9,11}$"))
        .otherwise(system.is_in([DRG, CVX]) | code.str.ends_with(".0"))
    )


def _respelled(terms: pl.LazyFrame, system: str, code: str) -> pl.LazyFrame:
    """The two columns, spelled as a cohort's systems and codes are."""
    spelled = _collect(terms.select(pl.col(system).drop_nulls()).unique()).to_series()
    names = {spelling: system_name(spelling) for spelling in spelled}
    terms = terms.with_columns(pl.col(system).replace(names))
    codes = terms.select(system, code).drop_nulls()
    doubtful = _collect(codes.filter(_may_be_misspelled(pl.col(system), pl.col(code))).unique())
    right = pl.Series([canonical(*pair) for pair in doubtful.iter_rows()], dtype=pl.String)
    corrections = doubtful.with_columns(corrected=right).lazy()
    corrected = terms.join(corrections, on=[system, code], how="left", maintain_order="left")
    return corrected.with_columns(pl.coalesce("corrected", code).alias(code)).drop("corrected")


def _tidied(source: Source, systems: Sequence[str]) -> pl.LazyFrame:
    frame = (source.terms if isinstance(source, Dictionary) else source).lazy()
    text = pl.col(TERMS.names()).cast(pl.String).str.strip_chars()
    terms = frame.select(text.replace("", None)).drop_nulls("code")
    everywhere = pl.LazyFrame({"code_system": systems}, schema={"code_system": pl.String})
    unplaced = terms.filter(pl.col("code_system").is_null()).drop("code_system").join(everywhere, how="cross")
    terms = pl.concat([terms.drop_nulls("code_system"), unplaced.select(TERMS.names())])
    terms = terms.with_columns(parent_system=pl.coalesce("parent_system", "code_system"))
    return _respelled(_respelled(terms, *KEY), *_PARENT)


def _edges(sources: Sequence[pl.LazyFrame]) -> pl.DataFrame:
    """A code's parents all come from the first source that gives it any."""
    is_other = (pl.col("code") != pl.col("parent")) | (pl.col("code_system") != pl.col("parent_system"))
    found: list[pl.DataFrame] = []
    for terms in sources:
        edges = terms.select(*KEY, *_PARENT).filter(is_other)
        for earlier in found:
            edges = edges.join(earlier.lazy(), on=KEY, how="anti")
        found.append(_collect(edges))
    return pl.concat(found)


def _table(sources: Sequence[pl.LazyFrame], edges: pl.DataFrame) -> pl.DataFrame:
    described = pl.concat([_collect(terms.select(*KEY, "description").drop_nulls()) for terms in sources])
    # A description is one line of plain text, without colours or the padding of a fixed-width export.
    plain = pl.col("description").str.replace_all(r"\x1b\[[\d;]*m", "").str.replace_all(r"[\p{Cc}\s]+", " ")
    described = described.with_columns(plain.str.strip_chars())
    table = described.unique(KEY, keep="first").join(edges.unique(), on=KEY, how="full", coalesce=True)
    return table.select(TERMS.names()).sort(*KEY, *_PARENT)


def merged(sources: Sequence[Source]) -> pl.DataFrame:
    tidy = [_tidied(source, []) for source in sources]
    return _table(tidy, _edges(tidy)) if tidy else pl.DataFrame(schema=TERMS)


def _with_shipped_ancestors(codes: pl.DataFrame) -> pl.DataFrame:
    icd = codes.filter(pl.col("code_system").is_in(HIERARCHICAL))
    above = [(system, node) for system, code in icd.iter_rows() for node in titles.ancestors(system, code)]
    answers = codes.filter(pl.col("code").str.contains("=")).iter_rows()
    above += [(system, question) for system, code in answers if (question := question_of(code))]
    return pl.concat([codes, pl.DataFrame(above, schema=_CODES, orient="row")]).unique()


def _reachable(codes: pl.DataFrame, edges: pl.DataFrame) -> pl.DataFrame:
    """The codes and all their ancestors, one generation at a time."""
    found = newest = _with_shipped_ancestors(codes)
    while len(newest):
        parents = edges.join(newest, on=KEY, how="semi").select(code_system="parent_system", code="parent")
        newest = _with_shipped_ancestors(parents.unique()).join(found, on=KEY, how="anti")
        found = pl.concat([found, newest])
    return found


def pruned(sources: Sequence[Source], codes: pl.DataFrame) -> pl.DataFrame:
    """As `merged`, for these codes and their ancestors. Only the parents are held whole; descriptions stream by."""
    if not sources:
        return pl.DataFrame(schema=TERMS)
    codes = codes.select(pl.col(KEY).cast(pl.String)).drop_nulls().unique()
    tidy = [_tidied(source, codes["code_system"].unique().to_list()) for source in sources]
    edges = _edges(tidy)
    wanted = _reachable(codes, edges)
    kept = [_collect(terms.join(wanted.lazy(), on=KEY, how="semi", maintain_order="left")) for terms in tidy]
    for source, terms in zip(sources, kept, strict=True):
        if isinstance(source, Dictionary) and terms.is_empty():
            log.warning(
                "%s has none of the claims' codes, so --vocabulary has no effect. The claims' systems are %s.",
                source.name,
                ", ".join(codes["code_system"].unique().sort()),
            )
    return _table([terms.lazy() for terms in kept], edges.join(wanted, on=KEY, how="semi"))
