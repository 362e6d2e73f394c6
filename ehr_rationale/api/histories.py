"""`histories`: a cohort as a table with one row for each example, which scikit-learn can cut into folds.

A fold keeps nothing but rows, so each row carries its `study`: the settings that cut the history, and the terms that
came with the data. Without it, a saved model would read new claims through another look-back than it was fitted on.
"""

import datetime as dt
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import ValidationError

from ehr_rationale.api.inputs import Claims, PathLike
from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.observer import counted, log
from ehr_rationale.reading.sources.tables import Inputs
from ehr_rationale.schema import COHORT
from ehr_rationale.settings import SECTIONS, chosen_settings, resolve
from ehr_rationale.settings.base import Frozen
from ehr_rationale.settings.design import Design
from ehr_rationale.settings.reading import Reading
from ehr_rationale.study import windows
from ehr_rationale.study.building import SHARD_ENTRIES
from ehr_rationale.study.cohort import CODE, EVENTS, READINGS, Cohort, Part
from ehr_rationale.study.covariates import covariate_facts
from ehr_rationale.study.flow import Flow
from ehr_rationale.vocab.systems import COVARIATE
from ehr_rationale.vocab.terminology import TERMS, Terminology

HISTORY, STUDY = "history", "study"
EVENT = pl.Schema({"date": pl.Date(), **dict.fromkeys(("code", "code_system", "unit"), pl.String()), **READINGS})
_PERSON = {name: COHORT[name] for name in ("patient_id", "age", "sex")}
_NOT_HISTORIES = "X must be the table that `histories` gives, or some of its rows"


class Study(Frozen):
    reading: Reading
    design: Design
    is_dated: bool
    assumptions: tuple[str, ...] = ()
    terms: tuple[tuple[str | None, ...], ...]  # rows of TERMS


def histories(
    cohort: Inputs,
    *,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> tuple[pl.DataFrame, Array | None]:
    """`X`, with one row for each patient and index date, and the labels `y`, or None if the cohort has none.

    `options` are the settings for reading files and for the study's design. Nothing is written.
    """
    settings = resolve(options, config)
    for name in chosen_settings(options).keys() & SECTIONS["training"]:
        log.warning("The setting %s does not apply: give it to RationaleModel.", name)
    read = Claims(cohort, patients, enrolment).read(settings, Flow())
    is_labelled = read.examples["label"].count() > 0
    if is_labelled and (unlabelled := read.examples["label"].null_count()):
        log.warning("Leaving out %s with no label.", counted(unlabelled, "patient"))
        read = read.where(pl.col("label").is_not_null())
    terms = tuple(read.terminology.table.rows())
    study = Study(
        reading=settings.reading, design=read.design, is_dated=read.is_dated, assumptions=read.assumptions, terms=terms
    )
    table = pl.concat(_with_histories(part, read.codes) for part in read.parts())
    table = table.with_columns(pl.lit(study.model_dump_json(), pl.Categorical).alias(STUDY))
    return table.drop("example", "shard", "label", "death"), table["label"].to_numpy().astype(
        int
    ) if is_labelled else None


def _with_histories(part: Part, codes: pl.DataFrame) -> pl.DataFrame:
    """Covariates stay in their columns."""
    events = pl.concat([part.events, pl.DataFrame(schema=READINGS)], how="diagonal")
    events = events.hstack(codes.select(CODE)[events["code_id"]]).filter(pl.col("code_system") != COVARIATE)
    lists = events.group_by("example").agg(pl.struct(EVENT.names()).alias(HISTORY))
    people = part.examples.join(lists, on="example", how="left", maintain_order="left")
    return people.with_columns(pl.col(HISTORY).fill_null([]))


def _plain_days(index: pl.Series) -> pl.Series:
    """pandas turns days into times."""
    times = index.cast(windows.MOMENT)
    return times if (times.dt.time() > dt.time()).any() else times.dt.date()


@dataclass(frozen=True)
class Rows:
    """Rows of `histories`' table, in any order and with any repeats."""

    table: pl.DataFrame
    study: Study

    @classmethod
    def of(cls, frame: Any) -> Self:
        try:
            table = pl.from_pandas(frame) if hasattr(frame, "reset_index") else pl.DataFrame(frame)
            table = table.cast(pl.Schema({**_PERSON, HISTORY: pl.List(pl.Struct(EVENT))}))
            table = table.with_columns(_plain_days(table["index_date"]))
            studies = [Study.model_validate_json(text) for text in table[STUDY].unique().sort()]
        except (TypeError, ValueError, ValidationError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"{_NOT_HISTORIES}, with the columns {', '.join([*_PERSON, 'index_date', HISTORY, STUDY])}."
            ) from error
        if not studies:
            raise InputError("X has no rows.")
        first = studies[0]
        for other in studies[1:]:
            require_same_windows(other.design, first.design, "its other rows")
        terms = tuple(dict.fromkeys(term for study in studies for term in study.terms))
        return cls(table.drop(STUDY), first.model_copy(update={"terms": terms}))

    def cohort(self) -> Cohort:
        """Its examples are in a cohort's order, and each remembers its `row`."""
        blanks = {name: pl.lit(None, COHORT[name]) for name in ("label", "split") if name not in self.table.columns}
        people = self.table.with_columns(row=np.arange(len(self.table)), **blanks)
        people = people.sort("patient_id", "index_date", "row").with_row_index("example")
        shard = (pl.col(HISTORY).list.len().cast(pl.Int64).cum_sum() // SHARD_ENTRIES).rle_id()
        recorded = people.select("example", HISTORY).explode(HISTORY).unnest(HISTORY).drop_nulls("code")
        people = people.with_columns(shard=shard).drop(HISTORY)
        events = pl.concat([covariate_facts(people), recorded], how="diagonal")
        codes = events.select(CODE).unique().sort(CODE).with_row_index("code_id")
        events = events.join(codes, on=CODE, maintain_order="left")
        events = events.sort("example", windows.known_at(events), "code_id", maintain_order=True)
        events = events.select(*EVENTS, *(READINGS if events["value"].count() else ["time"]))
        terminology = Terminology(pl.DataFrame(list(self.study.terms), schema=TERMS, orient="row"))
        shards = [events.lazy()] * people["shard"].n_unique()
        return Cohort(
            people, codes, shards, [], self.study.is_dated, terminology, None, self.study.design, self.study.assumptions
        )


def require_same_windows(given: Design, wanted: Design, whose: str) -> None:
    for name in ("lookback", "gap", "exclude_codes"):
        if getattr(given, name) != getattr(wanted, name):
            raise InputError(
                f"X has histories cut with {name} = {getattr(given, name)}, and {whose} with {getattr(wanted, name)}. "
                "Give `histories` the same settings each time."
            )
