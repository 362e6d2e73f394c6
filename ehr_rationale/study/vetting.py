"""Before anything is learned: whether a cohort can give right risks, and what they would rest on."""

from dataclasses import dataclass

import polars as pl

from ehr_rationale.errors import InputError, LeakError
from ehr_rationale.observer import log
from ehr_rationale.schema import SPLITS, TRAIN
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.leaks import LeakAudit, audit_leaks

_CLASSES = ("control (label 0)", "case (label 1)")
# With n cases, one cohort in n has an exact ratio by chance.
_FEWEST_MATCHED_CASES = 50
_MATCHED_RATIOS = range(1, 13)  # or any multiple of five: nobody draws 31 controls for each case


@dataclass(frozen=True)
class Vetted:
    settings: Settings  # with the horizon that a prepared table came with
    leaks: LeakAudit
    assumptions: tuple[str, ...]


def vet(cohort: Cohort, settings: Settings, splits: tuple[str, ...] = SPLITS, is_weighted: bool = False) -> Vetted:
    """Raises where the risks would be wrong, and tells the user the rest. Weights say what the outcome's rate is."""
    if settings.design.horizon is None and cohort.design.horizon:
        settings = settings.model_copy(update={"design": cohort.design})
    _check_classes(cohort, splits)
    leaks = _checked_leaks(cohort, settings.training.allow_leak)
    assumed = _about_the_index(cohort, settings)
    assumed += [] if is_weighted else about_the_rate(cohort, settings.training.prevalence)
    cohort.state_assumptions()
    for assumption in assumed:
        log.info("%s", assumption)
    return Vetted(settings, leaks, (*cohort.assumptions, *assumed))


def _about_the_index(cohort: Cohort, settings: Settings) -> list[str]:
    if not cohort.is_dated or cohort.has_index_dates:
        return []
    if settings.design.index_date != "none":
        raise InputError(
            "The events have dates, but there is no index date, so the model would learn from what followed the "
            "outcome. Give the day of the prediction with --index-date, --index-codes or an index_date column. "
            "If every event came before the outcome, say so with --index-date none."
        )
    return ["There is no index date, so every event is taken to have come before the outcome."]


def about_the_rate(cohort: Cohort, prevalence: float | None) -> list[str]:
    """What is assumed of the share of cases. A sample that was plainly drawn by its outcome is refused."""
    if prevalence is not None:
        return [f"Cases and controls are taken to be drawn from a population in which {prevalence:.1%} are cases."]
    labels = cohort.examples["label"]
    cases, controls = int(labels.sum()), int((labels == 0).sum())
    ratio = controls / max(cases, 1)
    if cases >= _FEWEST_MATCHED_CASES and (ratio in _MATCHED_RATIOS or (ratio > 0 and ratio % 5 == 0)):
        raise InputError(
            f"The cohort has exactly 1 case to {controls // cases} controls, as a case-control sample does, so its "
            "risks would be too high. Give the outcome's true rate with --prevalence. If the ratio is mere chance, "
            f"that is --prevalence {cases / (cases + controls):.4g}."
        )
    if cohort.design.outcome:
        return []
    return [
        "The share of cases in this cohort is taken to be the outcome's true rate. "
        "If it is a case-control sample, the risks are too high until --prevalence gives that rate."
    ]


def _check_classes(cohort: Cohort, splits: tuple[str, ...]) -> None:
    if len(present := cohort.examples["label"].unique()) == 1:
        raise InputError(
            f"The cohort has one class only: every patient is a {_CLASSES[present[0]]}. Training needs cases and "
            "controls; check the label column, or --outcome."
        )
    for split in splits:
        present = cohort.examples.filter(pl.col("split") == split)["label"].unique()
        if len(present) == len(_CLASSES):
            continue
        found = f"one class only, {_CLASSES[present[0]]}" if len(present) else "no patients"
        if split == TRAIN:
            raise InputError(f"The train split has {found}. Correct the split column, or try another --split-seed.")
        log.warning(
            "The %s split has %s, so no AUC can be measured on it. More patients, or another --split-seed, would help.",
            split, found,
        )  # fmt: skip


def _checked_leaks(cohort: Cohort, allowed: bool) -> LeakAudit:
    audit = audit_leaks(cohort)
    if audit.flagrant and not allowed:
        raise LeakError(f"Training stopped on a leak. {' '.join(audit.flagrant)} To train anyway, give --allow-leak.")
    for finding in audit.flagrant:
        log.warning("Training on in spite of a leak. %s", finding)
    for finding in audit.doubtful:
        log.warning("Possible leak. %s", finding)
    return audit
