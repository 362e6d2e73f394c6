"""An L1 regression whose penalty is chosen by cross-validation within the training examples."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from ehr_rationale.arrays import Array

FOLDS = 5
# With this many of the rarer class, fewer folds choose the same penalty.
PLENTY, FOLDS_WITH_PLENTY = 1_000, 3
MIN_EXAMPLES_PER_COLUMN = 5
CLEARLY_WORSE = 1.002
STRENGTHS = 0.0125 * 2.0 ** np.arange(10)
# Held-out loss asks for more shrinkage than ranking does, and the mean with the second pass shrinks again.
RELAXATION = 1.5


class Fit(NamedTuple):
    coefficients: Array
    intercept: float


def _fit(features: sparse.csr_array, labels: Array, strength: float, scale: Array) -> Fit:
    """Columns are penalised in inverse proportion to `scale`; at zero they are left out."""
    columns, coefficients = np.flatnonzero(scale), np.zeros(len(scale))
    if not len(columns):
        return Fit(coefficients, float(logit(labels.mean())))
    scaled = sparse.csr_array(features[:, columns] @ sparse.diags_array(scale[columns]))
    scaled.indices, scaled.indptr = scaled.indices.astype(np.int32), scaled.indptr.astype(np.int32)
    model = LogisticRegression(
        C=strength, l1_ratio=1, solver="liblinear", intercept_scaling=10, tol=1e-3, max_iter=30, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(scaled, labels)
    coefficients[columns] = model.coef_[0] * scale[columns]
    return Fit(coefficients, float(model.intercept_[0]))


class _Trial(NamedTuple):
    loss: float
    strength: float
    fits: list[Fit]


def _path(
    features: sparse.csr_array, labels: Array, folds: list[tuple[Array, Array]], scales: list[Array]
) -> Iterator[_Trial]:
    """Weaker and weaker penalties, until held-out loss has clearly turned up."""
    best = np.inf
    for strength in STRENGTHS:
        risks, fits = np.zeros(len(labels)), []
        for (inside, outside), scale in zip(folds, scales, strict=True):
            fits.append(_fit(features[inside], labels[inside], strength, scale))
            risks[outside] = expit(features[outside] @ fits[-1].coefficients + fits[-1].intercept)
        loss = float(log_loss(labels, risks))
        yield _Trial(loss, strength, fits)
        if loss > best * CLEARLY_WORSE:
            return
        best = min(best, loss)


def fit_lasso(features: sparse.csr_array, labels: Array, adaptive: bool) -> Fit:
    """With `adaptive`, a second pass penalises each column by how small it came out in the first (Zou, 2006).

    That drops chance findings and proxies when few columns matter, and loses weak signal when many do.
    The mean of the two passes does better than choosing between them on a few hundred cases.
    """
    common = ((features != 0).sum(0) >= MIN_EXAMPLES_PER_COLUMN).astype(float)
    rarer = np.bincount(labels, minlength=2).min()
    count = FOLDS_WITH_PLENTY if rarer >= PLENTY else min(FOLDS, rarer)
    if count < 2:
        return _fit(features, labels, 0, np.zeros_like(common))
    folds = list(StratifiedKFold(count, shuffle=True, random_state=0).split(labels, labels))
    plain = min(_path(features, labels, folds, [common] * count), key=lambda trial: trial.loss)
    first = _fit(features, labels, plain.strength, common)
    if not adaptive:
        return first
    scales = [np.abs(fit.coefficients) for fit in plain.fits]
    second = min(_path(features, labels, folds, scales), key=lambda trial: trial.loss)
    sparse_fit = _fit(features, labels, second.strength, np.abs(first.coefficients))
    dense_fit = _fit(features, labels, RELAXATION * plain.strength, common)
    return Fit((sparse_fit.coefficients + dense_fit.coefficients) / 2, (sparse_fit.intercept + dense_fit.intercept) / 2)
