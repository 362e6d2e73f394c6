"""`evaluate --folds`: a run's recipe and its rivals, fitted afresh for each fold of its whole cohort."""

import statistics
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.baselines import rival_aucs, standings
from ehr_rationale.evaluation.folds import fold_names, holding_out
from ehr_rationale.evaluation.scored import FOLD, FOLDS, Scored
from ehr_rationale.facts.marks import Marks, read_marks
from ehr_rationale.model.fitting import check_marks, fit
from ehr_rationale.model.predictions import predictions
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.sources.tables import Input
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TEST, TRAIN, VAL
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort


class _Tested(NamedTuple):
    scores: pl.DataFrame  # example, and the model's predictions
    baselines: pl.DataFrame
    validation_aucs: dict[str, float | None]


def _marks(run: Run, rationales: Input | None) -> Marks | None:
    if rationales is not None:
        return read_marks(rationales, run.cohort, run.card.settings.reading)
    check_marks(run.card.settings, has_marks=False)
    if "marks" in run.summary.get("faithfulness", {}):
        log.warning("The run was trained with marks, which it does not keep. Give --rationales for the folds too.")
    return None


def _fit_and_test(cohort: Cohort, settings: Settings, marks: Marks | None) -> _Tested:
    done, tested = fit(cohort, settings, Observer(), marks=marks), cohort.where(split=TEST)
    predicted = pl.concat(predictions(done.model, tested)).with_columns(tested.examples["example"])
    return _Tested(predicted, standings(done, TEST), rival_aucs(standings(done, VAL), done.material.part(VAL).labels))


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
