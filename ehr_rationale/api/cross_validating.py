"""`evaluate --folds`: a run's recipe and its rivals, fitted afresh for each fold of its whole cohort."""

import statistics
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.contest import Contest
from ehr_rationale.evaluation.folds import fold_names, holding_out
from ehr_rationale.evaluation.scored import FOLD, FOLDS, Scored
from ehr_rationale.facts.marks import Marks, read_marks
from ehr_rationale.model.fitting import FactFit
from ehr_rationale.model.predictions import predictions
from ehr_rationale.networks.methods.expred import MISSING_MARKS
from ehr_rationale.networks.training.fitting import fit_method
from ehr_rationale.networks.training.processes import new_accelerator
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.sources.tables import Input
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TEST, TRAIN
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort


class _Tested(NamedTuple):
    scores: pl.DataFrame  # example, and the model's predictions
    baselines: pl.DataFrame
    validation_aucs: dict[str, float | None]


def _marks(run: Run, rationales: Input | None) -> Marks | None:
    if rationales is not None:
        return read_marks(rationales, run.cohort, run.card.settings.reading)
    if run.card.settings.training.method == "expred":
        raise InputError(MISSING_MARKS)
    if "marks" in run.summary.get("faithfulness", {}):
        log.warning("The run was trained with marks, which it does not keep. Give --rationales for the folds too.")
    return None


def _fit_and_test(cohort: Cohort, settings: Settings, marks: Marks | None) -> _Tested:
    quiet = Observer()
    encoded = FactFit.encoded(cohort, settings, quiet, marks, None)
    with Contest(encoded) as contest:
        fit = encoded.screened(quiet)
        method, _ = fit_method(fit.training_input(), new_accelerator(settings.training), quiet)
        model, tested = fit.model(method), cohort.where(split=TEST)
        predicted = pl.concat(predictions(model, tested)).with_columns(tested.examples["example"])
        standings = contest.standings(model.screen)
    return _Tested(predicted, standings.baselines, standings.validation_aucs)


def _mean_aucs(folds: list[_Tested]) -> dict[str, float | None]:
    def mean(name: str) -> float | None:
        measured = [auc for fold in folds if (auc := fold.validation_aucs.get(name)) is not None]
        return statistics.fmean(measured) if measured else None

    return {name: mean(name) for name in folds[0].validation_aucs}


def cross_validated(run: Run, count: int | None, by: str, rationales: Input | None, observer: Observer) -> Scored:
    """Every example of the run, scored by models that saw nothing of its patient. Nothing is written."""
    cohort, settings = run.cohort, run.card.settings
    if run.card.recalibration:
        log.warning("Each fold trains a new model on the local sample. That does not test the recalibrated one.")
    names, marks = fold_names(cohort, count, by, settings), _marks(run, rationales)
    folds = {name: holding_out(cohort, names == name, settings.design.split_seed) for name in names.unique().sort()}
    for name, fold in folds.items():
        if fold.where(split=TRAIN).examples["label"].n_unique() < 2:
            raise InputError(f"Without fold {name}, cases or controls are lacking to learn from. Choose other folds.")
    observer.begin("Cross-validating", total=len(folds))
    tested = [_fit_and_test(fold, settings, marks) for fold in observer.counting(folds.values())]
    predicted = pl.concat(fold.scores for fold in tested).sort("example").drop("example")
    baselines = pl.concat((fold.baselines for fold in tested), how="diagonal_relaxed").sort("example")
    named = replace(cohort, examples=cohort.examples.with_columns(names.alias(FOLD)))
    return Scored.of(named, predicted, baselines, run.card, FOLDS, _mean_aucs(tested))
