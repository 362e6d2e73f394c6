"""AUROC and AUPRC, with bootstrap intervals. Scores are sorted once, and a resample is only a set of weights."""

from collections.abc import Iterator, Mapping

import numpy as np

from ehr_rationale.arrays import Array

RESAMPLES = 1000
Interval = list[float] | None


class Ranking:
    def __init__(self, labels: Array, scores: Array) -> None:
        self._labels = labels
        self._levels = np.unique(-np.asarray(scores, float), return_inverse=True)[1]

    def areas(self, weights: Array) -> tuple[float, float]:
        """The area under the ROC curve, and average precision. NaN without both classes."""
        cases, controls = (np.bincount(self._levels, weights * (self._labels == label)) for label in (1, 0))
        if not cases.any() or not controls.any():
            return np.nan, np.nan
        found, alarms = cases.cumsum(), controls.cumsum()
        roc = (controls * (found - cases / 2)).sum() / (found[-1] * alarms[-1])
        return float(roc), float((cases * found / np.maximum(found + alarms, 1e-12)).sum() / found[-1])


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def auc(labels: Array, scores: Array) -> float | None:
    return known(Ranking(labels, scores).areas(np.ones(len(labels)))[0]) if len(labels) else None


def expected_auc(chances: Array, scores: Array, weights: Array) -> float:
    """The AUC when each example is a case by its own chance. One half if only one class is possible."""
    ranking = Ranking(np.repeat([1, 0], len(chances)), np.tile(scores, 2))
    return float(np.nan_to_num(ranking.areas(np.r_[chances, 1 - chances] * np.tile(weights, 2))[0], nan=0.5))


def _resamples(patients: Array, count: int) -> Iterator[Array]:
    """Whole patients are drawn, since one patient's examples are not independent."""
    rng, total = np.random.default_rng(0), patients.max() + 1
    return (np.bincount(rng.integers(total, size=total), minlength=total)[patients] for _ in range(count))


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
        draws = np.array([[r.areas(weights * w) for r in rankings.values()] for w in _resamples(patients, resamples)])
        self._draws = dict(zip(rankings, draws.transpose(1, 2, 0), strict=True))  # [2, resamples] each

    def figures(self, name: str) -> dict[str, float | Interval]:
        (roc, precision), (rocs, precisions) = self._whole[name], self._draws[name]
        return {
            "auc": known(roc),
            "auc_interval": _interval(rocs),
            "auprc": known(precision),
            "auprc_interval": _interval(precisions),
        }

    def difference(self, name: str, other: str) -> tuple[float | None, Interval]:
        """The first's AUC less the other's."""
        return known(self._whole[name][0] - self._whole[other][0]), _interval(
            self._draws[name][0] - self._draws[other][0]
        )
