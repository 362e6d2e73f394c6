"""What a rival is fitted to."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import auc

# Called between steps of a fit, so that another thread can end it by raising.
Checkpoint = Callable[[], None]


class Rows(NamedTuple):
    matrix: sparse.csr_array
    labels: Array
    weights: Array
    offsets: Array  # each site's own rate, in log odds
    patients: Array

    def loss(self, log_odds: Array) -> float:
        fitted = log_odds + self.offsets
        return float(self.weights @ (np.logaddexp(0, fitted) - self.labels * fitted))

    def auc(self, log_odds: Array) -> float:
        return auc(self.labels, log_odds, self.weights) or 0.5

    def carriers(self) -> Array:
        """[columns]: the patients who have each, however many index dates they have."""
        matrix, count = self.matrix, len(self.patients)
        if len(np.unique(self.patients)) < count:
            matrix = sparse.csr_array((np.ones(count, np.float32), (self.patients, np.arange(count)))) @ abs(matrix)
        return np.bincount(matrix.indices, minlength=matrix.shape[1])


def _distinct_columns(rows: Rows, min_patients: int) -> Array:
    """Those that enough patients have, less any that repeats an earlier one, as a code's only parent does."""
    probes = np.random.default_rng(0).normal(size=(len(rows.labels), 2))
    sums = rows.matrix.T @ probes
    # Columns that differ only in scale have the same direction.
    directions = np.arctan2(sums[:, 0], sums[:, 1]).round(11)
    common = np.flatnonzero(rows.carriers() >= min_patients)
    return np.sort(common[np.unique(directions[common], return_index=True)[1]])


def narrowed(train: Rows, val: Rows, min_patients: int) -> tuple[Array, Rows, Rows]:
    """The columns worth fitting, and both sets of rows cut down to them."""
    columns = _distinct_columns(train, min_patients)
    return columns, train._replace(matrix=train.matrix[:, columns]), val._replace(matrix=val.matrix[:, columns])
