"""Whether a study had the cases that its model needs."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.evaluation.scored import CASE_PATIENTS, SMALLER_CLASS, weighted_mean
from ehr_rationale.facts.vocabulary import RESERVED, Vocabulary
from ehr_rationale.metrics.sample_size import UNKNOWN_STRENGTH, most_r_squared, patients_needed, r_squared
from ehr_rationale.model.card import Card
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.schema import TRAIN, VAL
from ehr_rationale.scorecard.scorecard import Scorecard


class StudySize(NamedTuple):
    cases: int  # in the training split
    r_squared: float
    is_assumed: bool  # otherwise it is the model's own, on validation
    candidates: int  # parameters that could have been chosen
    cases_needed: int
    patients_needed: int
    kept: int | None  # parameters that the scorecard kept
    cases_needed_for_kept: int | None


def _rounded_up(count: float) -> int:
    """To two figures, which is all that the criteria are good for."""
    step: int = 10 ** max(0, len(str(int(count))) - 2)
    return math.ceil(count / step) * step


def study_size(
    scores: pl.DataFrame, card: Card, vocabulary: Vocabulary, scorecard: Scorecard | None
) -> StudySize | None:
    """`scores` has every example's `split`, `patient_id`, `label`, `risk` and `weight`."""
    train, val = scores.filter(split=TRAIN), scores.filter(split=VAL)
    if not train.select(SMALLER_CLASS).item():
        return None
    rate, strength = weighted_mean(train, "label"), 0.0
    if card.outcome.beats_chance and val.select(SMALLER_CLASS).item() >= MIN_PEOPLE:
        strength = r_squared(*(val[name].to_numpy() for name in ("label", "risk", "weight")))
    is_assumed = strength <= 0
    strength = UNKNOWN_STRENGTH * most_r_squared(rate) if is_assumed else strength
    people = card.facts.demographics.has_age + bool(card.facts.demographics.sexes)
    candidates, kept = len(vocabulary) - len(RESERVED), None
    if scorecard is not None:
        # Each curve is a parameter: any fact may have those of its timing, and a measurement those of its values too.
        timings = sum(curve.is_occurrence for curve in scorecard.curves) if card.facts.timing != "none" else 1
        values = sum(not curve.is_occurrence for curve in scorecard.curves)
        candidates = candidates * timings + len(vocabulary.scales) * values
        kept = sum(len(np.unique(own[own != 0])) for own in scorecard.weights.T) + len(scorecard.courses) + people
    candidates += people
    needed = patients_needed(candidates, rate, strength)
    return StudySize(
        cases=train.select(CASE_PATIENTS).item(),
        r_squared=round(strength, 3),
        is_assumed=is_assumed,
        candidates=candidates,
        cases_needed=_rounded_up(needed * rate),
        patients_needed=_rounded_up(needed),
        kept=kept,
        cases_needed_for_kept=_rounded_up(patients_needed(kept, rate, strength) * rate) if kept else None,
    )
