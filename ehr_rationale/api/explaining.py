"""`explain`: one patient's or document's page. A page that the run already holds is read without torch."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.api.scoring_options import warn_of_unused, warn_without_cohort
from ehr_rationale.errors import InputError
from ehr_rationale.reports.page import PatientPage
from ehr_rationale.reports.page_making import patient_page
from ehr_rationale.reports.passage import Passage
from ehr_rationale.reports.wording import near_matches
from ehr_rationale.runs.run import Run
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.systems import bare

if TYPE_CHECKING:
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.model.fitted import Model
    from ehr_rationale.reading.sources.tables import Input, Inputs


def explain(
    id: str,  # noqa: A002 - the name on the command line
    *,
    run: Path | str | None = None,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    enrolment: "Inputs | None" = None,
    text: "Input | None" = None,
    index_date: dt.date | str | None = None,
    without: str | Sequence[str] = (),
    why: str | Sequence[str] = (),
    **options: Any,
) -> PatientPage | Passage:
    """The latest index date, unless one is given. Codes in `without` are removed, and the whole model runs again.

    `why` names codes, or words of their titles, and the page answers why each is or is not among the reasons.
    """
    opened, name, removed = Run.open(run), str(id).strip(), _items(without)
    if opened.card.kind == "text" or text is not None:
        from ehr_rationale.api.passages import explain_document

        given = {"cohort": cohort, "patients": patients, "enrolment": enrolment, "index_date": index_date, "why": why}
        warn_of_unused(given, "it is for claims, not text")
        return explain_document(opened, name, text, removed, options)
    day = _day(index_date)
    if cohort is None:
        warn_without_cohort(opened, {"patients": patients, "enrolment": enrolment}, options)
        page = page_of(opened, name, None, day, removed)
    else:
        from ehr_rationale.api.inputs import Claims

        page = page_of(opened, name, _read(opened, Claims(cohort, patients, enrolment), day, options), day, removed)
    return replace(page, answers=[answer for asked in _items(why) for answer in page.answer(asked)])


def page_of(
    run: Run, patient_id: str, cohort: Cohort | None, day: dt.date | None = None, removed: Sequence[str] = ()
) -> PatientPage:
    """A patient of `cohort` or, without one, of the run."""
    load = cache(partial(_model, run))
    patient = _patient(cohort or run.cohort, patient_id, day)
    if cohort is None:
        row = run.cohort.examples["example"].search_sorted(patient.examples["example"][0])
        predicted = run.predictions().slice(row, 1).collect()
    else:
        predicted = _predicted(load(), patient)
    page = patient_page(run, patient, predicted, _split(run, patient_id))
    if not removed:
        return page
    codes = _recorded_as(page, removed)
    patient = _without(patient, codes)
    again = patient_page(run, patient, _predicted(load(), patient), page.split)
    return replace(again, without=codes, risk_with=page.risk)


def pages_of(run: Run, cohort: Cohort, predicted: pl.DataFrame) -> list[PatientPage]:
    """A page for each of the cohort's examples. `predicted` has their rows, in the same order."""
    patients = (_with_own_codes(replace(cohort, examples=row)) for row in cohort.examples.iter_slices(1))
    return [
        patient_page(run, patient, row, _split(run, row["patient_id"][0]))
        for patient, row in zip(patients, predicted.iter_slices(1), strict=True)
    ]


def _items(given: str | Sequence[str]) -> list[str]:
    listed = [given] if isinstance(given, str) else given
    return [part.strip() for item in listed for part in item.split(",") if part.strip()]


def _day(value: dt.date | str | None) -> dt.date | None:
    try:
        return dt.date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"--index-date {value} is not a date. Write it as 2024-01-31.") from error


def _split(run: Run, patient_id: str) -> str | None:
    return next(iter(run.cohort.where(patient_id=patient_id).examples["split"]), None) if run.is_whole else None


def _model(run: Run) -> "Model":
    from ehr_rationale.runs.models import load_model

    return load_model(run.model_folder)


def _read(run: Run, claims: "Claims", day: dt.date | None, options: Mapping[str, Any]) -> Cohort:
    from ehr_rationale.reading.scratch import Scratch

    return claims.read_for(run.card.settings, run.tokenizer, options, Scratch(), fallback_index_date=day, run=run)


def _predicted(model: "Model", patient: Cohort) -> pl.DataFrame:
    from ehr_rationale.model.predictions import predictions

    return pl.concat(predictions(model, patient))


def _patient(cohort: Cohort, patient_id: str, day: dt.date | None) -> Cohort:
    own = cohort.where(patient_id=patient_id).examples
    if own.is_empty():
        hint = near_matches(patient_id, cohort.examples["patient_id"])
        raise InputError(
            f"There is no patient {patient_id} in this cohort. {hint} For someone new, or someone whom the study "
            "left out, give --cohort FILE."
        )
    chosen = own.filter(pl.col("index_date") == day) if day else own.tail(1)
    if chosen.is_empty():
        raise InputError(
            f"Patient {patient_id} has no index date {day}. Theirs: {', '.join(map(str, own['index_date']))}."
        )
    return _with_own_codes(replace(cohort, examples=chosen))


def _with_own_codes(patient: Cohort) -> Cohort:
    """Looking up a whole cohort's codes would take longer than all the rest of a page."""
    (part,) = patient.parts()
    codes = patient.codes.join(part.events, on="code_id", how="semi", maintain_order="left")
    events = part.events.with_columns(code_id=codes["code_id"].search_sorted(part.events["code_id"]))
    return replace(
        patient,
        examples=patient.examples.with_columns(pl.col("shard") * 0),
        codes=codes.drop("code_id").with_row_index("code_id"),
        shards=[events.lazy()],
    )


def _recorded_as(page: PatientPage, asked: Sequence[str]) -> list[str]:
    """The patient's own spellings of these codes. A covariate answers to its name, whatever its level."""
    found: set[str] = set()
    for code in asked:
        own = {entry.code for entry in page.history if bare(code) in (bare(entry.code), bare(entry.code.split("=")[0]))}
        if not own:
            raise InputError(
                f"Patient {page.patient_id} has no code {code} to remove. `explain --all` lists their codes."
            )
        found |= own
    return sorted(found)


def _without(patient: Cohort, codes: list[str]) -> Cohort:
    ids = patient.codes.filter(pl.col("code").is_in(codes))["code_id"].implode()
    return replace(patient, shards=[shard.filter(~pl.col("code_id").is_in(ids)) for shard in patient.shards])
