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
TWINS_CORRELATION, TWINS_EVIDENCE, SURE = 0.7, 20, 0.9  # the evidence is a chi-square
# Kinds of column beyond the facts' own, which are numbered from zero.
BENDS, VECTORS, READINGS, MARKED, EVERY_FACT, COURSES = range(-1, -7, -1)


@dataclass(frozen=True)
class Beliefs:
    """What is held before the fit."""

    signs: Array  # [columns]
    marked: Array  # [ids]
    considered: Array  # [ids]


def _sure_together(chances: Array, means: Array, covariance: Array) -> Array:
    """Columns that say much the same share their evidence, so each is in doubt though one of them surely matters."""
    scales = np.sqrt(np.diag(covariance))
    correlations = covariance / np.outer(scales, scales) - np.eye(len(means))
    twins, scores = np.abs(correlations).argmax(1), means / scales
    overlap = correlations[np.arange(len(means)), twins]
    evidence = (scores**2 - 2 * overlap * scores * scores[twins] + scores[twins] ** 2) / (1 - overlap**2 + 1e-9)
    is_shared = (np.abs(overlap) > TWINS_CORRELATION) & (chances[twins] < SURE) & (2 * chances > chances[twins])
    return np.asarray(is_shared & (evidence > TWINS_EVIDENCE))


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

    def _chances(self) -> Array:
        """[columns]: that each, or a twin of it, has an effect. A category is no twin: it would bring all its codes."""
        posterior, chances = self.posterior, self.posterior.chances.copy()
        places = np.flatnonzero(np.isin(posterior.active, np.flatnonzero(self.columns.is_recorded)))
        if len(own := posterior.active[places]):
            covariance = posterior.covariance[np.ix_(places, places)]
            chances[own[_sure_together(chances[own], posterior.means[own], covariance)]] = 1
        return chances

    def doubts(self) -> Array:
        """[ids]: the chance that none of the columns behind an id's term has any effect."""
        is_telling = np.where(self.columns.is_shared, np.abs(self.facts) >= MIN_WEIGHT, self.facts != 0)
        telling = np.flatnonzero(is_telling)
        doubts = np.exp(self.columns.reach(telling) @ np.log1p(-self._chances()[telling].clip(max=1 - 1e-9)))
        if self._space.vectors is not None:
            doubts *= np.abs(self._space.vectors @ self._directions) < MIN_WEIGHT
        return np.asarray(doubts)

    def variances(self) -> Array:
        """[ids]: the posterior variance of a token's term, averaged over tokens."""
        own = np.arange(self._edges[0])
        return np.asarray(self.columns.reach(own) @ self.posterior.errors[own], np.float32)

    def baseline(self, site_count: int) -> tuple[Array, Array]:
        """The baseline's weights with the intercept last, and each site's distance from that intercept."""
        context, intercepts = np.split(self.posterior.fixed, [CONTEXT])
        middle = intercepts[np.searchsorted(self._sites, self._sample.sites)].mean()
        offsets = np.zeros(site_count, np.float32)
        offsets[self._sites] = intercepts - middle
        return np.r_[context, self._bends, self._level + middle].astype(np.float32), offsets
