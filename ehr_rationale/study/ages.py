"""Age at the index date, and dates that nobody's life can hold."""

import datetime as dt

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.dates import is_slip
from ehr_rationale.reading.records import MAX_AGE, PLACEHOLDERS, PREGNANCY_DAYS

# SAS and Unix count from these days, on which people were also born.
_EPOCHS = [dt.date(1960, 1, 1), dt.date(1970, 1, 1)]
_AGE_TOLERANCE, _SUSPECT_AGE = 5, 100

_YEAR = pl.col("birth_year").cast(pl.Int32, strict=False).clip(1, 9999)
EARLIEST_BIRTH = pl.coalesce("birth", pl.date(_YEAR, 1, 1))
IS_UNBORN = pl.col("index_date").dt.date() < EARLIEST_BIRTH


def _as_number(date: pl.Expr) -> pl.Expr:
    return date.dt.year() * 10_000 + date.dt.month().cast(pl.Int32) * 100 + date.dt.day()


def with_ages(examples: pl.DataFrame) -> pl.DataFrame:
    """A birth date beats a stated age, unless it is `false_birth`. With only a year, the birthday is 1 July."""
    birth = pl.coalesce("birth", pl.date(_YEAR, 7, 1))
    years = ((_as_number(pl.col("index_date")) - _as_number(birth)) // 10_000).clip(0)
    disagrees = ((years - pl.col("age")).abs() > _AGE_TOLERANCE).fill_null(False)
    is_placeholder = EARLIEST_BIRTH.is_in(PLACEHOLDERS) & ((years >= _SUSPECT_AGE) | disagrees)
    is_false = (years > MAX_AGE) | is_placeholder | (EARLIEST_BIRTH.is_in(_EPOCHS) & disagrees)
    return examples.with_columns(
        age=pl.coalesce(pl.when(~is_false).then(years), "age"),
        false_birth=is_false,
        ages_disagree=disagrees & ~is_false,
    )


def report_ages(examples: pl.DataFrame) -> None:
    if count := examples["false_birth"].sum():
        log.warning(
            "Patients whose birth date is a placeholder, or gives an age over %s: %s. A stated age is used "
            "if there is one; otherwise the age is unknown.", MAX_AGE, f"{count:,}",
        )  # fmt: skip
    if count := examples["ages_disagree"].sum():
        log.warning(
            "Patients whose stated age is over %s years from the birth date's, which is used: %s.",
            _AGE_TOLERANCE, f"{count:,}",
        )  # fmt: skip


def refuse_impossible_deaths(examples: pl.DataFrame) -> None:
    for patient, death in examples.filter(is_slip(pl.col("death"), pl.col("index_date")))["patient_id", "death"].rows():
        raise InputError(
            f"Patient {patient} has the date of death {death}, which is years in the future. Such a person is neither "
            "known to be alive nor dead on a known day. Correct it, leaving the living blank."
        )


def is_misdated(entries: pl.DataFrame, examples: pl.DataFrame) -> pl.Series:
    """Which entries have a placeholder for a date, or one from before the patient's conception."""
    misdated = entries["date"] <= max(PLACEHOLDERS)
    if misdated.any():
        misdated = entries["date"].is_in(PLACEHOLDERS)
    births = examples.group_by("patient").agg(born=EARLIEST_BIRTH.min()).sort("patient")
    if births["born"].count():
        born = births["born"].gather(entries["patient"] - births["patient"][0])
        misdated |= (born - entries["date"]).dt.total_days() > PREGNANCY_DAYS
    return misdated.fill_null(False)
