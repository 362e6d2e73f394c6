"""Which way each fact may move the risk.

Beside its neighbours a finding's weight can turn round: creatinine "corrects" urea, and a minor diagnosis is recorded
only when nothing worse crowds it out. Such a weight may predict, but no clinician believes it. So a disease never
lowers the risk, and any other fact keeps the direction that it has by itself.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.facts.review import Review
from ehr_rationale.metrics.logistic import Logistic
from ehr_rationale.scorecard.curves import Curve, baseline_curves
from ehr_rationale.scorecard.design import Columns
from ehr_rationale.scorecard.scorecard import EXTREMES
from ehr_rationale.tokens.examples import ID, LAST, SPAN, SPREAD, TREND, Examples

CLEAR = 2.0  # standard errors
OFF_TYPICAL, FURTHER, FAR = 0.5, 0.7, 1.1  # as normal scores
EXTREME_SHARE = 0.25
FREE, RAISING, LOWERING, UNUSED = 0, 1, -1, 2


def _expected(sample: Examples) -> list[Array]:
    """Each example's risk if nothing is known, and if age and sex are."""
    design = sparse.csr_array(np.c_[baseline_curves(sample.context), np.ones(len(sample))])
    fitted = Logistic(design, sample.labels, sample.weights, np.r_[np.ones(design.shape[1] - 1), 1e-3]).fit()
    return [np.full(len(sample), np.average(sample.labels, weights=sample.weights)), expit(design @ fitted)]


def by_itself(having: sparse.csr_array, sample: Examples, risks: Array) -> Array:
    """[columns]: by how many standard errors those who have each fare worse than the others, given their `risks`."""
    curvature, errors = sample.weights * risks * (1 - risks), sample.weights * (sample.labels - risks)
    carried = having.T @ curvature
    shares = carried / max(curvature.sum(), 1e-9)
    return np.asarray((having.T @ errors - shares * errors.sum()) / np.sqrt(np.maximum(carried * (1 - shares), 1e-6)))


def _worst(having: sparse.csr_array, sample: Examples, expected: list[Array]) -> Array:
    return np.asarray(np.max([by_itself(having, sample, risks) for risks in expected], axis=0))


def _limits(sample: Examples, tests: Array, expected: list[Array]) -> tuple[Array, Array]:
    """Twice [ids, EXTREMES]: where a test's readings begin to go with the outcome, and where they are plainly abnormal.

    Both are judged among those who had the test. Readings that clearly go with doing well are not called abnormal.
    """
    ids, owners = sample.column(ID), sample.owners()
    harmful, abnormal = np.full((2, len(tests), len(EXTREMES)), np.inf, np.float32)
    features = [way * sample.column(feature) for feature, way in EXTREMES] if tests.any() else []
    order = np.argsort(ids, kind="stable")
    edges = np.searchsorted(ids[order], np.arange(len(tests) + 1))
    for test in np.flatnonzero(tests & (np.diff(edges) > 0)):
        tokens = order[edges[test] : edges[test + 1]]
        tested, scores = sample.take(owners[tokens]), np.column_stack([own[tokens] for own in features])
        risks = [own[owners[tokens]] for own in expected]
        # Among many readings one is always extreme, so an extreme is judged against other patients' extremes.
        worst = np.quantile(scores, 1 - EXTREME_SHARE, axis=0).clip(min=OFF_TYPICAL)
        mild = np.where([feature == LAST for feature, _ in EXTREMES], OFF_TYPICAL, worst)
        for cuts in (mild + FURTHER, mild):
            is_harmful = _worst(sparse.csr_array(scores > cuts), tested, risks) > CLEAR
            harmful[test, is_harmful] = cuts[is_harmful]
        far = mild + FAR
        abnormal[test] = np.where(_worst(sparse.csr_array(scores > far), tested, risks) < -CLEAR, np.inf, far)
    return harmful, abnormal


@dataclass(frozen=True)
class Directions:
    having: Array  # [ids] the sign of having each fact, or of being given a test
    limits: Array  # [ids, EXTREMES] beyond which a test's readings are harmful
    abnormal: Array  # [ids, EXTREMES] beyond which they are at least no comfort
    review: Review

    @classmethod
    def of(cls, sample: Examples, columns: Columns, review: Review, raising_only: bool) -> "Directions":
        ids, expected = sample.column(ID), _expected(sample)
        cells = (np.ones(len(ids), np.float32), (sample.owners(), ids))
        carriers = (sparse.csr_array(cells, shape=(len(sample), len(review.raises))) @ columns.under).sign()
        having = np.where(_worst(carriers, sample, expected) < -CLEAR, LOWERING, RAISING).astype(np.int8)
        having[review.is_care] = FREE
        having[review.is_disease | review.raises | raising_only], having[review.lowers] = RAISING, LOWERING
        return cls(having, *_limits(sample, review.is_test, expected), review)

    def of_facts(self) -> tuple[Array, Array]:
        """The scorecard's signs and limits. Whatever being tested says, a normal result may go either way."""
        is_test = self.review.is_test & ~self.review.raises & ~self.review.lowers
        limits = np.where(is_test[:, None], np.minimum(self.limits, self.abnormal), -np.inf)
        return np.where(is_test, RAISING, self.having).astype(np.int8), limits

    def of_columns(self, columns: Columns) -> Array:
        """[columns]: the sign that each one's weight must have for its fact to keep its direction."""
        found, is_reviewed = np.zeros(len(columns.nodes), np.int8), self.review.raises | self.review.lowers
        high, low = np.asarray(np.isfinite(self.limits).reshape(-1, 2, 2).any(2), np.int8).T
        high, low = np.where(is_reviewed, self.having, high), low * ~is_reviewed
        for number, curve in enumerate(columns.curves):
            own = columns.curve_of == number
            nodes = columns.nodes[own]
            if curve.is_occurrence:
                # Recency and count may go either way, since a term of the wrong sign is cut off. A short span that
                # raised the risk would be a burst without its name.
                is_bound = (curve.shape == "constant") | ((curve.feature == SPAN) & ~self.review.is_test[nodes])
                found[own] = self.having[nodes] * (is_bound | is_reviewed[nodes])
            else:
                found[own] = _of_reading(curve, high[nodes], low[nodes], is_reviewed[nodes])
        return found


def _of_reading(curve: Curve, high: Array, low: Array, is_reviewed: Array) -> Array:
    if curve.feature in (TREND, SPREAD):
        return np.where(is_reviewed, UNUSED, FREE)
    # A review asks for a curve that runs one way from end to end.
    return np.asarray(
        {
            "line": high - low,
            "size": np.where(is_reviewed, UNUSED, high | low),
            "above": high,
            "below": np.where(is_reviewed, -high, low),
        }[curve.shape]
    )
