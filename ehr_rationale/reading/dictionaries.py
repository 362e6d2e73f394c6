"""The user's own --vocabulary: a table of `code_system`, `code`, `description` and `parent`."""

import re

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells import values
from ehr_rationale.reading.sources.tables import Table, naming
from ehr_rationale.vocab import systems
from ehr_rationale.vocab.systems import HIERARCHICAL, KEY, system_name
from ehr_rationale.vocab.terms import TERMS, Dictionary

# Case, spaces and punctuation aside. Earlier names win.
_NAMES = {
    "code": ["code", "conceptcode", "icdcode", "itemid"],
    "code_system": ["codesystem", "system", "vocabularyid", "vocabulary", "icdversion"],
    "description": ["description", "conceptname", "longtitle", "display", "title", "name", "label"],
    "parent": ["parent", "parents", "parentcode", "parentcodes"],
    "parent_system": ["parentsystem", "parentcodesystem"],
}
_UNNAMED_SYSTEMS = (systems.OTHER, systems.SOME_DRUG, systems.SOME_PROCEDURE, systems.LAB)


def _simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_vocabulary_header(fields: list[str]) -> bool:
    """For finding the header under a title."""
    names = set(map(_simplified, fields))
    return bool(names & set(_NAMES["code"])) and bool(names & {*_NAMES["description"], *_NAMES["parent"]})


def _columns(table: Table) -> dict[str, str]:
    if not is_vocabulary_header(table.header):
        raise InputError(
            f"{table.name} is no vocabulary: it needs a column named code, with description, parent or both. "
            "A code_system column is optional."
        )
    header = {_simplified(name): name for name in table.header}
    found = {role: [header[name] for name in names if name in header] for role, names in _NAMES.items()}
    return {role: names[0] for role, names in found.items() if names}


def _as_text(column: pl.Series, where: str) -> pl.Series:
    """Only a column of floats loses its `.0`: as text, 428.0 is a code."""
    if column.dtype.is_numeric():
        return values.whole(column, where)
    text = column.list.join(";") if column.dtype == pl.List(pl.String) else column
    return values.code_text(text, where)


def _read(table: Table) -> pl.DataFrame:
    columns = _columns(table)
    with naming(table.name):
        raw = table.frame.select(**{role: pl.col(name) for role, name in columns.items()}).collect()
    terms = raw.select(_as_text(raw[role], f"Column '{name}' of {table.name}") for role, name in columns.items())
    terms = terms.with_columns(pl.lit(None, pl.String).alias(role) for role in TERMS if role not in columns)
    for role in ("code_system", "parent_system"):
        names = {spelling: system_name(spelling) for spelling in terms[role].drop_nulls().unique()}
        terms = terms.with_columns(pl.col(role).replace(names))
    is_icd = pl.col("code_system").is_in(HIERARCHICAL).any()
    if raw["code"].dtype.is_numeric() and terms.select(is_icd).item():
        raise InputError(f"{table.name} stores ICD codes as numbers, which loses their zeros. Save the column as text.")
    terms = terms.filter(pl.col("code") != columns["code"])  # blank rows, and a header that was repeated
    if terms.is_empty():
        raise InputError(f"{table.name} has a header but no codes. Export it again.")
    return terms.select(TERMS.names())


def _in_one_system(terms: pl.DataFrame) -> pl.DataFrame:
    """The codes that only one of the file's systems has."""
    codes = terms.select(KEY).drop_nulls().unique()
    return codes.filter(pl.col("code").is_unique())


def _with_parents_placed(terms: pl.DataFrame) -> pl.DataFrame:
    """A parent is in the system written before it (`ATC:A10`), or the only one that lists it, or else its child's."""
    parent = pl.col("parent")
    terms = terms.with_columns(parent.fill_null("").str.replace_all("|", ";", literal=True).str.split(";"))
    terms = terms.explode("parent").with_columns(parent.str.strip_chars().replace("", None))
    listed = _in_one_system(terms).select(listed_system="code_system", parent="code")
    terms = terms.join(listed, on="parent", how="left", maintain_order="left")
    terms = terms.with_columns(parent.str.extract_groups(r"^(?<prefix>[^:/]+)[:/]+(?<rest>.+)$").alias("parts"))
    terms = terms.unnest("parts")
    own = set(terms["code_system"].unique())
    prefixes = terms["prefix"].drop_nulls().unique()
    named = {text: system_name(text) for text in prefixes if systems.is_known_system(text) or system_name(text) in own}
    is_prefixed = pl.col("prefix").is_in(list(named)) & pl.col("listed_system").is_null()
    prefix_system = pl.when(is_prefixed).then(pl.col("prefix").replace(named))
    return terms.select(
        *KEY,
        "description",
        parent_system=pl.coalesce("parent_system", prefix_system, "listed_system", "code_system"),
        parent=pl.when(is_prefixed).then("rest").otherwise(parent),
    )


def _for_unnamed_systems(terms: pl.DataFrame) -> pl.DataFrame:
    """Claims often do not say that a code is SNOMED's. Where the vocabulary has one such code, that is the one."""
    named = terms.filter(~pl.col("code_system").is_in(HIERARCHICAL))
    named = named.join(_in_one_system(terms), on=KEY, how="semi")
    # As the child of its named twin, the code is found by `SNOMED:...` too, and has the twin's ancestors.
    twins = named.select("code", "description", parent_system="code_system", parent="code").unique(maintain_order=True)
    return pl.DataFrame({"code_system": _UNNAMED_SYSTEMS}).join(twins, how="cross").select(TERMS.names())


def read_vocabulary(table: Table) -> Dictionary:
    """Without a code_system column, a row holds for that code in every system."""
    terms = _with_parents_placed(_read(table))
    return Dictionary(table.name, pl.concat([terms, _for_unnamed_systems(terms)]))
