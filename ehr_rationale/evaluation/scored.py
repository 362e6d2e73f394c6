"""Labelled patients beside what the model and its rivals say of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.calibration import population_weights
from ehr_rationale.metrics.discrimination import Bootstrap
from ehr_rationale.model.card import Card
from ehr_rationale.rivals.names import INCUMBENT, NAMES, SCREEN
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.follow_up import FollowUp

EXTERNAL, FOLDS = "external", "folds"
FOLD = "fold"  # the column that names each example's, under FOLDS
PATIENTS = pl.col("patient_id").n_unique()
# Someone who left before the horizon has a weight of zero, and is neither.
IS_CASE, IS_CONTROL = ((pl.col("label") == label) & (pl.col("weight") > 0) for label in (1, 0))
CASE_PATIENTS, CONTROL_PATIENTS = (pl.col("patient_id").filter(kind).n_unique() for kind in (IS_CASE, IS_CONTROL))
SMALLER_CLASS = pl.min_horizontal(CASE_PATIENTS, CONTROL_PATIENTS)
_PREDICTED = pl.exclude("patient_id", "index_date", "outside_study")


def left_early(examples: pl.DataFrame, design: Design) -> pl.Series:
    if not (design.horizon and "followup_days" in examples.columns):
        return pl.repeat(False, len(examples), eager=True)
    return pl.Series(FollowUp.of(examples).is_lost(design.horizon))


def weighted_mean(group: pl.DataFrame, column: str) -> float:
    return float(np.average(group[column].to_numpy(), weights=group["weight"].to_numpy()))


def patient_numbers(scores: pl.DataFrame) -> Array:
    return (scores["patient_id"].rank("dense") - 1).to_numpy().astype(np.int64)


def bootstrap(scores: pl.DataFrame, columns: list[str], resamples: int) -> Bootstrap:
    values = {name: scores[name].to_numpy() for name in columns}
    labels, weights = scores["label"].to_numpy(), scores["weight"].to_numpy()
    return Bootstrap(labels, values, patient_numbers(scores), weights, resamples)


@dataclass(frozen=True)
class Scored:
    cohort: Cohort
    # The cohort's examples, with the columns of `predict`, a `weight`, and a column for each rival.
    scores: pl.DataFrame
    card: Card
    split: str  # of the run; EXTERNAL for other patients, and FOLDS for its whole cohort, cross-validated
    validation_aucs: Mapping[str, float | None]  # the rivals', when they were fitted

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        predicted: pl.DataFrame,
        baselines: pl.DataFrame,
        card: Card,
        split: str,
        validation_aucs: Mapping[str, float | None],
    ) -> "Scored":
        """Both frames are in the order of the cohort's examples."""
        scores = cohort.examples.with_columns(*predicted.select(_PREDICTED), *baselines)
        aucs = dict(validation_aucs)
        # A low score, such as Glasgow's, may be the bad one.
        if (incumbent_auc := aucs.get(INCUMBENT)) is not None and incumbent_auc < 0.5:
            aucs[INCUMBENT] = 1 - incumbent_auc
            scores = scores.with_columns(-pl.selectors.by_name(INCUMBENT, require_all=False))
        scored = cls(cohort, scores, card, split, aucs)
        stands_for = population_weights(scores["label"].to_numpy(), scored.prevalence, scores["weight"].to_numpy())
        return replace(scored, scores=scores.with_columns(pl.col("weight") * stands_for))

    @property
    def is_external(self) -> bool:
        return self.split == EXTERNAL

    @property
    def prevalence(self) -> float | None:
        """An external cohort is taken as it is: --prevalence describes the training sample, not this one."""
        return None if self.is_external else self.card.settings.training.prevalence

    @property
    def rivals(self) -> list[str]:
        return [name for name in NAMES if name in self.scores.columns and not self.scores[name].has_nulls()]

    @property
    def best(self) -> str | None:
        """The rival that did best on validation. Choosing it on these patients would flatter it."""
        # The scorecard on every fact is the model's own, and no rival.
        measured = [name for name in self.rivals if name in self.validation_aucs and name != SCREEN]
        return max(measured, key=lambda name: self.validation_aucs[name] or 0, default=None)
