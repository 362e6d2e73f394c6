"""Penalised logistic regression, with the kind and strength of its penalty chosen on validation.

scikit-learn's solvers take no offsets, and its quick lasso cannot start from the last fit, so SciPy's L-BFGS is used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit, logit

from ehr_rationale.arrays import Array
from ehr_rationale.rivals.problem import Checkpoint, Rows, narrowed

STEPS, TOLERANCE = 60, 2e-5


class Penalty(NamedTuple):
    lasso: float
    ridge: float


# Each path runs from strong to weak.
RIDGE = [Penalty(0, ridge) for ridge in (1000, 300, 100, 30, 10, 3, 1)]
LASSO = [Penalty(lasso, 1) for lasso in (30, 15, 8, 4, 2, 1)]


@dataclass(frozen=True)
class Regression:
    weights: Array  # [columns]
    intercept: float

    def log_odds(self, matrix: sparse.csr_array) -> Array:
        return np.asarray(
            np.add(matrix @ np.pad(self.weights, (0, matrix.shape[1] - len(self.weights))), self.intercept, dtype=float)
        )


class _Solver:
    """Columns are centred and scaled inside the solver only, which makes it several times quicker."""

    def __init__(self, rows: Rows, checkpoint: Checkpoint) -> None:
        self._rows, self._checkpoint = rows, checkpoint
        total, weights = rows.weights.sum(), rows.weights.astype(np.float32)
        rate = (rows.weights @ rows.labels + 0.5) / (total + 1)
        self._means = (rows.matrix.T @ weights).astype(float) / total
        variances = ((rows.matrix.power(2).T @ weights) / total - self._means**2).clip(min=0)
        self._curvatures = rate * (1 - rate) * total * np.r_[variances, 1]
        self.start = np.r_[np.zeros(len(self._means)), logit(rate)]

    def regression(self, point: Array) -> Regression:
        return Regression(point[:-1].astype(np.float32), float(point[-1] - self._means @ point[:-1]))

    def _loss(self, point: Array, ridge: float) -> tuple[float, Array]:
        self._checkpoint()
        rows, weights = self._rows, point[:-1]
        log_odds = self.regression(point).log_odds(rows.matrix)
        errors = rows.weights * (expit(log_odds + rows.offsets) - rows.labels)
        slopes = rows.matrix.T @ errors.astype(np.float32) - self._means * errors.sum()
        loss = rows.loss(log_odds) + float(ridge * weights @ weights / 2)
        return loss, np.r_[slopes + ridge * weights, errors.sum()]

    def solve(self, start: Array, penalty: Penalty) -> Array:
        scales = 1 / np.sqrt(self._curvatures + penalty.ridge)
        if penalty.lasso:
            # Each weight keeps to one side of zero in a round, and there its absolute value is smooth.
            return self._within_signs(self._within_signs(start, scales, penalty), scales, penalty)
        return self._minimum(start, scales, penalty.ridge, np.zeros(len(start)), None)

    def _within_signs(self, start: Array, scales: Array, penalty: Penalty) -> Array:
        slopes = self._loss(start, penalty.ridge)[1]
        signs = np.sign(np.where(start == 0, -slopes, start))
        signs[-1] = 0
        bounds = Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
        return self._minimum(start, scales, penalty.ridge, penalty.lasso * signs, bounds)

    def _minimum(self, start: Array, scales: Array, ridge: float, prices: Array, bounds: Bounds | None) -> Array:
        def objective(scaled: Array) -> tuple[float, Array]:
            loss, slopes = self._loss(scaled * scales, ridge)
            return loss + prices @ (scaled * scales), (slopes + prices) * scales

        options = {"maxiter": STEPS, "ftol": TOLERANCE}
        found = minimize(objective, start / scales, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return np.asarray(found.x * scales)


def _path(solver: _Solver, penalties: Sequence[Penalty], val: Rows) -> Iterator[Regression]:
    """Each fit starts from the last, until one does worse on validation."""
    point, least_loss = solver.start, np.inf
    for penalty in penalties:
        point = solver.solve(point, penalty)
        fitted = solver.regression(point)
        yield fitted
        loss = val.loss(fitted.log_odds(val.matrix))
        if loss > least_loss:
            return
        least_loss = loss


def fit_regression(train: Rows, val: Rows, min_patients: int, checkpoint: Checkpoint) -> Regression:
    weights = np.zeros(train.matrix.shape[1], np.float32)
    columns, train, val = narrowed(train, val, min_patients)
    solver = _Solver(train, checkpoint)
    fits = [fitted for penalties in (RIDGE, LASSO) for fitted in _path(solver, penalties, val)]
    best = max(fits, key=lambda fitted: val.auc(fitted.log_odds(val.matrix)))
    weights[columns] = best.weights
    return Regression(weights, best.intercept)
