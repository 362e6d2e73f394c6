"""Fitting the screen to training examples."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.model.prior.bases import BASES, OCCURRENCE, context_bases
from ehr_rationale.model.prior.design import Design
from ehr_rationale.model.prior.posterior import Posterior, Problem, fit_posterior
from ehr_rationale.model.prior.screen import Screen
from ehr_rationale.model.prior.sites import Shortcut, find_shortcuts
from ehr_rationale.tokens.examples import CONTEXT, ID, MARK, Examples, TokenSpace

MAX_EXAMPLES, MAX_TOKENS = 100_000, 1_200_000
SITE_ROUNDS = 3
# Kinds of column beyond the facts' own, which are numbered from zero.
BENDS, VECTORS = -1, -2


@dataclass(frozen=True)
class Screening:
    screen: Screen
    site_offsets: Array  # [sites] in log odds, about the screen's intercept
    shortcuts: list[Shortcut]


def _sample(train: Examples) -> tuple[Examples, float]:
    """A sample of bounded size that spares the rarer class, and the log odds that undo its bias."""
    train = train.take(train.weights > 0)
    size = min(MAX_EXAMPLES, int(MAX_TOKENS / max(1, train.lengths.mean())))
    if len(train) <= size:
        return train, 0.0
    rng, classes = np.random.default_rng(0), [np.flatnonzero(train.labels == label) for label in (0, 1)]
    drawn = [rng.permutation(rows)[: max(size // 2, size - (len(train) - len(rows)))] for rows in classes]
    controls, cases = (max(len(rows), 1) / max(len(kept), 1) for rows, kept in zip(classes, drawn, strict=True))
    return train.take(np.sort(np.concatenate(drawn))), float(np.log(cases / controls))


def _evidence_weights(examples: Examples) -> Array:
    """A patient's index dates with one label are no more evidence than one of them, nor is a large weight."""
    groups = np.unique(2 * examples.patients + examples.labels, return_inverse=True)[1]
    weights = examples.weights.astype(float)
    return np.asarray(weights * weights.sum() / (np.bincount(groups, weights) ** 2).sum())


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
        summed = np.zeros((len(sample), 0))
        if space.vectors is not None:
            cells = (np.ones(sample.lengths.sum(), np.float32), (sample.owners(), sample.column(ID)))
            summed = sparse.csr_array(cells, shape=(len(sample), len(space.vectors))) @ space.vectors
        bends = context[:, CONTEXT:]
        kinds = 4 * design.bases + 2 * design.is_shared + (design.is_recorded | ~design.is_shared)
        kinds[marked[design.nodes] & (design.bases == 0)] = kinds.max(initial=0) + 1
        self._edges = np.cumsum([len(kinds), bends.shape[1]])
        self.problem = Problem(
            fixed=np.column_stack([context[:, :CONTEXT], sample.sites[:, None] == self._sites]).astype(float),
            columns=sparse.hstack([design.matrix, sparse.csc_array(np.c_[bends, summed], dtype=np.float32)], "csc"),
            kinds=np.r_[kinds, np.full(bends.shape[1], BENDS), np.full(summed.shape[1], VECTORS)],
            is_raising=np.r_[design.is_shared & raising_only, np.zeros(bends.shape[1] + summed.shape[1], bool)],
            labels=sample.labels,
            weights=_evidence_weights(sample),
        )
        self.posterior: Posterior = fit_posterior(self.problem)
        means = np.zeros(self.problem.columns.shape[1])
        means[self.posterior.active] = self.posterior.means
        self.facts, self._bends, self._directions = np.split(means, self._edges)

    def weights(self) -> Array:
        design, columns = self.design, np.flatnonzero(self.facts)
        by_basis = np.zeros((len(columns), len(BASES)))
        by_basis[np.arange(len(columns)), design.bases[columns]] = self.facts[columns]
        by_basis[:, 0] -= self.facts[columns] * design.centres[columns]
        weights = design.reach(self._space, columns) @ by_basis
        if self._space.vectors is not None:
            weights[:, 0] += self._space.vectors @ self._directions
        return np.asarray(weights, np.float32)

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
        reach = design.reach(self._space, columns).tocsr()
        spread = self.posterior.covariance[: len(columns), : len(columns)] * moments
        return np.asarray(reach.multiply(reach @ spread).sum(1).clip(min=0), np.float32)

    def baseline(self, site_count: int) -> tuple[Array, Array]:
        """The context's weights with the intercept last, and each site's distance from that intercept."""
        context, intercepts = np.split(self.posterior.fixed, [CONTEXT])
        middle = intercepts[np.searchsorted(self._sites, self._sample.sites)].mean()
        offsets = np.zeros(site_count, np.float32)
        offsets[self._sites] = intercepts - middle
        return np.r_[context, self._bends, middle].astype(np.float32), offsets


def fit_screen(train: Examples, space: TokenSpace, raising_only: bool = False) -> Screening:
    assert space.lineage is not None
    size = len(space.lineage)
    (sample, shift), marked = _sample(train), _marked(train, size)
    read_as, shortcuts = np.arange(size, dtype=np.int32), []
    fit = _Fit(sample, space, marked, raising_only)
    for _ in range(SITE_ROUNDS if len(np.unique(sample.sites)) > 1 else 0):
        risks = expit(fit.posterior.log_odds)
        found = find_shortcuts(fit.design, fit.facts, replace(sample, weights=fit.problem.weights), risks, space)
        if not found:
            break
        shortcuts += found
        read_as[np.isin(space.lineage, [shortcut.node for shortcut in found]).any(1)] = space.unknown
        sample = sample.with_columns(**{ID: read_as[sample.column(ID)]})
        fit = _Fit(sample, space, marked, raising_only)
    baseline, site_offsets = fit.baseline(train.sites.max() + 1)
    baseline[-1] += shift
    is_kept = read_as != space.unknown
    screen = Screen(fit.weights() * is_kept[:, None], fit.variances() * is_kept, marked & is_kept, read_as, baseline)
    return Screening(screen, site_offsets, shortcuts)
