"""A small logistic regression, by Newton's method."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from ehr_rationale.arrays import Array

STEPS, HALVINGS, SETTLED = 50, 30, 1e-7


@dataclass(frozen=True)
class Logistic:
    """Each coefficient has a normal prior about zero."""

    design: sparse.csr_array
    labels: Array
    weights: Array
    precisions: Array  # [coefficients], of the prior
    offsets: Array | float = 0.0

    def _log_odds(self, coefficients: Array) -> Array:
        return np.asarray(self.design @ coefficients + self.offsets)

    def _loss(self, coefficients: Array) -> float:
        log_odds = self._log_odds(coefficients)
        misfit = self.weights @ (np.logaddexp(0, log_odds) - self.labels * log_odds)
        return float(misfit + self.precisions @ coefficients**2 / 2)

    def _errors(self, coefficients: Array) -> Array:
        return np.asarray(self.weights * (self.labels - expit(self._log_odds(coefficients))))

    def _information(self, coefficients: Array) -> Array:
        risks = expit(self._log_odds(coefficients))
        weighted = sparse.diags_array(self.weights * risks * (1 - risks)) @ self.design
        return np.asarray((self.design.T @ weighted).toarray() + np.diag(self.precisions))

    def fit(self) -> Array:
        coefficients = np.zeros(len(self.precisions))
        for _ in range(STEPS):
            slopes = self.design.T @ self._errors(coefficients) - self.precisions * coefficients
            step = np.linalg.solve(self._information(coefficients), slopes)
            if slopes @ step < SETTLED:
                return np.asarray(coefficients + step)
            loss, shorter = self._loss(coefficients), (step / 2**halving for halving in range(HALVINGS))
            coefficients = coefficients + next((one for one in shorter if self._loss(coefficients + one) < loss), 0)
        return coefficients

    def standard_errors(self, coefficients: Array, patients: Array) -> Array:
        """The sandwich over whole patients, which allows for weights and for one patient's several rows.

        It is too small for a column that few patients have, so the model's own error is its floor.
        """
        covariance = np.linalg.inv(self._information(coefficients))
        by_patient = sparse.csr_array((self._errors(coefficients), (patients, np.arange(len(patients))))) @ self.design
        sandwich = covariance @ (by_patient.T @ by_patient).toarray() @ covariance
        return np.asarray(np.sqrt(np.maximum(np.diag(sandwich), np.diag(covariance))))
