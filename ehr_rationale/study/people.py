"""What all the files say about people, merged into one row for each patient and index date."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.records import Records, Use
from ehr_rationale.schema import COHORT
from ehr_rationale.study.cohort import COVARIATE_PREFIX, shown_name
from ehr_rationale.study.follow_up import FOLLOW_UP
from ehr_rationale.study.purpose import Purpose
from ehr_rationale.study.windows import index_of

KEYS = ["patient_id", "index_date"]
_NOT_FACTS = {*KEYS, "file", "use"}
_FOR_LIFE = {
    "split": pl.String(), "birth": pl.Date(), "birth_year": pl.Float64(), "death": pl.Date(), "is_dead": pl.Boolean(),
    "seen_until": pl.Date(),
}  # fmt: skip
_ALWAYS = {name: COHORT[name] for name in ("label", "age", "sex")} | _FOR_LIFE
# Of the other facts the lowest is taken: an age given on every claim then cannot depend on claims after the index date.
_HIGHEST = ("is_dead", "seen_until")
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


def _statements(records: Records, purpose: Purpose) -> pl.DataFrame:
    """Without the columns that the design sets."""
    people = records.people
    overruled = ["index_date", "prediction_time"] if purpose.sets_index else []
    overruled += ["label", *FOLLOW_UP] if purpose.makes_labels else []
    for column in (column for column in overruled if column in people.columns):
        for file in people.drop_nulls(column)["file"].unique(maintain_order=True):
            log.warning("The %s column of %s is ignored: the study design sets it.", column, file)
    people = people.drop(*overruled, "horizon_days", strict=False)
    return people.with_columns(index_of(people.schema)) if "prediction_time" in people.columns else people


def _conflict(fact: str, purpose: Purpose) -> str | None:
    """Why two values of this fact cannot both stand, where taking either would be a guess."""
    if fact.startswith(COVARIATE_PREFIX) or (fact in FOLLOW_UP and purpose.labels_from == "follow_up"):
        return f"two values of {shown_name(fact)} for one index date. Give one, or give each its own index_date"
    return _CONFLICTS.get(fact)


def _with_fact(examples: pl.DataFrame, statements: pl.DataFrame, fact: str, purpose: Purpose) -> pl.DataFrame:
    """A fact given with an index date holds for that one; without, for all of the patient's."""
    said, keys, values = statements.drop_nulls(fact), examples.select("example", *KEYS), []
    if "index_date" in said.columns and fact not in _FOR_LIFE:
        values.append(keys.join(said.select(*KEYS, fact), on=KEYS))
        said = said.filter(pl.col("index_date").is_null())
    values.append(keys.join(said.select("patient_id", fact).unique(), on="patient_id"))
    distinct, conflict = pl.concat(values).unique(["example", fact]), _conflict(fact, purpose)
    if conflict or fact in _DOUBTS:
        twice = distinct.filter(pl.col("example").is_duplicated())["patient_id"]
        if conflict and len(twice):
            raise InputError(f"Patient {twice.min()!s} has {conflict}.")
        if len(twice):
            log.warning(_DOUBTS[fact], f"{twice.n_unique():,}")
    chosen = distinct.group_by("example").agg(pl.col(fact).max() if fact in _HIGHEST else pl.col(fact).min())
    return examples.join(chosen, on="example", how="left", maintain_order="left")


def examples_of(records: Records, purpose: Purpose) -> pl.DataFrame:
    """Sorted by patient and index date. A patient whose index date is unknown has one row, with a null."""
    statements, ids = _statements(records, purpose), records.patients.select("patient_id", "patient")
    if "index_date" in statements.columns:
        examples = ids.join(statements.select(KEYS).drop_nulls().unique(), on="patient_id", how="left")
    else:
        examples = ids.with_columns(index_date=pl.lit(purpose.index_date, None if purpose.index_date else pl.Date))
    examples = examples.sort(KEYS).with_row_index("example")
    for fact in (name for name in statements.columns if name not in _NOT_FACTS):
        examples = _with_fact(examples, statements, fact, purpose)
    absent = [pl.lit(None, kind).alias(name) for name, kind in _ALWAYS.items() if name not in examples]
    listed = statements.filter(use=Use.PATIENTS.value)["patient_id"]
    is_listed = pl.col("patient_id").is_in(listed.implode()) if len(listed) else pl.lit(True)
    return examples.with_columns(*absent, is_listed=is_listed)
