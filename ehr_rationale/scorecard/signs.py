"""Which way each fact may move the risk.

Beside its neighbours a finding's weight can turn round: creatinine "corrects" urea, and a minor diagnosis is recorded
only when nothing worse crowds it out. Such a weight may predict, but no clinician believes it. So a disease never
lowers the risk, and any other fact keeps the direction that it has by itself.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.facts.review import Review
from ehr_rationale.metrics.logistic import Logistic
from ehr_rationale.scorecard.curves import Curve, baseline_curves
from ehr_rationale.scorecard.design import Columns
from ehr_rationale.scorecard.scorecard import OFF_EXTREME, OFF_LAST
from ehr_rationale.tokens.examples import HIGHEST, ID, LAST, LOWEST, SPREAD, TREND, Examples

CLEAR = 2.0  # standard errors
FREE, RAISING, LOWERING, UNUSED = 0, 1, -1, 2


def _expected(sample: Examples) -> list[Array]:
    """Each example's risk if nothing is known, and if age and sex are."""
    design = sparse.csr_array(np.c_[baseline_curves(sample.context), np.ones(len(sample))])
    fitted = Logistic(design, sample.labels, sample.weights, np.r_[np.ones(design.shape[1] - 1), 1e-3]).fit()
    return [np.full(len(sample), np.average(sample.labels, weights=sample.weights)), expit(design @ fitted)]


def by_itself(having: sparse.csr_array, sample: Examples, risks: Array) -> Array:
    """[columns]: by how many standard errors those who have each fare worse than their `risks`."""
    curvature = sample.weights * risks * (1 - risks)
    carried = having.T @ curvature
    information = np.maximum(carried * (1 - carried / max(curvature.sum(), 1e-9)), 1e-9)
    return np.asarray(having.T @ (sample.weights * (sample.labels - risks)) / np.sqrt(information))


def directions(sample: Examples, columns: Columns, review: Review) -> Array:
    """[ids, 3]: the sign of having each fact, and of its high and of its low readings."""
    ids, owners, expected = sample.column(ID), sample.owners(), _expected(sample)
    signs = np.zeros((len(review.raises), 3), np.int8)

    def having(which: Array) -> sparse.csr_array:
        cells = (np.ones(which.sum(), np.float32), (owners[which], ids[which]))
        return sparse.csr_array(cells, shape=(len(sample), len(signs)))

    def worst(matrix: sparse.csr_array) -> Array:
        return np.max([by_itself(matrix.sign(), sample, risks) for risks in expected], axis=0)

    signs[:, 0] = np.where(worst(having(np.ones(len(ids), bool)) @ columns.under) < -CLEAR, LOWERING, RAISING)
    signs[review.is_care, 0], signs[review.is_disease, 0] = FREE, RAISING
    if LAST in sample.features:
        for place, way, extreme in ((1, 1, HIGHEST), (2, -1, LOWEST)):
            lately, ever = way * sample.column(LAST) > OFF_LAST, way * sample.column(extreme) > OFF_EXTREME
            signs[:, place] = review.is_test & (np.maximum(worst(having(lately)), worst(having(ever))) > CLEAR)
    signs[review.raises], signs[review.lowers] = (RAISING, RAISING, FREE), (LOWERING, LOWERING, FREE)
    return signs


def of_tokens(signs: Array, review: Review) -> Array:
    """As the scorecard holds them. Whatever being tested says, a normal result may go either way."""
    return np.where(review.is_test[:, None] & (np.arange(3) == 0), FREE, signs).astype(np.int8)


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


def of_columns(signs: Array, columns: Columns, review: Review) -> Array:
    """[columns]: the sign that each one's weight must have for its fact to keep its direction."""
    found, is_reviewed = np.zeros(len(columns.nodes), np.int8), review.raises | review.lowers
    for number, curve in enumerate(columns.curves):
        own = columns.curve_of == number
        nodes = columns.nodes[own]
        if curve.is_occurrence:
            found[own] = signs[nodes, 0] * (columns.is_shared[own] | ~review.is_test[nodes])
        else:
            found[own] = _of_reading(curve, signs[nodes, 1], signs[nodes, 2], is_reviewed[nodes])
    return found
