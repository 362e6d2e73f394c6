"""`explain`: one patient's or document's page. A page that the run already holds is read without torch."""

import datetime as dt
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reports.page import PatientPage, patient_page
from ehr_rationale.reports.passage import Passage
from ehr_rationale.runs.run import Run
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.systems import bare

if TYPE_CHECKING:
    from ehr_rationale.model.fitted import Model
    from ehr_rationale.reading.tables import Inputs

NEAR_CANDIDATES = 200


def explain(
    id: str,  # noqa: A002 - the name on the command line
    *,
    run: Path | str | None = None,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    text: Path | str | None = None,
    index_date: dt.date | str | None = None,
    without: str | Sequence[str] = (),
    **options: Any,
) -> PatientPage | Passage:
    """The latest index date, unless one is given. Codes in `without` are removed, and the whole model runs again."""
    opened, name = Run.open(run), str(id).strip()
    removed = [
        code.strip() for item in ([without] if isinstance(without, str) else without) for code in item.split(",")
    ]
    if opened.card.kind == "text" or text is not None:
        from ehr_rationale.api.passages import explain_document

        return explain_document(opened, name, text, removed, options)
    day = _day(index_date)
    if cohort is None:
        patient = _patient(opened.cohort, name, day)
        row = opened.cohort.examples["example"].search_sorted(patient.examples["example"][0])
        page = patient_page(opened.card, patient, opened.predictions().slice(row, 1).collect(), _split(opened, name))
        return _what_if(page, _model(opened), patient, removed) if removed else page
    model = _model(opened)
    patient = _patient(_read(model, cohort, patients, day, options), name, day)
    page = patient_page(opened.card, patient, _predicted(model, patient), _split(opened, name))
    return _what_if(page, model, patient, removed) if removed else page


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


def _read(
    model: "Model", cohort: "Inputs", patients: "Inputs | None", day: dt.date | None, options: Mapping[str, Any]
) -> Cohort:
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.reading.scratch import Scratch

    return Claims(cohort, patients).read_for(
        model.card.settings, model.codes, options, Scratch(), fallback_index_date=day
    )


def _predicted(model: "Model", patient: Cohort) -> pl.DataFrame:
    from ehr_rationale.model.predictions import predictions

    return pl.concat(predictions(model, patient))


def near_matches(wanted: str, ids: pl.Series) -> str:
    """The end of a message. Ids that share most of the wanted one's letter pairs are compared closely."""
    wanted, ids = wanted.lower(), ids.unique().sort()
    pairs = {wanted[start : start + size] for size in (1, 2, 3, 4) for start in range(min(len(wanted), 40))}
    shared = pl.sum_horizontal(0, *(pl.col("id").str.to_lowercase().str.contains(pair, literal=True) for pair in pairs))
    likely = ids.to_frame("id").sort(shared, descending=True, maintain_order=True)["id"].head(NEAR_CANDIDATES)
    likeness = {name: difflib.SequenceMatcher(None, wanted, name.lower()).ratio() for name in likely}
    near = [name for name in sorted(likeness, key=lambda name: -likeness[name])[:3] if likeness[name] >= 0.6]
    return f"Did you mean {' or '.join(near)}?" if near else f"Ids look like {ids[0]}."


def _patient(cohort: Cohort, patient_id: str, day: dt.date | None) -> Cohort:
    own = cohort.where(patient_id=patient_id).examples
    if own.is_empty():
        hint = near_matches(patient_id, cohort.examples["patient_id"])
        raise InputError(
            f"There is no patient {patient_id} in this cohort. {hint} For someone new, give --cohort FILE."
        )
    chosen = own.filter(pl.col("index_date") == day) if day else own.tail(1)
    if chosen.is_empty():
        raise InputError(
            f"Patient {patient_id} has no index date {day}. Theirs: {', '.join(map(str, own['index_date']))}."
        )
    return replace(cohort, examples=chosen)


def _what_if(page: PatientPage, model: "Model", patient: Cohort, removed: list[str]) -> PatientPage:
    spelled = {bare(code) for code in removed}
    for code in removed:
        if not any(bare(entry.code) == bare(code) for entry in page.history):
            raise InputError(
                f"Patient {page.patient_id} has no code {code} to remove. `explain --all` lists their codes."
            )
    codes = {entry.code for entry in page.history if bare(entry.code) in spelled}
    ids = patient.codes.filter(pl.col("code").is_in(codes))["code_id"].implode()
    reduced = replace(patient, shards=[shard.filter(~pl.col("code_id").is_in(ids)) for shard in patient.shards])
    again = patient_page(model.card, reduced, _predicted(model, reduced), page.split)
    return replace(again, without=sorted(codes), risk_with=page.risk)
