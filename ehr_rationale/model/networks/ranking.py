"""The top units of whole examples, on the host."""

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.model.networks.masks import allowance
from ehr_rationale.tokens.examples import UNIT, Examples


def unit_starts(examples: Examples) -> Array:
    """[tokens]: true on the first token of each unit."""
    units = examples.tokens()[:, UNIT]
    return np.asarray((np.diff(units, prepend=-1) != 0) | (np.diff(examples.owners(), prepend=-1) != 0))


def top_tokens(examples: Examples, scores: Array, budget: float | Array) -> Array:
    """[tokens]: true within each example's highest-scoring units. An array gives each example's own count."""
    starts = unit_starts(examples)
    units = examples.keep(starts)
    allowed = budget if isinstance(budget, np.ndarray) else allowance(budget, units.lengths)
    kept = units.ranks(scores[starts]) < np.repeat(allowed, units.lengths)
    return np.asarray(kept[np.cumsum(starts) - 1])
