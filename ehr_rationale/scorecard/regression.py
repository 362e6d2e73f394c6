"""One fit of the scorecard's weights to a sample, and the way from its columns back to facts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logit

from ehr_rationale.arrays import Array
from ehr_rationale.facts.courses import Course
from ehr_rationale.scorecard.curves import baseline_curves
from ehr_rationale.scorecard.design import Columns
from ehr_rationale.scorecard.posterior import Posterior, Problem, fit_posterior
from ehr_rationale.tokens.examples import CONTEXT, ID, Examples, TokenSpace

MIN_WEIGHT = 0.03  # log odds
# Kinds of column beyond the facts' own, which are numbered from zero.
BENDS, VECTORS, READINGS, MARKED, EVERY_FACT, COURSES = range(-1, -7, -1)


@dataclass(frozen=True)
class Beliefs:
    """What is held before the fit."""

    signs: Array  # [columns]
    marked: Array  # [ids]
    considered: Array  # [ids]


class Regression:
    """Its columns are the facts', then age's bends, then any pretrained directions, then the courses."""

    def __init__(
        self,
        sample: Examples,
        space: TokenSpace,
        columns: Columns,
        beliefs: Beliefs,
        courses: Sequence[Course] = (),
    ) -> None:
        self._sample, self._space, self.columns, self._courses = sample, space, columns, courses
        context, self._sites = baseline_curves(sample.context), np.unique(sample.sites)
        self._level = logit(np.average(sample.labels, weights=sample.weights).clip(1e-4, 1 - 1e-4))
        summed = np.zeros((len(sample), 0))
        if space.vectors is not None:
            cells = (np.ones(sample.lengths.sum(), np.float32), (sample.owners(), sample.column(ID)))
            summed = sparse.csr_array(cells, shape=(len(sample), len(space.vectors))) @ space.vectors
        bends, held = context[:, CONTEXT:], [course.find(sample).holds for course in courses]
        is_occurrence = np.array([curve.is_occurrence for curve in columns.curves])[columns.curve_of]
        is_main = np.isin(columns.curve_of, [0, sum(curve.is_occurrence for curve in columns.curves)])
        kinds = np.where(is_occurrence, 2 * columns.curve_of + columns.is_recorded, READINGS)
        kinds[columns.nodes == space.unknown] = EVERY_FACT
        kinds[
            (beliefs.marked[columns.nodes] & (columns.curve_of == 0)) | (beliefs.considered[columns.nodes] & is_main)
        ] = MARKED
        others = np.repeat([BENDS, VECTORS, COURSES], [bends.shape[1], summed.shape[1], len(courses)])
        self._edges = np.cumsum([len(kinds), bends.shape[1], summed.shape[1]])
        further = sparse.csc_array(np.column_stack([bends, summed, *held]), dtype=np.float32)
        problem = Problem(
            fixed=np.column_stack([context[:, :CONTEXT], sample.sites[:, None] == self._sites]).astype(float),
            columns=sparse.hstack([columns.matrix, further], "csc"),
            kinds=np.r_[kinds, others],
            signs=np.r_[beliefs.signs, others == COURSES],
            is_certain=np.r_[beliefs.considered[columns.nodes] & is_main, others == COURSES],
            labels=sample.labels,
            weights=sample.weights,
            offsets=np.full(len(sample), self._level),
        )
        self.posterior: Posterior = fit_posterior(problem)
        self.facts, self._bends, self._directions, _ = np.split(self.posterior.means, self._edges)

    def weights(self) -> Array:
        """[ids, curves]"""
        columns, used = self.columns, np.flatnonzero(self.facts)
        by_curve = np.zeros((len(used), len(columns.curves)))
        by_curve[np.arange(len(used)), columns.curve_of[used]] = self.facts[used]
        by_curve[:, 0] -= self.facts[used] * columns.centres[used]
        weights = columns.reach(used) @ by_curve
        if self._space.vectors is not None:
            weights[:, 0] += self._space.vectors @ self._directions
        return np.asarray(weights, np.float32)

    def courses(self) -> tuple[Course, ...]:
        """With their weights, the weightiest first."""
        fitted = zip(
            self._courses,
            self.posterior.means[self._edges[2] :],
            self.posterior.variances[self._edges[2] :],
            strict=True,
        )
        weighted = [
            one.model_copy(update={"weight": float(mean), "variance": float(spread)}) for one, mean, spread in fitted
        ]
        return tuple(sorted((course for course in weighted if course.weight >= MIN_WEIGHT), key=lambda c: -c.weight))

    def doubts(self) -> Array:
        """[ids]: the chance that none of the columns behind an id's term has any effect."""
        is_telling = np.where(self.columns.is_shared, np.abs(self.facts) >= MIN_WEIGHT, self.facts != 0)
        telling = np.flatnonzero(is_telling)
        doubts = np.exp(self.columns.reach(telling) @ np.log1p(-self.posterior.chances[telling].clip(max=1 - 1e-9)))
        if self._space.vectors is not None:
            doubts *= np.abs(self._space.vectors @ self._directions) < MIN_WEIGHT
        return np.asarray(doubts)

    def variances(self) -> Array:
        """[ids]: the posterior variance of a token's term, averaged over tokens."""
        columns, active = self.columns, self.posterior.active
        used, idle = active[active < self._edges[0]], np.setdiff1d(np.arange(self._edges[0]), active)
        tokens = self._sample.sample(2000).columns()
        values = np.column_stack([curve.of(tokens) for curve in columns.curves]).astype(float)
        second_moments, means = values.T @ values / max(1, len(values)), values.sum(0) / max(1, len(values))
        covariances = second_moments - np.outer(means, means)
        pairs, is_shared = np.ix_(columns.curve_of[used], columns.curve_of[used]), columns.is_shared[used]
        moments = np.where(np.outer(is_shared, is_shared), second_moments[pairs], covariances[pairs])
        reach, spread = columns.reach(used).tocsr(), self.posterior.covariance[: len(used), : len(used)] * moments
        # A column that was left at zero may still have an effect, which matters where cases are few.
        unseen = self.posterior.variances[idle] * np.diag(second_moments)[columns.curve_of[idle]]
        return np.asarray(reach.multiply(reach @ spread).sum(1).clip(min=0) + columns.reach(idle) @ unseen, np.float32)

    def baseline(self, site_count: int) -> tuple[Array, Array]:
        """The baseline's weights with the intercept last, and each site's distance from that intercept."""
        context, intercepts = np.split(self.posterior.fixed, [CONTEXT])
        middle = intercepts[np.searchsorted(self._sites, self._sample.sites)].mean()
        offsets = np.zeros(site_count, np.float32)
        offsets[self._sites] = intercepts - middle
        return np.r_[context, self._bends, self._level + middle].astype(np.float32), offsets
