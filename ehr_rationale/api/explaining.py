"""`explain`: one patient's or document's page."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.api.replaying import replayed
from ehr_rationale.api.scoring_options import warn_of_unused, warn_without_cohort
from ehr_rationale.errors import InputError
from ehr_rationale.model.predictions import predictions
from ehr_rationale.observer import log
from ehr_rationale.reports.over_time import points_of
from ehr_rationale.reports.page import PatientPage
from ehr_rationale.reports.page_making import patient_pages, with_own_codes
from ehr_rationale.reports.passage import Passage
from ehr_rationale.reports.reasons import moment, when
from ehr_rationale.reports.wording import near_matches
from ehr_rationale.runs.run import Run
from ehr_rationale.settings.design import as_index_time
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.systems import bare

if TYPE_CHECKING:
    from ehr_rationale.reading.sources.tables import Input, Inputs

MOST_LISTED = 12  # index dates, in a message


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
    over_time: bool = False,
    **options: Any,
) -> PatientPage | Passage:
    """The latest index date, unless one is given. Codes in `without` are removed, and the whole model runs again.

    `why` names codes, or words of their titles, and the page answers why each is or is not among the reasons.
    With `over_time` it also has the risk as it was after each event.
    """
    opened, name, removed = Run.open(run), str(id).strip(), _items(without)
    if opened.card.kind == "text" or text is not None:
        from ehr_rationale.api.passages import explain_document

        given = {"cohort": cohort, "patients": patients, "enrolment": enrolment, "index_date": index_date, "why": why}
        warn_of_unused(given | {"over_time": over_time}, "it is for claims, not text")
        return explain_document(opened, name, text, removed, options)
    if over_time and opened.card.facts.timing == "none":
        raise InputError("--over-time needs dated events, and this model was trained on codes with no dates.")
    time, files, lookback = _index_time(index_date), (cohort, patients, enrolment), opened.card.settings.design.lookback
    if cohort is None:
        warn_without_cohort(opened, {"patients": patients, "enrolment": enrolment}, options)
    patient = _patient(opened.cohort if cohort is None else _read(opened, files, time, options), name, time)
    page = _page(opened, patient, is_saved=cohort is None)
    if codes := _recorded_as(page, removed):
        page = replace(_page(opened, _without(patient, codes), is_saved=False), without=codes, risk_with=page.risk)
    if over_time:
        if lookback and cohort is None:
            log.info("The run keeps no events from before the look-back. Give --cohort to include them.")
        elif lookback:
            patient = _patient(_read(opened, files, time, options, has_lookback=False), name, page.index_date)
        reads_times = opened.card.facts.grain == "time"
        earlier = _predicted(opened, replayed(_without(patient, codes), opened.card.settings.design, reads_times))
        page = replace(page, over_time=points_of(earlier.to_dicts()), lacks_older=bool(lookback) and cohort is None)
    return replace(page, answers=[answer for asked in _items(why) for answer in page.answer(asked)])


def page_of(run: Run, patient_id: str, cohort: Cohort | None) -> PatientPage:
    """A patient of `cohort` or, without one, of the run, at their latest index date."""
    return _page(run, _patient(cohort or run.cohort, patient_id, None), is_saved=cohort is None)


def pages_of(run: Run, cohort: Cohort, predicted: pl.DataFrame) -> list[PatientPage]:
    """A page for each of the cohort's examples. `predicted` has their rows, in the same order."""
    return list(patient_pages(run, cohort, predicted))


def _page(run: Run, patient: Cohort, is_saved: bool) -> PatientPage:
    if not is_saved:
        return next(patient_pages(run, patient, _predicted(run, patient)))
    row = run.cohort.examples["example"].search_sorted(patient.examples["example"][0])
    return next(patient_pages(run, patient, run.predictions().slice(row, 1).collect()))


def _predicted(run: Run, patient: Cohort) -> pl.DataFrame:
    return pl.concat(predictions(run.model, patient))


def _items(given: str | Sequence[str]) -> list[str]:
    listed = [given] if isinstance(given, str) else given
    return [part.strip() for item in listed for part in item.split(",") if part.strip()]


def _index_time(given: dt.date | str | None) -> dt.date | None:
    try:
        time = as_index_time(given)
    except ValueError as error:
        raise InputError(f"--index-date {given} is not a date: {error}.") from error
    return time if isinstance(time, dt.date) else None


def _read(
    run: Run, files: tuple[Any, Any, Any], time: dt.date | None, options: Mapping[str, Any], has_lookback: bool = True
) -> Cohort:
    """Without the look-back, the histories are longer than any in training, and are not compared with those."""
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.reading.scratch import Scratch

    settings = run.card.settings
    if not has_lookback:
        settings = settings.model_copy(update={"design": settings.design.model_copy(update={"lookback": None})})
    return Claims(*files).read_for(
        settings, run.tokenizer, options, Scratch(), fallback_index_date=time, run=run if has_lookback else None
    )


def _patient(cohort: Cohort, patient_id: str, time: dt.date | None) -> Cohort:
    """At that index time or, given a day that has several, at the last of them."""
    chosen = own = cohort.where(patient_id=patient_id).examples
    if own.is_empty():
        hint = near_matches(patient_id, cohort.examples["patient_id"])
        raise InputError(
            f"There is no patient {patient_id} in this cohort. {hint} For someone new, or someone whom the study "
            "left out, give --cohort FILE."
        )
    if time is not None:
        chosen = own.filter(pl.col("index_date").cast(pl.Datetime("us")) == moment(time))
    if chosen.is_empty() and not isinstance(time, dt.datetime):
        chosen = own.filter(pl.col("index_date").dt.date() == time)
    if time is not None and chosen.is_empty():
        theirs = ", ".join(map(when, own["index_date"].drop_nulls().tail(MOST_LISTED))) or "none"
        raise InputError(f"Patient {patient_id} has no index date {when(time)}. Their latest: {theirs}.")
    return with_own_codes(replace(cohort, examples=chosen.tail(1)))


def _recorded_as(page: PatientPage, asked: Sequence[str]) -> list[str]:
    """The patient's own spellings of these codes. A covariate answers to its name, and a concept's codes to theirs."""
    names = {e.code: {bare(name) for name in (e.code, e.code.split("=")[0], e.concept or e.code)} for e in page.history}
    for code in asked:
        if not any(bare(code) in own for own in names.values()):
            raise InputError(
                f"Patient {page.patient_id} has no code {code} to remove. `explain --all` lists their codes."
            )
    return sorted(code for code, own in names.items() if own & set(map(bare, asked)))


def _without(patient: Cohort, codes: list[str]) -> Cohort:
    ids = patient.codes.filter(pl.col("code").is_in(codes))["code_id"].implode()
    return replace(patient, shards=[shard.filter(~pl.col("code_id").is_in(ids)) for shard in patient.shards])
