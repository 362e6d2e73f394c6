"""Logistic regression under a spike-and-slab prior whose shape is learned from the data.

Where a few columns matter, the prior learns that most are exactly zero and chance findings get almost no weight.
Where many matter a little, it acts as a ridge. So there is no penalty to cross-validate, no seed, and every weight
comes with its uncertainty. The posterior is found by expectation propagation on the likelihood's quadratic
approximation, over the columns that the rest leave something to explain.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr, softmax

from ehr_rationale.arrays import Array

# The slab is a mixture of half-normals of these scales, in log odds, on each side of zero.
SCALES = np.array([0.05, 0.12, 0.3, 0.8])
SLABS = np.r_[SCALES, -SCALES]
# Before the data speak, as a count of columns in the spike and in each scale.
OPINION = np.array([5, 0.5, 0.5, 0.1, 0.05])
FIXED_STEPS, ROUNDS, SWEEPS, DAMPING = 4, 7, 6, 0.5
MAX_ACTIVE, MAX_ENTERING = 900, 300
MIN_GAIN = 0.05  # in standard errors: a column with a smaller posterior mean is left at zero
FIXED_PRECISION, MIN_PRECISION, MAX_PRECISION = 0.01, 0.2, 1e6
MAX_STEP = 2.0
DOUBTFUL_SHARE = 0.35  # of their variance: on simulated cohorts the many doubtful columns add less than it says


@dataclass(frozen=True)
class Problem:
    fixed: Array  # [examples, few]: always in, and barely shrunk
    columns: sparse.csc_array
    kinds: Array  # [columns]: those of one kind share a prior
    signs: Array  # [columns]: 1 if the weight may not be negative, -1 if it may not be positive, or 0
    is_certain: Array  # [columns]: the weight is known not to be zero
    labels: Array  # or risks
    weights: Array
    offsets: Array  # [examples]: the log odds to start from


class Posterior(NamedTuple):
    fixed: Array
    fixed_alone: Array  # as they would be with no other column
    active: Array  # the columns that have a weight
    means: Array  # [columns]
    variances: Array  # [columns]
    covariance: Array  # [active, active]
    errors: Array  # [columns]: what each adds, on average, to the variance of the log odds of those who have it
    chances: Array  # [columns] that the weight is not zero
    log_odds: Array  # [examples]


class _Evidence:
    """What the data say of each weight, a normal estimate, set against each part of the prior."""

    def __init__(self, estimates: Array, precisions: Array, signs: Array) -> None:
        estimates, noise = estimates[:, None], 1 / precisions[:, None]
        shrinkage, side = SLABS**2 / (SLABS**2 + noise), np.sign(SLABS)
        centre, spread = estimates * shrinkage, np.sqrt(noise * shrinkage)
        depth = side * centre / spread
        log_inside = log_ndtr(depth)
        pull = np.exp(-(depth**2) / 2 - log_inside) / np.sqrt(2 * np.pi)
        self._means = centre + side * spread * pull
        self._squares = self._means**2 + spread**2 * np.maximum(1 - pull * (pull + depth), 0)
        log_odds = np.log(2) + np.log1p(-shrinkage) / 2 + depth**2 / 2 + log_inside
        log_odds = np.pad(np.where(signs[:, None] * side < 0, -np.inf, log_odds), ((0, 0), (1, 0)))
        self.likelihoods = np.exp(log_odds - log_odds.max(1, keepdims=True))  # [columns, spike + slabs]

    def slab_shares(self, prior: Array) -> Array:
        shares = self.likelihoods * prior
        return np.asarray(shares[:, 1:] / shares.sum(1, keepdims=True))

    def moments(self, prior: Array) -> tuple[Array, Array]:
        shares = self.slab_shares(prior)
        means = (shares * self._means).sum(1)
        return means, np.maximum((shares * self._squares).sum(1) - means**2, 1 / MAX_PRECISION)


def _learned_prior(likelihoods: Array, kinds: Array) -> Array:
    """[columns, spike + slabs]: each kind's likeliest mixture.

    It is the same on both sides of zero. Were it lopsided, the many idle columns would together move every risk.
    """
    spike, raising, lowering = np.split(likelihoods, [1, 1 + len(SCALES)], axis=1)
    either_way = np.column_stack([spike, (raising + lowering) / 2])
    priors = np.empty_like(likelihoods)
    for kind in np.unique(kinds):
        members = either_way[kinds == kind]

        def misfit(logits: Array, members: Array = members) -> tuple[float, Array]:
            shares = softmax(logits)
            mixed = members @ shares
            counts = shares * (members.T @ (1 / mixed)) + OPINION
            return -np.log(mixed).sum() - OPINION @ np.log(shares), shares * counts.sum() - counts

        shares = softmax(minimize(misfit, np.log(OPINION), jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x)
        priors[kinds == kind] = np.r_[shares[0], shares[1:] / 2, shares[1:] / 2]
    return priors


def _unskewed(estimates: Array, information: Array, at: Array, skews: Array) -> tuple[Array, Array]:
    """A normal with the peak and the height above zero of a Poisson-like likelihood, from its shape `at` some weight.

    The plain quadratic takes two cases among five carriers of a rare code for overwhelming evidence.
    """
    skews = np.where(np.abs(skews) < 1e-3, 1e-3, skews)
    excess = np.maximum(skews * (estimates - at), -0.95)
    peak = at + np.log1p(excess) / skews

    def height(weight: Array) -> Array:
        moved = skews * (weight - at)
        return np.asarray(information * (excess * moved - np.expm1(moved) + moved) / skews**2)

    is_apart = np.abs(peak) > 1e-3
    gain = 2 * (height(peak) - height(np.zeros_like(at)))
    return peak, np.maximum(np.where(is_apart, gain / np.where(is_apart, peak, 1) ** 2, information), 1e-6)


def _gram(columns: sparse.csc_array, curvature: Array) -> Array:
    scaled = sparse.csr_array(sparse.diags_array(np.sqrt(curvature).astype(np.float32)) @ columns)
    # Sparse products cost about a hundred times more for each multiplication.
    if 100 * (np.diff(scaled.indptr).astype(float) ** 2).sum() < scaled.shape[0] * scaled.shape[1] ** 2:
        return np.asarray((scaled.T @ scaled).toarray(), float)
    blocks = (scaled[start : start + 8192].toarray() for start in range(0, scaled.shape[0], 8192))
    return np.asarray(sum((block.T @ block).astype(float) for block in blocks))


class _Fit:
    def __init__(self, problem: Problem) -> None:
        self._problem, count = problem, problem.columns.shape[1]
        self._squares, self._cubes = problem.columns.power(2), problem.columns.power(3)
        self._skews = np.zeros(count)  # for each unit of information
        self.fixed = np.zeros(problem.fixed.shape[1])
        self.means, self.active, self.covariance = np.zeros(count), np.zeros(0, np.int64), np.zeros((0, 0))
        # The normal that stands in for each column's prior, and what the data say of the column given the others.
        self._precisions, self._shifts = np.ones(count), np.zeros(count)
        self._estimates, self._information = np.zeros(count), np.ones(count)
        self._gram = np.zeros((0, 0))  # of the active columns
        self._prior = np.zeros((count, 1 + len(SLABS)))

    @property
    def log_odds(self) -> Array:
        problem = self._problem
        return np.asarray(
            problem.offsets + problem.fixed @ self.fixed + problem.columns[:, self.active] @ self.means[self.active]
        )

    def _slope_and_curvature(self) -> tuple[Array, Array]:
        risks, problem = expit(self.log_odds), self._problem
        return problem.weights * (problem.labels - risks), problem.weights * risks * (1 - risks)

    def _evidence(self, columns: Array | slice) -> _Evidence:
        information = self._information[columns]
        skews = (self._skews[columns] * information).clip(-2, 2)
        corrected = _unskewed(self._estimates[columns], information, self.means[columns], skews)
        return _Evidence(*corrected, self._problem.signs[columns])

    def choose_columns(self) -> None:
        """Learn the prior from all columns, and activate those that it gives a weight worth having."""
        problem, (slope, curvature) = self._problem, self._slope_and_curvature()
        centres = problem.columns.T @ curvature / curvature.sum()
        information = np.maximum(self._squares.T @ curvature - centres**2 * curvature.sum(), 1e-6)
        is_idle = ~np.isin(np.arange(len(information)), self.active)
        self._information[is_idle] = information[is_idle]
        self._estimates[is_idle] = ((problem.columns.T @ slope - centres * slope.sum()) / information)[is_idle]
        third = self._cubes.T @ (curvature * (1 - 2 * expit(self.log_odds)))
        self._skews = third / np.maximum(self._squares.T @ curvature, 1e-6) ** 2
        evidence = self._evidence(slice(None))
        # Half way only, or the prior and the active columns swing back and forth together.
        learned = _learned_prior(evidence.likelihoods, problem.kinds)
        self._prior = np.sqrt(learned * self._prior) if self._prior.any() else learned
        self._prior[problem.is_certain, 0] = 1e-12
        self._prior /= self._prior.sum(1, keepdims=True)
        means, variances = evidence.moments(self._prior)
        gains = np.where(problem.is_certain, np.inf, np.abs(means) * np.sqrt(information))
        best = np.argsort(-gains, kind="stable")[: (gains > MIN_GAIN).sum()]
        entering = best[is_idle[best]][:MAX_ENTERING]
        self._precisions[entering], self._shifts[entering] = 1 / (means**2 + variances)[entering], 0
        self.active = np.sort(best[~is_idle[best] | np.isin(best, entering)][:MAX_ACTIVE])
        self.means[~np.isin(np.arange(len(gains)), self.active)] = 0

    def posterior(self, fixed_alone: Array) -> Posterior:
        evidence = self._evidence(slice(None))
        chances, (means, variances) = evidence.slab_shares(self._prior).sum(1), evidence.moments(self._prior)
        # An idle column is held at zero, and is wrong by its mean too.
        variances += means**2 * (self.means == 0)
        covariance, parameters = np.zeros((0, 0)), variances * self._information
        if len(self.active):
            # Columns that say much the same err in opposite ways, so together they are fewer parameters.
            covariance, parameters[self.active] = self.covariance, (self.covariance * self._gram).sum(1).clip(min=0)
        parameters *= np.where(chances < 0.5, DOUBTFUL_SHARE, 1)
        errors = parameters / np.maximum(self._squares.sign().T @ self._slope_and_curvature()[1], 1e-6)
        return Posterior(
            self.fixed, fixed_alone, self.active, self.means, variances, covariance, errors, chances, self.log_odds
        )

    def step(self) -> None:
        """One Newton step. The fixed columns are solved out, which leaves a normal likelihood for the rest."""
        problem, active, (slope, curvature) = self._problem, self.active, self._slope_and_curvature()
        columns, weighted = problem.columns[:, active], problem.fixed * curvature[:, None]
        inverse = np.linalg.inv(problem.fixed.T @ weighted + FIXED_PRECISION * np.eye(len(self.fixed)))
        cross, fixed_slope = columns.T @ weighted, problem.fixed.T @ slope - FIXED_PRECISION * self.fixed
        change = np.zeros(len(active))
        if len(active):
            gram = self._gram = _gram(columns, curvature) - cross @ inverse @ cross.T
            target = columns.T @ slope - cross @ inverse @ fixed_slope + gram @ self.means[active]
            change = self._propagate(gram, target) - self.means[active]
        fixed_change = inverse @ (fixed_slope - cross.T @ change)
        # Far from the fit a quadratic overshoots.
        moved = problem.fixed @ fixed_change + columns @ change
        size = min(1.0, MAX_STEP / max(np.quantile(np.abs(moved), 0.99), 1e-9))
        self.fixed += size * fixed_change
        self.means[active] += size * change

    def _propagate(self, gram: Array, target: Array) -> Array:
        active = self.active
        precisions, shifts = self._precisions[active], self._shifts[active]
        for _ in range(SWEEPS):
            root = linalg.lapack.dtrtri(linalg.cholesky(gram + np.diag(precisions), lower=True), lower=True)[0]
            means, variances = root.T @ (root @ (target + shifts)), (root**2).sum(0)
            information = np.maximum(1 / variances - precisions, 1e-3)
            estimates = (means / variances - shifts) / information
            self._estimates[active], self._information[active] = estimates, information
            wanted_means, wanted_variances = self._evidence(active).moments(self._prior[active])
            wanted = (1 / wanted_variances - information).clip(MIN_PRECISION, MAX_PRECISION)
            shifts += DAMPING * (wanted_means * (information + wanted) - estimates * information - shifts)
            precisions += DAMPING * (wanted - precisions)
        self._precisions[active], self._shifts[active] = precisions, shifts
        self.covariance = root.T @ root
        return np.asarray(means)


def fit_posterior(problem: Problem, rounds: int = ROUNDS) -> Posterior:
    fit = _Fit(problem)
    for _ in range(FIXED_STEPS):
        fit.step()
    fixed_alone = fit.fixed.copy()
    for _ in range(rounds):
        fit.choose_columns()
        fit.step()
    fit.step()
    return fit.posterior(fixed_alone)
