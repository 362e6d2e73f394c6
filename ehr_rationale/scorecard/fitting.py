"""Fitting the screen to training examples."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from ehr_rationale.arrays import Array
from ehr_rationale.scorecard.bases import BASES, OCCURRENCE, context_bases
from ehr_rationale.scorecard.chance import evidence_weights, without_chance_facts
from ehr_rationale.scorecard.design import Design
from ehr_rationale.scorecard.interactions import Interactions, fit_interactions
from ehr_rationale.scorecard.posterior import Posterior, Problem, fit_posterior
from ehr_rationale.scorecard.sampling import screen_examples
from ehr_rationale.scorecard.screen import Screen
from ehr_rationale.scorecard.sites import Shortcut, find_shortcuts
from ehr_rationale.tokens.examples import CONTEXT, ID, MARK, Examples, TokenSpace

SITE_ROUNDS = 3
MIN_WEIGHT = 0.03  # log odds
# Kinds of column beyond the facts' own, which are numbered from zero.
BENDS, VECTORS, READINGS, MARKED, EVERY_FACT = -1, -2, -3, -4, -5


@dataclass(frozen=True)
class Screening:
    screen: Screen
    site_offsets: Array  # [sites] in log odds, about the screen's intercept
    shortcuts: list[Shortcut]

    def site_shifts(self, examples: Examples) -> Array:
        """[examples] in log odds; zero at a site that had no training patient."""
        return np.asarray(np.pad(self.site_offsets, (0, examples.sites.max()))[examples.sites])

    def risks(self, examples: Examples) -> Array:
        return np.asarray(expit(self.screen.log_odds(examples) + self.site_shifts(examples)))


def _sample(train: Examples) -> tuple[Examples, float]:
    """A sample of bounded size that spares the rarer class, and the log odds that undo its bias."""
    train = train.take(train.weights > 0)
    size = screen_examples(train.lengths.mean())
    if len(train) <= size:
        return train, 0.0
    rng, classes = np.random.default_rng(0), [np.flatnonzero(train.labels == label) for label in (0, 1)]
    drawn = [rng.permutation(rows)[: max(size // 2, size - (len(train) - len(rows)))] for rows in classes]
    controls, cases = (max(len(rows), 1) / max(len(kept), 1) for rows, kept in zip(classes, drawn, strict=True))
    return train.take(np.sort(np.concatenate(drawn))), float(np.log(cases / controls))


def _marked(train: Examples, size: int) -> Array:
    marked = np.zeros(size, bool)
    for block in train.take(train.is_marked()).blocks():
        marked[block.column(ID)[block.column(MARK) == 1]] = True
    return marked


class _Fit:
    """Columns are the design's, then age's bends, then any pretrained directions."""

    def __init__(self, sample: Examples, space: TokenSpace, marked: Array, raising_only: bool) -> None:
        self._sample, self._space, self.design = sample, space, Design.of(sample, space)
        design, context = self.design, context_bases(sample.context)
        self._sites = np.unique(sample.sites)
        self._level = logit(np.average(sample.labels, weights=sample.weights).clip(1e-4, 1 - 1e-4))
        summed = np.zeros((len(sample), 0))
        if space.vectors is not None:
            cells = (np.ones(sample.lengths.sum(), np.float32), (sample.owners(), sample.column(ID)))
            summed = sparse.csr_array(cells, shape=(len(sample), len(space.vectors))) @ space.vectors
        bends = context[:, CONTEXT:]
        kinds = np.where(design.bases < len(OCCURRENCE), 2 * design.bases + design.is_recorded, READINGS)
        kinds[design.nodes == space.unknown] = EVERY_FACT
        kinds[marked[design.nodes] & (design.bases == 0)] = MARKED
        self._edges = np.cumsum([len(kinds), bends.shape[1]])
        problem = Problem(
            fixed=np.column_stack([context[:, :CONTEXT], sample.sites[:, None] == self._sites]).astype(float),
            columns=sparse.hstack([design.matrix, sparse.csc_array(np.c_[bends, summed], dtype=np.float32)], "csc"),
            kinds=np.r_[kinds, np.full(bends.shape[1], BENDS), np.full(summed.shape[1], VECTORS)],
            is_raising=np.r_[design.is_shared & raising_only, np.zeros(bends.shape[1] + summed.shape[1], bool)],
            labels=sample.labels,
            weights=sample.weights,
            offsets=np.full(len(sample), self._level),
        )
        self.posterior: Posterior = fit_posterior(problem)
        means = np.zeros(problem.columns.shape[1])
        means[self.posterior.active] = self.posterior.means
        self.facts, self._bends, self._directions = np.split(means, self._edges)

    def weights(self) -> Array:
        design, columns = self.design, np.flatnonzero(self.facts)
        by_basis = np.zeros((len(columns), len(BASES)))
        by_basis[np.arange(len(columns)), design.bases[columns]] = self.facts[columns]
        by_basis[:, 0] -= self.facts[columns] * design.centres[columns]
        weights = design.reach(columns) @ by_basis
        if self._space.vectors is not None:
            weights[:, 0] += self._space.vectors @ self._directions
        return np.asarray(weights, np.float32)

    def doubts(self) -> Array:
        """[ids]: the chance that none of the columns behind an id's term has any effect."""
        posterior = self.posterior
        is_telling = posterior.active < self._edges[0]
        columns = posterior.active[is_telling]
        is_telling[is_telling] = ~self.design.is_shared[columns] | (np.abs(self.facts[columns]) >= MIN_WEIGHT)
        log_null = np.log1p(-posterior.chances[is_telling].clip(max=1 - 1e-9))
        doubts = np.exp(self.design.reach(posterior.active[is_telling]) @ log_null)
        if self._space.vectors is not None:
            doubts *= np.abs(self._space.vectors @ self._directions) < MIN_WEIGHT
        return np.asarray(doubts)

    def variances(self) -> Array:
        """[ids]: the posterior variance of a token's term, averaged over tokens."""
        design, active = self.design, self.posterior.active
        columns = active[active < self._edges[0]]
        tokens = self._sample.sample(2000).columns()
        values = np.zeros((len(tokens[ID]), len(BASES)))
        for number, basis in enumerate((BASES if self._space.has_readings else OCCURRENCE).values()):
            values[:, number] = basis(tokens)
        pairs = np.ix_(design.bases[columns], design.bases[columns])
        second_moments = (values.T @ values / max(1, len(values)))[pairs]
        covariances = second_moments - np.outer(*[values.sum(0) / max(1, len(values))] * 2)[pairs]
        is_shared = design.is_shared[columns]
        moments = np.where(np.outer(is_shared, is_shared), second_moments, covariances)
        reach = design.reach(columns).tocsr()
        spread = self.posterior.covariance[: len(columns), : len(columns)] * moments
        return np.asarray(reach.multiply(reach @ spread).sum(1).clip(min=0), np.float32)

    def baseline(self, site_count: int) -> tuple[Array, Array]:
        """The context's weights with the intercept last, and each site's distance from that intercept."""
        context, intercepts = np.split(self.posterior.fixed, [CONTEXT])
        middle = intercepts[np.searchsorted(self._sites, self._sample.sites)].mean()
        offsets = np.zeros(site_count, np.float32)
        offsets[self._sites] = intercepts - middle
        return np.r_[context, self._bends, self._level + middle].astype(np.float32), offsets


