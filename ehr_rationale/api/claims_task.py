"""Training on claims: the checks before it, and calibration, scoring and baselines after it."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.api.inputs import Claims
from ehr_rationale.api.scoring import baseline_scores, predictions
from ehr_rationale.api.task import Lesson
from ehr_rationale.errors import InputError, LeakError
from ehr_rationale.evaluation.faithfulness import faithfulness
from ehr_rationale.evaluation.regression import Regression
from ehr_rationale.exports import write_frames
from ehr_rationale.metrics.calibration import platt, population_weights
from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.methods.expred import MISSING_MARKS
from ehr_rationale.model.methods.scoring import logits_of
from ehr_rationale.model.networks.encoder import Blueprint
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.flow import Flow
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.tables import Input
from ehr_rationale.runs.card import Calibration, Card
from ehr_rationale.runs.model import Model, versions
from ehr_rationale.runs.run import BASELINES, COHORT, LOST_ROWS, PREDICTIONS, REGRESSION
from ehr_rationale.runs.workspace import Workspace
from ehr_rationale.schema import SPLITS, TEST, TRAIN, VAL
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.leaks import LeakAudit, audit_leaks
from ehr_rationale.study.splits import with_validation
from ehr_rationale.tokens.examples import Examples, Splits
from ehr_rationale.tokens.facts import CodeTokenizer
from ehr_rationale.tokens.marks import read_marks

AUDIT_EXAMPLES, CALIBRATION_EXAMPLES = 10_000, 200_000
_CLASSES = ("control (label 0)", "case (label 1)")


def _check_classes(cohort: Cohort) -> None:
    if len(present := cohort.examples["label"].unique()) == 1:
        raise InputError(
            f"The cohort has one class only: every patient is a {_CLASSES[present[0]]}. Training needs cases and "
            "controls; check the label column, or --outcome."
        )
    for split in SPLITS:
        present = cohort.where(split=split).examples["label"].unique()
        if len(present) < len(_CLASSES):
            found = f"The {split} split has " + (
                f"one class only, {_CLASSES[present[0]]}" if len(present) else "no patients"
            )
            if split == TRAIN:
                raise InputError(f"{found}. Correct the split column, or try another --split-seed.")
            log.warning(
                "%s, so no AUC can be measured on it. More patients, or another --split-seed, would help.", found
            )


def _check_leaks(cohort: Cohort, allowed: bool) -> LeakAudit:
    audit = audit_leaks(cohort)
    if audit.flagrant and not allowed:
        raise LeakError(f"Training stopped on a leak. {' '.join(audit.flagrant)} To train anyway, give --allow-leak.")
    for finding in audit.flagrant:
        log.warning("Training on in spite of a leak. %s", finding)
    for finding in audit.doubtful:
        log.warning("Possible leak. %s", finding)
    return audit


class ClaimsTask:
    def __init__(self, claims: Claims, rationales: Input | None, settings: Settings) -> None:
        if settings.training.method == "expred" and rationales is None:
            raise InputError(MISSING_MARKS)
        self._claims, self._rationales, self._settings = claims, rationales, settings

    def prepare(self, space: Workspace, observer: Observer) -> Lesson:
        settings, training, scratch = self._settings, self._settings.training, space.scratch()
        observer.begin("Reading claims")
        self._ledger = Flow(Scratch(scratch))
        cohort = self._claims.read(settings, self._ledger, needs_labels=True)
        self._cohort = cohort = replace(cohort, examples=with_validation(cohort.examples, settings.design.split_seed))
        observer.flow(cohort.flow)
        _check_classes(cohort)
        observer.begin("Looking for leaks")
        self._leaks = _check_leaks(cohort, training.allow_leak)
        observer.begin("Encoding histories")
        marks = None if self._rationales is None else read_marks(self._rationales, cohort, settings.reading)
        self._tokenizer = CodeTokenizer.fit(cohort, training)
        self._examples = self._tokenizer.examples(cohort, scratch / "tokens.arrow", marks)
        train, val = self._split(TRAIN), self._split(VAL)
        self._splits = Splits(train, val if len(val) else train)
        identity = (
            self._tokenizer.vocabulary.table.write_csv()
            + cohort.examples.select("patient_id", "label", "split").write_csv()
        )
        return Lesson(
            self._splits, Blueprint.new(training, self._tokenizer.space), training.audit and training.selects, identity
        )

    def _split(self, name: str) -> Examples:
        return self._examples.take(np.flatnonzero(self._cohort.examples["split"] == name))

    def conclude(
        self, method: Method, auditor: Method | None, space: Workspace, observer: Observer
    ) -> tuple[Model, dict[str, Any]]:
        observer.begin("Calibrating")
        model, cohort = self._calibrated(method), self._cohort
        observer.begin("Scoring patients", total=len(cohort.shards))
        write_frames(observer.counting(predictions(model, cohort)), space.path / PREDICTIONS)
        observer.begin("Fitting the regression")
        regression, test = Regression.fit(cohort, self._tokenizer), cohort.where(split=TEST)
        write_frames([regression.weights], space.path / REGRESSION)
        write_frames([baseline_scores(test, regression, self._tokenizer)], space.path / BASELINES)
        cohort.save(space.path / COHORT)
        self._ledger.write_lost_rows(space.path / LOST_ROWS)
        summary = {"flow": cohort.flow, "leaks": asdict(self._leaks)}
        if len(test.examples) and self._settings.training.method != "full":
            observer.begin("Auditing the rationales")
            summary["faithfulness"] = faithfulness(
                method, auditor, self._split(TEST).sample(AUDIT_EXAMPLES), model.risk
            )
        return model, summary

    def _calibrated(self, method: Method) -> Model:
        val, prevalence = self._splits.val.sample(CALIBRATION_EXAMPLES), self._settings.training.prevalence
        logits = logits_of(method, val)
        slope, intercept = platt(np.diff(logits)[:, 0], val.labels, prevalence)
        card = Card(
            kind="codes", settings=self._settings, inputs=self._tokenizer.inputs.model_dump(), versions=versions()
        )
        line = Calibration(slope=slope, intercept=intercept)
        risks = Model(card.model_copy(update={"calibration": line}), self._tokenizer, method).risk(logits)
        weights = population_weights(val.labels, prevalence)
        percentiles = np.percentile(risks, range(1, 100), weights=weights, method="inverted_cdf")
        rate = prevalence or self._cohort.examples.filter(pl.col("split") != TEST)["label"].mean()
        calibration = line.model_copy(update={"base_rate": rate, "percentiles": tuple(percentiles.tolist())})
        return Model(card.model_copy(update={"calibration": calibration}), self._tokenizer, method)
