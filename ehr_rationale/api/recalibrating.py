"""`recalibrate`: a new run whose risks are right for a labelled local sample. The rest is left as it is."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike, scratch_beside
from ehr_rationale.exports import check_output, write_frames
from ehr_rationale.files import replacing, write_json
from ehr_rationale.model.fitted import Model
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.profile import Profile
from ehr_rationale.monitoring.tally import inside_study
from ehr_rationale.observer import Observer, log
from ehr_rationale.privacy import floored_flow
from ehr_rationale.reading.sources.tables import Inputs
from ehr_rationale.risk.censoring import Status, statuses
from ehr_rationale.risk.recalibrating import recalibrated
from ehr_rationale.risk.recalibration import ENOUGH_CASES
from ehr_rationale.run_files import COHORT, MODEL, PREDICTIONS, REGRESSION, SUMMARY
from ehr_rationale.runs import earlier
from ehr_rationale.runs.models import save_model
from ehr_rationale.runs.rivals import load_rivals, read_validation_aucs, save_rivals
from ehr_rationale.runs.run import Run
from ehr_rationale.runs.workspace import new_run
from ehr_rationale.schema import TEST, VAL
from ehr_rationale.settings import resolve
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.follow_up import FollowUp
from ehr_rationale.study.splits import with_splits
from ehr_rationale.study.vetting import about_the_rate


def recalibrate(
    cohort: Inputs,
    *,
    out: PathLike,
    run: PathLike | None = None,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    split: str | None = None,
    prevalence: float | str | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> Path:
    """Save the new run in the folder `out`, and return it. Give `prevalence` if the sample is of cases and controls."""
    old, folder, claims = Run.open(run), Path(out), Claims(cohort, patients, enrolment)
    rate, observer = resolve({"prevalence": prevalence}).training.prevalence, observer or Observer()
    check_output(folder, [*claims.inputs(), old.path], (), options)
    if rate is None and old.card.settings.training.prevalence is not None:
        log.warning(
            "The model was trained with --prevalence, but this sample's share of cases is taken as the local rate. "
            "If it is a case-control sample too, give --prevalence."
        )
    with new_run(folder) as draft, scratch_beside(folder) as scratch:
        observer.begin("Reading claims")
        read = claims.read_for(old.card.settings, old.tokenizer, options, scratch, True, split=split, run=old)
        local, assumptions = inside_study(read), (*read.assumptions, *about_the_rate(read, rate))
        if shared := local.examples.filter(old.was_trained_on(local))["patient_id"].n_unique():
            log.warning(
                "%s of these patients were used in training, which flatters the model. See --split.", f"{shared:,}"
            )
        observer.begin("Recalibrating")
        local = _with_local_splits(local)
        model = _recalibrated(old.model, local, rate, assumptions)
        observer.begin("Scoring patients", total=len(local.shards))
        _save(old, model, local, draft, observer)
    return folder


def _with_local_splits(local: Cohort) -> Cohort:
    """Patients are held out for testing only if there are enough cases without them."""
    people = local.examples.drop("outside_study", strict=False)
    people = with_splits(people, Design()) if people["split"].has_nulls() else people
    is_test = pl.col("split") == TEST
    sizes = [people.filter(~is_test, label=label)["patient_id"].n_unique() for label in (0, 1)]
    held_out = is_test & (min(sizes) >= ENOUGH_CASES)
    return replace(
        local, examples=people.with_columns(split=pl.when(held_out).then(pl.lit(TEST)).otherwise(pl.lit(VAL)))
    )


def _statuses(model: Model, sample: Cohort) -> tuple[Status, dict[int, Status]]:
    """By the horizon, and by the earlier days for which the model gives a risk."""
    people, horizon = sample.examples, model.card.settings.design.horizon
    if not (horizon and "followup_days" in people.columns):
        return Status(people["label"].to_numpy(), np.ones(len(people))), {}
    days = [day for day, _ in model.card.outcome.earlier]
    by_day = statuses(model.codes.examples(sample), model.codes.space, FollowUp.of(people), horizon, days)
    return by_day[horizon], {day: by_day[day] for day in days}


def _recalibrated(model: Model, local: Cohort, prevalence: float | None, assumptions: tuple[str, ...]) -> Model:
    sample, card = local.where(split=VAL), model.card
    risks = pl.concat(frame["risk"] for frame in predictions(model, sample)).to_numpy()
    patients = sample.examples["patient_id"].rank("dense").to_numpy()
    held_out = local.where(split=TEST).examples["patient_id"].n_unique()
    outcome, done = recalibrated(card.outcome, risks, *_statuses(model, sample), patients, prevalence, held_out)
    if not done.enough_cases:
        log.warning(
            "There are not enough cases to recalibrate well: %s, with %s controls, where %s of each are needed. "
            "Every risk could still be too high or too low.", f"{done.cases:,}", f"{done.controls:,}", ENOUGH_CASES,
        )  # fmt: skip
    if not outcome.beats_chance:
        log.warning("The model does no better than chance on these patients, which recalibrating cannot mend.")
    training = card.settings.training.model_copy(update={"prevalence": prevalence})
    settings = card.settings.model_copy(update={"training": training})
    return replace(
        model,
        card=card.model_copy(
            update={"outcome": outcome, "recalibration": done, "settings": settings, "assumptions": assumptions}
        ),
    )


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)


def _save(old: Run, model: Model, local: Cohort, folder: Path, observer: Observer) -> None:
    for name in earlier.companions(old.model_folder):
        # All that travels with a model goes along. What recalibrating changes is then replaced.
        _copy(old.model_folder / name, folder / MODEL / name)
    if (rivals := load_rivals(old.model_folder)) and (done := model.card.recalibration):
        moved = replace(rivals, shift=rivals.shift + done.level_shift)
        save_rivals(moved, read_validation_aucs(old.model_folder), folder / MODEL)
    if old.is_whole and (old.path / REGRESSION).exists():
        _copy(old.path / REGRESSION, folder / REGRESSION)
    write_frames(observer.counting(predictions(model, local)), folder / PREDICTIONS)
    predicted = pl.scan_parquet(folder / PREDICTIONS, glob=False)
    profile = Profile.of(local, model.codes, predicted, model.card.settings.training, partial(predictions, model))
    # The model has still learned only from the ages of its own training.
    profile.model_copy(update={"ages": old.profile and old.profile.ages}).save(folder / MODEL)
    save_model(model, folder / MODEL)
    local.save(folder / COHORT)
    of_training = {name: old.summary[name] for name in ("leaks", "history") if old.is_whole and name in old.summary}
    write_json(folder / SUMMARY, {"flow": floored_flow(local.flow), **of_training})
