"""Gradient-boosted trees, as many as validation asks for."""

import re
from dataclasses import dataclass
from functools import cached_property

import lightgbm
import numpy as np
from scipy import sparse
from scipy.special import logit

from ehr_rationale.arrays import Array
from ehr_rationale.rivals.problem import Checkpoint, Rows, narrowed

LEAF_EXAMPLES = 20
MAX_TREES, PATIENCE = 1500, 40
SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.07,
    "num_leaves": 8,
    "min_data_in_leaf": LEAF_EXAMPLES,
    "lambda_l2": 10,
    "feature_fraction": 0.3,
    "max_bin": 31,
    "force_col_wise": True,
    "deterministic": True,
    "seed": 0,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass(frozen=True)
class Trees:
    columns: Array
    text: str  # in LightGBM's own format; empty if no column could be split on
    intercept: float

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.text)

    def log_odds(self, matrix: sparse.csr_array) -> Array:
        if not self.text:
            return np.full(matrix.shape[0], self.intercept)
        chosen = sparse.csr_matrix(matrix[:, self.columns])
        added = np.asarray(self._booster.predict(chosen, raw_score=True, num_threads=1))
        return np.asarray(added + self.intercept)


def _without_ranges(text: str, columns: int) -> str:
    """LightGBM notes each column's lowest and highest value, which are single patients' own."""
    return re.sub("(?m)^feature_infos=.*", "feature_infos=" + " ".join(["none"] * columns), text, count=1)


def fit_trees(train: Rows, val: Rows, min_patients: int, checkpoint: Checkpoint) -> Trees:
    columns, train, val = narrowed(train, val, max(min_patients, LEAF_EXAMPLES))
    intercept = float(logit((train.weights @ train.labels + 0.5) / (train.weights.sum() + 1)))
    if not len(columns):
        return Trees(columns, "", intercept)

    def dataset(rows: Rows, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        matrix = sparse.csr_matrix(rows.matrix)
        return lightgbm.Dataset(matrix, rows.labels, reference, rows.weights, init_score=rows.offsets + intercept)

    fitted_to = dataset(train)
    booster = lightgbm.train(
        SETTINGS,
        fitted_to,
        MAX_TREES,
        valid_sets=[dataset(val, fitted_to)],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False), lambda _: checkpoint()],
    )
    return Trees(columns, _without_ranges(booster.model_to_string(), len(columns)), intercept)
