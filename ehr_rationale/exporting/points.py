"""Which questions a card asks, and their whole points. It learns from the model's risks, and never sees a label."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.exporting.questions import Line, Question
from ehr_rationale.metrics.discrimination import expected_auc
from ehr_rationale.metrics.logistic import Logistic

MAX_LINES, MAX_CUTS = 12, 4
MIN_GAIN = 0.001  # of what the model explains. A question that adds less is not worth reading
ROUNDING_COST = 0.001  # of AUC
TOP_POINTS = range(3, 21)  # what the weightiest question may be worth


@dataclass
class _Search:
    """Forward selection by score tests, in a logistic regression on the model's risks."""

    questions: list[Question]
    answers: sparse.csc_array
    risks: Array
    _overlaps: dict[int, Array] = field(default_factory=dict)

    def fit(self, chosen: list[int]) -> tuple[Array, Array]:
        """The questions' log odds, and the examples'."""
        ones = np.ones(len(self.risks))
        design = sparse.csr_array(sparse.hstack([self.answers[:, chosen], ones[:, None]]))
        weights = Logistic(design, self.risks, ones, np.full(len(chosen) + 1, 0.01)).fit()
        return weights[:-1], design @ weights

    def misfit(self, chosen: list[int]) -> float:
        log_odds = self.fit(chosen)[1]
        return float((np.logaddexp(0, log_odds) - self.risks * log_odds).sum())

    def _overlap(self, number: int) -> Array:
        """[questions + 1]: how much each shares with this one. The last is a question that always holds."""
        if number not in self._overlaps:
            weighted = self.risks * (1 - self.risks)
            if number >= 0:
                weighted = weighted * self.answers[:, [number]].toarray()[:, 0]
            self._overlaps[number] = np.r_[self.answers.T @ weighted, weighted.sum()]
        return self._overlaps[number]

    def _gains(self, chosen: list[int]) -> Array:
        """[questions]: how much each would take off the misfit. Zero if its points would have the wrong sign."""
        slopes = self.answers.T @ (self.risks - expit(self.fit(chosen)[1]))
        held = [*chosen, -1]
        overlaps = np.array([self._overlap(number) for number in held])
        explained = (overlaps * (np.linalg.pinv(overlaps[:, held]) @ overlaps)).sum(0)
        fresh = (self._overlap(-1) - explained)[:-1].clip(min=1e-3)
        signs = np.array([question.sign for question in self.questions])
        return np.asarray((slopes * signs).clip(min=0) ** 2 / fresh / 2)

    def filled(self, chosen: list[int], least_gain: float) -> list[int]:
        tried = set(chosen)
        while True:
            cuts = Counter(self.questions[number].line for number in chosen)
            room_for_new = MAX_CUTS * (len(cuts) < MAX_LINES)
            room = [MAX_CUTS - cuts[line] if line in cuts else room_for_new for line, *_ in self.questions]
            gains = self._gains(chosen) * np.array(room, bool)
            gains[list(tried)] = 0
            if gains.max() <= least_gain:
                return chosen
            tried.add(best := int(gains.argmax()))
            weights, _ = self.fit(chosen := [*chosen, best])
            chosen = [n for n, weight in zip(chosen, weights, strict=True) if weight * self.questions[n].sign > 0]

    def without(self, chosen: list[int], line: Line) -> list[int]:
        return [number for number in chosen if self.questions[number].line != line]


def _whole(weights: Array, answers: sparse.csc_array, risks: Array) -> Array:
    """The smallest whole numbers that rank patients about as well."""

    def auc(points: Array) -> float:
        return expected_auc(risks, answers @ points, np.ones(len(risks)))

    roundings = [np.round(weights * top / np.abs(weights).max()) for top in TOP_POINTS]
    enough = auc(weights) - ROUNDING_COST
    return np.asarray(max(roundings, key=lambda points: min(auc(points), enough)))


def choose_points(questions: list[Question], answers: sparse.csc_array, risks: Array) -> dict[Question, int]:
    if not questions:
        return {}
    search = _Search(questions, answers, risks)
    unexplained = -(risks * np.log(risks) + (1 - risks) * np.log1p(-risks)).sum()
    least_gain = MIN_GAIN * (search.misfit([]) - unexplained)
    chosen = search.filled([], least_gain)
    # A line that was chosen early may have been overtaken, so each must win its place again.
    for line in dict.fromkeys(questions[number].line for number in chosen):
        chosen = min(chosen, search.filled(search.without(chosen, line), least_gain), key=search.misfit)
    if not chosen:
        return {}
    points = _whole(search.fit(chosen)[0], answers[:, chosen], risks)
    return {questions[number]: int(worth) for number, worth in zip(chosen, points, strict=True) if worth}
