"""OMOP's person and cohort tables."""

from dataclasses import replace

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable
from ehr_rationale.reading.plan.columns import GROUP, MEASUREMENT, CodeColumn, derived
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.faults import naming

COHORT = "COHORT"
_SEXES = {8507: "male", 8532: "female"}
_GROUPS = {
    "race": {
        8527: "White",
        8516: "Black or African American",
        8515: "Asian",
        8657: "American Indian or Alaska Native",
        8557: "Native Hawaiian or Other Pacific Islander",
    },
    "ethnicity": {38003563: "Hispanic or Latino", 38003564: "Not Hispanic or Latino"},
}
_MAX_IDS_SHOWN = 20


def person(table: SpecTable) -> Stated:
    """A month without a day counts from its first, so that no infant's record comes before the birth."""
    year, month, day = (table.number(f"{part}_of_birth") for part in ("year", "month", "day"))
    spelled = pl.concat_str(year, month, day.replace(0, None).fill_null(1), separator="-")
    born, exact = spelled.str.to_date("%Y-%m-%d", strict=False), table.day("birth_datetime")
    written = table.text("gender_source_value").str.to_lowercase()
    roles: Roles = {"patient_id": "person_id", "birth_year": "year_of_birth", "death": "death_datetime"}
    if table.column("month_of_birth", "birth_datetime"):
        roles["birth"] = pl.when(day.is_null()).then(pl.coalesce(exact, born)).otherwise(pl.coalesce(born, exact))
    if table.has("gender_concept_id"):
        sex = table.number("gender_concept_id").replace_strict(_SEXES, default=None)
        roles["sex"] = pl.coalesce(sex, pl.when(written.is_in(["m", "f", "male", "female"])).then(written))
    for group, names in _GROUPS.items():
        concept = table.number(f"{group}_concept_id").replace(0, None)
        named = pl.coalesce(
            concept.replace_strict(names, default=None), table.text(f"{group}_source_value"), concept.cast(pl.String)
        )
        if len(table.sampled(named)):
            roles[GROUP + group] = named
    return table.stated(Use.REGISTER, roles)


def _sizes(table: SpecTable) -> dict[int, int]:
    counts = table.frame.group_by(id=table.number("cohort_definition_id").fill_null(0)).len()
    with naming(table.table.name):
        return (
            dict(counts.collect(engine="streaming").sort("id").iter_rows()) if table.has("cohort_definition_id") else {}
        )


def _only(table: SpecTable, cohort: int) -> SpecTable:
    return table.with_frame(table.frame.filter(table.number("cohort_definition_id") == cohort))


def _outcomes(table: SpecTable, cohort: int) -> Stated:
    roles: Roles = {
        "patient_id": table.column("subject_id", "person_id"),
        "date": "cohort_start_date",
        "code": pl.lit(str(cohort)),
    }
    note = f"each start is the event {COHORT}:{cohort}, for --outcome"
    stated = _only(table, cohort).stated(Use.CLAIMS, roles, [CodeColumn(derived("code"), MEASUREMENT, COHORT)], note)
    columns = replace(stated.columns, roles={role: stated.columns.roles[role] for role in ("patient_id", "date")})
    return replace(stated, table=replace(stated.table, name=f"{table.table.name} (outcomes)"), columns=columns)


def cohorts(table: SpecTable, use: Use, sets_index: bool) -> list[Stated]:
    """One table holds a study's target, comparator and outcome, so the one that gives index dates must be chosen."""
    target, outcome = table.reading.cohort_definition_id, table.reading.outcome_cohort_id
    sizes = _sizes(table)
    shown = ", ".join(
        f"{cohort} ({rows:,} row{'s' * (rows != 1)})" for cohort, rows in list(sizes.items())[:_MAX_IDS_SHOWN]
    )
    for option, chosen in (("--cohort-definition-id", target), ("--outcome-cohort-id", outcome)):
        if chosen is not None and chosen not in sizes:
            raise InputError(
                f"{table.table.name} has no cohort_definition_id {chosen}. It has {shown or 'none'}. Check {option}."
            )
    tables = [] if outcome is None else [_outcomes(table, outcome)]
    others = [cohort for cohort in sizes if cohort != outcome] if target is None else [target]
    if target is None and sizes and (not others or (sets_index and use == Use.REGISTER)):
        return tables
    if len(others) > 1:
        raise InputError(
            f"{table.table.name} holds several cohorts: cohort_definition_id {shown}. "
            "Choose the one whose start is the index date with --cohort-definition-id."
        )
    members = _only(table, others[0]) if len(sizes) > 1 else table
    roles: Roles = {"patient_id": table.column("subject_id", "person_id"), "index_date": "cohort_start_date"}
    return [*tables, members.stated(use if target is None else Use.PATIENTS, roles)]
