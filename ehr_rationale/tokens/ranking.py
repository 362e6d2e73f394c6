"""The top units of whole examples."""

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import Examples, ranges


def allowance(budget: float, unit_counts: Array) -> Array:
    """Units that each example may keep, for a budget that is a count (1 or more) or a share."""
    # Rounding first stops 0.1 * 30 from becoming 4.
    allowed = budget if budget >= 1 else np.ceil(np.round(budget * unit_counts, 6))
    return np.asarray(np.minimum(allowed, unit_counts), dtype=np.int64)


def _among_the_top(owners: Array, scores: Array, allowed: Array) -> Array:
    """`owners` is sorted. Ties go to the earlier score."""
    counts = np.bincount(owners, minlength=len(allowed))
    ranks = np.empty(len(scores), np.int64)
    ranks[np.lexsort((-scores, owners))] = ranges(np.zeros_like(counts), counts)
    return np.asarray(ranks < allowed[owners])


def top_tokens(examples: Examples, scores: Array, budget: float | Array) -> Array:
    """[tokens]: true within each example's highest-scoring units. An array gives each example's own count."""
    starts = examples.unit_starts()
    owners = examples.owners()[starts]
    if not isinstance(budget, np.ndarray):
        budget = allowance(budget, np.bincount(owners, minlength=len(examples)))
    kept = _among_the_top(owners, scores[starts], budget)
    return np.asarray(kept[np.cumsum(starts) - 1])


def top_above(examples: Examples, scores: Array, floor: float, allowed: Array) -> Array:
    """[tokens]: each example's `allowed` highest scores, among those above the floor. For units of one token."""
    kept = scores > floor
    kept[kept] = _among_the_top(examples.owners()[kept], scores[kept], allowed)
    return kept
