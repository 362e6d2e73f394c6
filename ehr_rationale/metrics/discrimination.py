"""AUROC and AUPRC, with bootstrap intervals. Scores are sorted once, and a resample is only a set of weights."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ehr_rationale.arrays import Array

RESAMPLES = 1000
CELLS = 2_000_000  # patients times resamples held at once
Interval = list[float] | None


class Areas(NamedTuple):
    auc: float | None = None
    auc_interval: Interval = None
    auprc: float | None = None
    auprc_interval: Interval = None


def _areas(cases: Array, controls: Array) -> Array:
    """[2, ...] from the weight of each class at each level of score, highest first. NaN without both classes."""
    found, alarms = cases.cumsum(0), controls.cumsum(0)
    pairs = found[-1] * alarms[-1]
    roc = (controls * (found - cases / 2)).sum(0) / np.where(pairs > 0, pairs, np.nan)
    precision = (cases * found / np.maximum(found + alarms, 1e-12)).sum(0) / np.where(pairs > 0, found[-1], np.nan)
    return np.array([roc, precision])


class Ranking:
    def __init__(self, labels: Array, scores: Array) -> None:
        self._labels = labels
        levels = np.unique(-np.asarray(scores, float), return_inverse=True)[1]
        # The controls between two cases may as well be tied, which leaves far fewer levels.
        has_case = np.bincount(levels, labels == 1) > 0
        self._levels = np.cumsum(has_case | np.r_[False, has_case[:-1]])[levels]

    def areas(self, weights: Array) -> tuple[float, float]:
        """The area under the ROC curve, and average precision. NaN without both classes."""
        by_class = (np.bincount(self._levels, weights * (self._labels == label), 1) for label in (1, 0))
        roc, precision = _areas(*by_class)
        return float(roc), float(precision)

    def by_patient(self, weights: Array, patients: Array) -> list[sparse.csr_array]:
        """[levels, patients]: each patient's weight as a case, and as a control."""
        classes = [sparse.csr_array((weights * (self._labels == label), (self._levels, patients))) for label in (1, 0)]
        for matrix in classes:
            matrix.eliminate_zeros()
        return classes


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def auc(labels: Array, scores: Array, weights: Array | None = None) -> float | None:
    if not len(labels):
        return None
    return known(Ranking(labels, scores).areas(np.ones(len(labels)) if weights is None else weights)[0])


def expected_auc(chances: Array, scores: Array, weights: Array) -> float:
    """The AUC when each example is a case by its own chance. One half if only one class is possible."""
    ranking = Ranking(np.repeat([1, 0], len(chances)), np.tile(scores, 2))
    return float(np.nan_to_num(ranking.areas(np.r_[chances, 1 - chances] * np.tile(weights, 2))[0], nan=0.5))


def _resamples(patients: int, count: int) -> Iterator[Array]:
    """[patients, some resamples]: how often each is drawn. One patient's examples are drawn together."""
    rng, at_once = np.random.default_rng(0), max(1, CELLS // patients)
    for first in range(0, count, at_once):
        draws = (rng.integers(patients, size=patients) for _ in range(min(at_once, count - first)))
        yield np.array([np.bincount(drawn, minlength=patients) for drawn in draws]).T.astype(float, order="C")


def _interval(values: Array) -> Interval:
    values = values[~np.isnan(values)]
    return np.percentile(values, [2.5, 97.5]).tolist() if len(values) else None


class Bootstrap:
    """Several scores of the same examples under the same resamples, so that differences are paired."""

    def __init__(
        self,
        labels: Array,
        scores: Mapping[str, Array],
        patients: Array | None = None,
        weights: Array | None = None,
        resamples: int = RESAMPLES,
    ) -> None:
        weights = np.ones(len(labels)) if weights is None else weights
        patients = np.arange(len(labels)) if patients is None else np.unique(patients, return_inverse=True)[1]
        rankings = {name: Ranking(labels, values) for name, values in scores.items()}
        self._whole = {name: ranking.areas(weights) for name, ranking in rankings.items()}
        classes = [ranking.by_patient(weights, patients) for ranking in rankings.values()]
        draws = [
            [_areas(cases @ drawn, controls @ drawn) for cases, controls in classes]
            for drawn in _resamples(patients.max() + 1, resamples)
        ]
        self._draws = dict(zip(rankings, np.concatenate(draws, axis=2), strict=True))  # [2, resamples] each

    def areas(self, name: str) -> Areas:
        (roc, precision), (rocs, precisions) = self._whole[name], self._draws[name]
        return Areas(known(roc), _interval(rocs), known(precision), _interval(precisions))

    def difference(self, name: str, other: str) -> tuple[float | None, Interval]:
        """The first's AUC less the other's."""
        gaps = self._draws[name][0] - self._draws[other][0]
        return known(self._whole[name][0] - self._whole[other][0]), _interval(gaps)