def fit_screen(
    train: Examples, space: TokenSpace, val: Examples | None = None, raising_only: bool = False
) -> Screening:
    assert space.lineage is not None
    size = len(space.lineage)
    (sample, shift), marked = _sample(train), _marked(train, size)
    sample = replace(sample, weights=evidence_weights(sample))
    read_as, shortcuts = np.arange(size, dtype=np.int32), []
    fit = _Fit(sample, space, marked, raising_only)
    for _ in range(SITE_ROUNDS if len(np.unique(sample.sites)) > 1 else 0):
        risks = expit(fit.posterior.log_odds)
        verdicts = find_shortcuts(fit.design, fit.facts, sample, risks, space)
        if not verdicts.shortcuts:
            break
        shortcuts += verdicts.shortcuts
        is_dropped = verdicts.dropped(space.lineage)
        read_as[is_dropped] = space.unknown
        sample = sample.keep(~is_dropped[sample.column(ID)])
        fit = _Fit(sample, space, marked, raising_only)
    baseline, site_offsets = fit.baseline(train.sites.max() + 1)
    is_kept = (read_as != space.unknown)[:, None]
    screen = Screen(
        fit.weights() * is_kept,
        fit.variances() * is_kept[:, 0],
        marked & is_kept[:, 0],
        read_as,
        baseline,
        Interactions.none(size),
    )
    if val is not None:
        screen = without_chance_facts(screen, fit.doubts(), sample, val)
    log_odds = screen.log_odds(sample) + site_offsets[sample.sites]
    interactions, change = fit_interactions(sample, sample.column(ID), screen.terms(sample), log_odds, size)
    baseline[:CONTEXT] += change[:-1]
    baseline[-1] += change[-1] + shift
    return Screening(replace(screen, baseline=baseline, interactions=interactions), site_offsets, shortcuts)
