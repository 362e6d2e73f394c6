"""What all the files say about people, merged into one row for each patient and index date."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.centuries import with_centuries
from ehr_rationale.reading.entries import Source
from ehr_rationale.reading.extract import Extract
from ehr_rationale.reading.ids import check_spellings
from ehr_rationale.schema import COHORT
from ehr_rationale.study.cohort import COVARIATE_PREFIX, shown_name
from ehr_rationale.study.purpose import FOLLOW_UP, Purpose

KEYS = ["patient_id", "index_date"]
_NOT_FACTS = {*KEYS, "spelled_id", "rows", "start", "end", "months", "year", "anchor_age", "anchor_year"}
_ALWAYS = {name: COHORT[name] for name in ("label", "split", "age", "sex")} | {
    "birth": pl.Date(), "birth_year": pl.Float64(), "death": pl.Date(),
}  # fmt: skip
_CONFLICTS = {
    "label": "two labels for one index date. Correct it, or give each label its own index_date",
    "split": "rows in two splits, which would let the model see test patients. Put each patient in one split",
}
_SHARED = "If a family shares an id, its histories are merged: give each person their own."
_DOUBTS = {
    "site": "Patients at several sites: %s. Each counts at the first by name.",
    "birth": f"Patient ids with several dates of birth: %s. The earliest is used. {_SHARED}",
    "birth_year": f"Patient ids with several years of birth: %s. The earliest is used. {_SHARED}",
    "sex": f"Patient ids with more than one sex: %s. The first by name is used. {_SHARED}",
}


def _overruled(purpose: Purpose) -> list[str]:
    """The columns that the design sets."""
    columns = ["index_date"] if purpose.sets_index else []
    if purpose.labels_from != "label":
        columns.append("label")
    if purpose.makes_labels and purpose.design.time_to_event:
        columns += FOLLOW_UP
    return columns


def _statements(source: Source, claims: list[Source], purpose: Purpose) -> pl.DataFrame:
    people = with_centuries(source, claims)
    if source.has("anchor_age", "anchor_year"):
        people = people.with_columns(birth_year=pl.col("anchor_year") - pl.col("anchor_age"))
    overruled = [column for column in _overruled(purpose) if column in people.columns]
    for column in overruled:
        log.warning("The %s column of %s is ignored: the study design sets it.", column, source.name)
    return people.drop(overruled)


def _conflict(fact: str, purpose: Purpose) -> str | None:
    """Why two values of this fact cannot both stand, where taking either would be a guess."""
    if fact.startswith(COVARIATE_PREFIX) or (fact in FOLLOW_UP and purpose.labels_from == "follow_up"):
        return f"two values of {shown_name(fact)} for one index date. Give one, or give each its own index_date"
    return _CONFLICTS.get(fact)


def _with_fact(examples: pl.DataFrame, statements: list[pl.DataFrame], fact: str, purpose: Purpose) -> pl.DataFrame:
    """A fact given with an index date holds for that one; without, for all of the patient's."""
    known = [frame.select(name for name in (*KEYS, fact) if name in frame) for frame in statements if fact in frame]
    said = pl.concat([examples.select(KEYS).clear(), *known], how="diagonal_relaxed").drop_nulls(fact)
    if fact in ("split", "birth", "birth_year", "death"):
        said = said.with_columns(index_date=pl.lit(None, pl.Date))
    dated, undated = said.drop_nulls("index_date"), said.filter(pl.col("index_date").is_null()).drop("index_date")
    keys = examples.select("example", *KEYS)
    values = pl.concat([keys.join(dated, on=KEYS), keys.join(undated.unique(), on="patient_id")])
    values = values.unique(["example", fact])
    conflict = _conflict(fact, purpose)
    if conflict or fact in _DOUBTS:
        twice = values.filter(pl.col("example").is_duplicated())["patient_id"]
        if conflict and len(twice):
            raise InputError(f"Patient {twice.min()!s} has {conflict}.")
        if len(twice):
            log.warning(_DOUBTS[fact], f"{twice.n_unique():,}")
    # Where age is given on every claim, the lowest cannot depend on claims after the index date.
    lowest = values.group_by("example").agg(pl.col(fact).min())
    return examples.join(lowest, on="example", how="left", maintain_order="left")


def examples_of(extract: Extract, purpose: Purpose) -> pl.DataFrame:
    """Sorted by patient and index date. A patient whose index date is unknown has one row, with a null."""
    sources = [*extract.claims, *extract.patients, *extract.registers]
    statements = [_statements(source, extract.claims, purpose) for source in sources]
    members = statements if extract.is_population else statements[: len(extract.claims) + len(extract.patients)]
    ids = pl.concat([frame.select("patient_id") for frame in members]).unique()
    dated = [frame.select(KEYS).drop_nulls() for frame in statements if "index_date" in frame.columns]
    if dated:
        examples = ids.join(pl.concat(dated).unique(), on="patient_id", how="left")
    else:
        examples = ids.with_columns(index_date=pl.lit(purpose.index_date, pl.Date))
    if examples.is_empty():
        raise InputError(f"{extract.claims[0].name} has no row with a patient id. Check --id-column.")
    _check_ids_meet(extract)
    examples = examples.sort(KEYS).with_row_index("example")
    for fact in dict.fromkeys(name for frame in statements for name in frame.columns if name not in _NOT_FACTS):
        examples = _with_fact(examples, statements, fact, purpose)
    absent = [pl.lit(None, kind).alias(name) for name, kind in _ALWAYS.items() if name not in examples]
    is_listed = pl.col("patient_id").is_in(_ids(extract.patients).implode()) if extract.patients else pl.lit(True)
    return examples.with_columns(*absent, is_listed=is_listed)


def _ids(sources: list[Source]) -> pl.Series:
    return pl.concat([source.people["patient_id"] for source in sources]).unique().sort()


def _check_ids_meet(extract: Extract) -> None:
    check_spellings(extract.all())
    if extract.patients and len(claimed := _ids(extract.claims)):
        _check_patients_have_claims(extract.patients, claimed)


def _check_patients_have_claims(patients: list[Source], claimed: pl.Series) -> None:
    """Files with the same columns are parts of one list, and one part may well have nobody with a claim."""
    lists: dict[frozenset[str], list[Source]] = {}
    for source in patients:
        lists.setdefault(frozenset(source.people.columns), []).append(source)
    some_have_claims = _ids(patients).is_in(claimed.implode()).any()
    for parts in lists.values():
        ids = _ids(parts)
        if len(ids) and not ids.is_in(claimed.implode()).any():
            problem = f"No id in {parts[0].name} (such as {ids[0]}) is in the claims (such as {claimed[0]})."
            if not some_have_claims:
                raise InputError(problem)
            log.warning("%s Its patients have empty histories.", problem)
