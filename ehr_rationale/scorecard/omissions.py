"""Why a scorecard left a fact off a patient's page."""

from enum import StrEnum

import numpy as np

from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.tokens.examples import ID, LAST, RECENCY, SCORE, Examples

QUARTILE = 0.675  # as a normal score


class Omission(StrEnum):
    SHORTCUT = "dropped, since its effect differs between sites"
    NO_EFFECT = "no effect found beyond other facts, though it may matter"
    OTHER_COURSE = "it matters only in a course of events that this record does not have"
    LOWERS = "does not raise the estimate"
    CROWDED_OUT = "stronger facts fill the page"
    LOW_STAKES = "too small to matter at so low a risk"
    TYPICAL = "its value is typical"
    FADED = "too old to matter here"
    SMALL = "too small to matter here"


def omissions(scorecard: Scorecard, examples: Examples) -> list[Omission]:
    """For each token of examples as the tokenizer gives them: the reason, should it not be shown."""
    ids, applied, threshold = examples.column(ID), scorecard.applied(examples), scorecard.rule.threshold
    sizes, stakes = scorecard.sizes(applied)
    today = scorecard.applied(examples.with_columns(**{RECENCY: examples.column(RECENCY).clip(max=0)}))
    last = examples.column(LAST) if LAST in examples.features else np.zeros(len(ids))
    of_readings = [not curve.is_occurrence for curve in scorecard.curves]
    is_measured = np.asarray(scorecard.weights[:, of_readings].any(1))
    sides = [side for course in scorecard.courses for side in (course.first, course.then) if side]
    causes = {
        Omission.SHORTCUT: scorecard.read_as[ids] != ids,
        Omission.CROWDED_OUT: sizes > threshold,
        Omission.LOW_STAKES: sizes / stakes[examples.owners()] > threshold,
        Omission.OTHER_COURSE: np.isin(ids, [id_ for side in sides for id_ in side.tokens]) & ~is_measured[ids],
        Omission.NO_EFFECT: ~scorecard.weights[ids].any(1),
        Omission.LOWERS: (applied.column(SCORE) < 0) & scorecard.rule.raising_only,
        Omission.TYPICAL: is_measured[ids] & (np.abs(last) <= QUARTILE),
        Omission.FADED: scorecard.sizes(today)[0] > threshold,
        Omission.SMALL: np.ones(len(ids), bool),
    }
    return [list(causes)[first] for first in np.argmax(list(causes.values()), axis=0)]
