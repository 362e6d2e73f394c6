"""Pairs of codes that the data cannot tell apart."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.tokens.examples import ID, SCORE, Examples, TokenSpace

MAX_EXAMPLES = 50_000
MIN_TERM, MIN_CORRELATION = 0.1, 0.4
# Standard errors. The usual two are too few, since these same patients made the first look the better of the pair.
CLEAR_SCORE = 3.0


def twins(scorecard: Scorecard, train: Examples, space: TokenSpace) -> list[tuple[int, int]]:
    """The first is a reason, and would have no clear effect if the second, which goes with it, were fitted too."""
    assert space.is_measured is not None
    sample = scorecard.applied(train.sample(MAX_EXAMPLES))
    ids, scores, size = sample.column(ID), sample.column(SCORE), len(space.is_measured)
    present = sparse.csc_array((np.ones(len(ids)), (sample.owners(), ids)), shape=(len(sample), size)).sign()
    terms = np.bincount(ids, scores, size) / np.maximum(np.bincount(ids, minlength=size), 1)
    reasons = np.flatnonzero((np.abs(terms) >= MIN_TERM) & ~space.is_measured)
    pairs = (present[:, reasons].T @ present).tocoo()
    is_candidate = (pairs.data >= MIN_PEOPLE) & (pairs.col != space.unknown) & ~space.is_measured[pairs.col]
    is_candidate &= reasons[pairs.row] != pairs.col
    if not is_candidate.any():
        return []
    rows, other = pairs.row[is_candidate], pairs.col[is_candidate]
    one = reasons[rows]

    # One Newton step from the scorecard's fit, for each pair with an intercept.
    risks = expit(scorecard.log_odds(sample))
    curvatures, errors = sample.weights * risks * (1 - risks), sample.weights * (sample.labels - risks)
    total, carried = curvatures.sum(), present.T @ curvatures
    spreads = np.sqrt(np.maximum(carried * (1 - carried / total), 1e-9))
    together = (present[:, reasons].T @ sparse.diags_array(curvatures) @ present).tocsr()[rows, other]
    correlation = (together - carried[one] * carried[other] / total) / (spreads[one] * spreads[other])
    slopes = (present.T @ errors - carried * errors.sum() / total) / spreads
    apart = np.sqrt(np.maximum(1 - correlation**2, 1e-9))
    evidence = terms[one] * spreads[one] * apart + (slopes[one] - correlation * slopes[other]) / apart
    found = (correlation >= MIN_CORRELATION) & (np.sign(terms[one]) * evidence < CLEAR_SCORE)
    return sorted(zip(one[found].tolist(), other[found].tolist(), strict=True))
