"""What all the files say about people, merged into one row for each patient and index date."""

import re
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.extract import Extract
from ehr_rationale.reading.sources import Source
from ehr_rationale.schema import COHORT
from ehr_rationale.settings.design import Design

KEYS = ["patient_id", "index_date"]
_NOT_FACTS = {*KEYS, "spelled_id", "rows", "start", "end", "months", "year", "birth_year", "anchor_age", "anchor_year"}
_ALWAYS = {name: COHORT[name] for name in ("label", "split", "age", "sex")} | {"birth": pl.Date(), "death": pl.Date()}
_CONFLICTS = {
    "label": "two labels for one index date. Correct it, or give each label its own index_date",
    "split": "rows in two splits, which would let the model see test patients. Put each patient in one split",
}


def _statements(source: Source, design: Design) -> pl.DataFrame:
    people = source.people
    if source.has("anchor_age", "anchor_year"):
        people = people.with_columns(birth_year=pl.col("anchor_year") - pl.col("anchor_age"))
    if "birth_year" in people.columns and not source.has("birth"):
        people = people.with_columns(birth=pl.date(pl.col("birth_year").cast(pl.Int32), 7, 1))
    unwanted = ["index_date"] * bool(design.index_date or design.index_codes) + ["label"] * bool(design.outcome)
    for column in set(unwanted) & set(people.columns):
        log.warning("The %s column of %s is ignored: the study design sets it.", column, source.name)
    ours = {*_NOT_FACTS, *_ALWAYS, "prediction_time", "followup_days", "event", "site", "incumbent"}
    bare = [name for name in people.columns if name not in ours and ":" not in name]
    return people.drop(unwanted, strict=False).rename({name: f"group:{name}" for name in bare})


def _with_fact(examples: pl.DataFrame, statements: list[pl.DataFrame], fact: str) -> pl.DataFrame:
    """A fact given with an index date holds for that one; without, for all of the patient's."""
    known = [frame.select(pl.col("^index_date$"), "patient_id", fact) for frame in statements if fact in frame.columns]
    said = pl.concat([examples.select(KEYS).clear(), *known], how="diagonal_relaxed").drop_nulls(fact)
    if fact == "split":
        said = said.with_columns(index_date=pl.lit(None, pl.Date))
    dated, undated = said.drop_nulls("index_date"), said.filter(pl.col("index_date").is_null()).drop("index_date")
    keys = examples.select("example", *KEYS)
    values = pl.concat([keys.join(dated, on=KEYS), keys.join(undated, on="patient_id")]).unique(["example", fact])
    if fact in _CONFLICTS and len(twice := values.filter(pl.col("example").is_duplicated())):
        raise InputError(f"Patient {twice['patient_id'].min()!s} has {_CONFLICTS[fact]}.")
    # Where age is given on every claim, the lowest cannot depend on claims after the index date.
    return examples.join(
        values.group_by("example").agg(pl.col(fact).min()), on="example", how="left", maintain_order="left"
    )


def examples_of(extract: Extract, design: Design) -> pl.DataFrame:
    """Sorted by patient and index date. A patient whose index date is unknown has one row, with a null."""
    sources = [*extract.claims, *extract.patients, *extract.registers]
    statements = [_statements(source, design) for source in sources]
    members = statements if extract.is_population else statements[: len(extract.claims) + len(extract.patients)]
    ids = pl.concat([frame.select("patient_id") for frame in members]).unique()
    dated = [frame.select(KEYS).drop_nulls() for frame in statements if "index_date" in frame.columns]
    if dated:
        examples = ids.join(pl.concat(dated).unique(), on="patient_id", how="left")
    else:
        examples = ids.with_columns(index_date=pl.lit(design.index_date, pl.Date))
    if examples.is_empty():
        raise InputError(f"{extract.claims[0].name} has no row with a patient id. Check --id-column.")
    _check_ids_meet(extract)
    examples = examples.sort(KEYS).with_row_index("example")
    for fact in dict.fromkeys(name for frame in statements for name in frame.columns if name not in _NOT_FACTS):
        examples = _with_fact(examples, statements, fact)
    return examples.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in _ALWAYS.items() if name not in examples
    )


def _check_ids_meet(extract: Extract) -> None:
    """One file that lost its ids' leading zeros would otherwise give everyone an empty history."""
    claimed = pl.concat([source.people["patient_id"] for source in extract.claims]).unique()
    for source in dict.fromkeys([*extract.patients, *extract.enrolment]):
        ids = source.people["patient_id"].unique()
        unmatched, unlisted = ids.filter(~ids.is_in(claimed.implode())), claimed.filter(~claimed.is_in(ids.implode()))
        loose = [side.str.strip_chars_start("0").str.to_lowercase() for side in (unmatched, unlisted)]
        if len(alike := unmatched.filter(loose[0].is_in(loose[1].implode()))):
            raise InputError(
                f"{source.name} has ids such as {alike[0]} that differ from the claims' only by leading zeros or "
                "letter case. Export the ids as text, spelled the same in both."
            )
        if len(unmatched) == len(ids) and source in extract.patients and len(claimed):
            raise InputError(f"No id in {source.name} (such as {ids[0]}) is in the claims (such as {claimed[0]}).")


def _yearly_spans(source: Source) -> pl.DataFrame:
    """Medicare gives months in a year, not which. A part year counts only where death explains it."""
    named = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", Path(source.name).name)
    if not source.has("year") and not named:
        raise InputError(f"{source.name} gives months of enrolment but no year. Put the year in the file's name.")
    year = pl.col("year").cast(pl.Int32) if source.has("year") or not named else pl.lit(int(named.group()))
    death = pl.col("death") if source.has("death") else pl.lit(None, pl.Date)
    whole = (pl.col("months") >= 12) | ((death.dt.year() == year) & (pl.col("months") >= death.dt.month()))
    return source.people.filter(whole).select("patient_id", start=pl.date(year, 1, 1), end=pl.date(year, 12, 31))


def enrolment_spans(sources: list[Source]) -> pl.DataFrame | None:
    """`patient_id`, `start` and `end`, inclusive. A null end is still open."""
    spans = [
        source.people.select("patient_id", "start", "end") if source.has("start", "end") else _yearly_spans(source)
        for source in sources
    ]
    return pl.concat(spans).drop_nulls("start") if spans else None
