"""How one fact's term is scaled by age, by sex and by the terms of other facts. A scale never changes a sign."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import CONTEXT, ID, Examples

LEADING, MIN_CARRIERS = 40, 30
MIN_TERM = 0.1  # log odds; smaller ones take no part
# Bounds on any scale. At a half, a longer list of risk factors still never lowers the risk.
SCALES = (0.5, 4.0)
_MODIFIERS = [0, 2]  # age and sex, in the context
_PAIR, _MODIFIED, _GENERAL = range(3)


@dataclass(frozen=True)
class Interactions:
    slots: Array  # [ids]: a leading fact's own number, or 0
    pairs: Array  # [slots, slots]: log odds for the product of two terms
    slopes: Array  # [slots, CONTEXT + 1]: what the context adds to a term's scale; the last is constant

    @classmethod
    def none(cls, size: int) -> "Interactions":
        return cls(np.zeros(size, np.int32), np.zeros((1, 1), np.float32), np.zeros((1, CONTEXT + 1), np.float32))

    def in_context(self, examples: Examples, ids: Array, terms: Array) -> Array:
        """[tokens]: each term, for a patient of this age and sex."""
        scales = 1 + examples.context @ self.slopes[:, :-1].T + self.slopes[:, -1]
        return np.asarray(terms * scales[examples.owners(), self.slots[ids]].clip(*SCALES), np.float32)

    def together(self, examples: Examples, ids: Array, terms: Array) -> Array:
        """[tokens]: what each term's scale becomes beside the example's others."""
        slots, terms = self.slots[ids], terms * (np.abs(terms) >= MIN_TERM)
        beside = _by_slot(examples, slots, terms, len(self.pairs)) @ self.pairs
        return np.asarray((1 + (beside[examples.owners(), slots] - self.pairs[slots, slots] * terms) / 2).clip(*SCALES))


def _by_slot(examples: Examples, slots: Array, values: Array, count: int) -> Array:
    sums = np.bincount(examples.owners() * count + slots, values, len(examples) * count)
    return sums.reshape(len(examples), count).astype(np.float32)


def _leading(ids: Array, terms: Array, size: int) -> Array:
    importance = np.bincount(ids, terms**2, size) * (np.bincount(ids, terms != 0, size) >= MIN_CARRIERS)
    leading = np.argsort(-importance, kind="stable")[: min(LEADING, np.count_nonzero(importance))]
    slots = np.zeros(size, np.int32)
    slots[leading] = np.arange(1, len(leading) + 1)
    return slots


def fit_interactions(sample: Examples, terms: Array, log_odds: Array, size: int) -> tuple[Interactions, Array]:
    """Also what to add to the weights of the context and to the intercept. `log_odds` are the additive fit's."""
    # Scoring needs only the class above, and should not wait for scipy.optimize.
    from ehr_rationale.scorecard.posterior import Problem, fit_posterior

    ids, terms = sample.column(ID), terms * (np.abs(terms) >= MIN_TERM)
    slots = _leading(ids, terms, size)
    count = slots.max() + 1
    sums, modifiers = _by_slot(sample, slots[ids], terms, count), sample.context[:, _MODIFIERS]
    total, own = sums.sum(1), sparse.csc_array(sums)
    first, second = np.triu_indices(count - 1, 1) + np.ones((2, 1), int)
    general = np.column_stack([(total**2 - sample.total(terms**2)) / 2, total[:, None] * modifiers])
    blocks = [own[:, first] * own[:, second], *(own * modifier[:, None] for modifier in modifiers.T), general]
    kinds = np.repeat([_PAIR, _MODIFIED, _GENERAL], [len(first), len(_MODIFIERS) * count, general.shape[1]])
    posterior = fit_posterior(
        Problem(
            fixed=np.column_stack([sums, sample.context, np.ones(len(sample))]),
            columns=sparse.hstack([sparse.csc_array(block, dtype=np.float32) for block in blocks], "csc"),
            kinds=kinds,
            signs=np.zeros(len(kinds), np.int8),
            is_certain=np.zeros(len(kinds), bool),
            labels=sample.labels,
            weights=sample.weights,
            offsets=log_odds,
        ),
        rounds=3,
    )
    means = posterior.means
    pairs, slopes = np.zeros((count, count)), np.zeros((count, CONTEXT + 1))
    pairs[first, second] = pairs[second, first] = means[kinds == _PAIR]
    every_pair, *every_slope = means[kinds == _GENERAL]
    slopes[:, _MODIFIERS] = means[kinds == _MODIFIED].reshape(len(_MODIFIERS), count).T + every_slope
    # Only what the products take from the plain terms is given back: refitting those would undo their shrinkage.
    slopes[:, -1], baseline = np.split(posterior.fixed - posterior.fixed_alone, [count])
    return Interactions(slots, (pairs + every_pair).astype(np.float32), slopes.astype(np.float32)), baseline
