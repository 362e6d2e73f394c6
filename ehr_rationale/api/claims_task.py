"""Training on claims: the checks before it, and the run's files after it."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import polars as pl

from ehr_rationale.api.assessing import assess
from ehr_rationale.api.inputs import Claims
from ehr_rationale.errors import InputError, LeakError
from ehr_rationale.evaluation.contest import Contest
from ehr_rationale.exports import write_frames
from ehr_rationale.facts.marks import read_marks
from ehr_rationale.model.fitted import Model
from ehr_rationale.model.fitting import FactFit
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.profile import Profile
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.methods.expred import MISSING_MARKS
from ehr_rationale.networks.training.fitting import TrainingInput
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Input
from ehr_rationale.runs.run import COHORT, LOST_ROWS, MODEL, PREDICTIONS
from ehr_rationale.runs.workspace import Workspace
from ehr_rationale.schema import SPLITS, TRAIN
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.leaks import LeakAudit, audit_leaks
from ehr_rationale.study.splits import with_validation

_CLASSES = ("control (label 0)", "case (label 1)")


def check_classes(cohort: Cohort, splits: tuple[str, ...] = SPLITS) -> None:
    if len(present := cohort.examples["label"].unique()) == 1:
        raise InputError(
            f"The cohort has one class only: every patient is a {_CLASSES[present[0]]}. Training needs cases and "
            "controls; check the label column, or --outcome."
        )
    for split in splits:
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


def check_leaks(cohort: Cohort, allowed: bool) -> LeakAudit:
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
        self._background = ExitStack()

    def close(self) -> None:
        self._background.close()

    def read(self, space: Workspace, observer: Observer) -> TrainingInput:
        settings, scratch = self._settings, space.scratch()
        observer.begin("Reading claims")
        self._ledger = Flow(Scratch(scratch))
        cohort = self._claims.read(settings, self._ledger, needs_labels=True)
        cohort = replace(cohort, examples=with_validation(cohort.examples, settings.design.split_seed))
        observer.flow(cohort.flow)
        check_classes(cohort)
        observer.begin("Looking for leaks")
        self._leaks = check_leaks(cohort, settings.training.allow_leak)
        marks = None if self._rationales is None else read_marks(self._rationales, cohort, settings.reading)
        encoded = FactFit.encoded(cohort, settings, observer, marks, scratch)
        self._contest = self._background.enter_context(Contest(encoded))
        self._fit = encoded.screened(observer)
        return self._fit.training_input()

    def identity(self) -> str:
        facts = self._fit.tokenizer.vocabulary.table.select("code_system", "code", "unit")
        return facts.write_csv() + self._fit.cohort.examples.select("patient_id", "label", "split").write_csv()

    def evaluate(self, method: Method, space: Workspace, observer: Observer) -> tuple[Model, dict[str, Any]]:
        observer.begin("Calibrating")
        model, cohort = self._fit.model(method), self._fit.cohort
        observer.begin("Scoring patients", total=len(cohort.shards))
        write_frames(observer.counting(predictions(model, cohort)), space.path / PREDICTIONS)
        predicted = pl.scan_parquet(space.path / PREDICTIONS, glob=False)
        profile = Profile.of(cohort, model.codes, predicted, self._settings.training, partial(predictions, model))
        profile.save(space.path / MODEL)
        cohort.save(space.path / COHORT)
        self._ledger.write_lost_rows(space.path / LOST_ROWS)
        summary: dict[str, Any] = {"flow": cohort.flow, "leaks": asdict(self._leaks)}
        summary |= assess(self._fit, model, self._contest, space.path, observer)
        has_failed = summary.get("faithfulness", {}).get("smuggling", {}).get("fires", False)
        return replace(model, card=model.card.model_copy(update={"failed_audit": has_failed})), summary
