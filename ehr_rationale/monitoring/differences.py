"""Whether two groups of patients differ: beyond chance, which matters in a small month, and by enough to matter."""

from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from ehr_rationale.arrays import Array
from ehr_rationale.monitoring.profile import Distribution

# Two shares differ enough if any one pair holds: the least gap between them, and the least ratio.
SHARE_STEPS = ((0.10, 1.0), (0.01, 1.5), (0.0, 3.0))
# The shares of patients beyond a cut, where the tails are noisier than they are telling.
CUT_STEPS = ((0.10, 1.0), (0.05, 3.0))


class Difference(NamedTuple):
    """In the share of patients above a cut."""

    cut: float
    training: float
    now: float


def chance_of(before: Array, trained: int, after: Array, seen: int) -> Array:
    """Fisher's exact test of each pair of counts, two-sided."""
    pooled = (trained + seen, before + after, seen)
    return np.asarray(2 * np.minimum(hypergeom.cdf(after, *pooled), hypergeom.sf(after - 1, *pooled)))


def is_large(before: Array, after: Array, steps: tuple[tuple[float, float], ...]) -> Array:
    low, high = np.minimum(before, after), np.maximum(before, after)
    # 99% and 90% are as far apart as 1% and 10%.
    low, high = np.where(low + high > 1, [1 - high, 1 - low], [low, high])
    return np.asarray(np.any([(high - low > gap) & (high >= ratio * low) for gap, ratio in steps], axis=0))


def difference(usual: Distribution, numbers: Array, level: float) -> Difference | None:
    """The widest one that is both large and unlikely. `level` is the most chance of finding one where there is none."""
    if not len(numbers):
        return None
    cuts, before = np.array(usual.cuts), np.array(usual.above)
    after = (numbers[:, None] > cuts).sum(0)
    trained, now = before / usual.patients, after / len(numbers)
    large = np.flatnonzero(is_large(trained, now, SHARE_STEPS if usual.is_share else CUT_STEPS))
    found = large[chance_of(before[large], usual.patients, after[large], len(numbers)) < level / len(cuts)]
    if not len(found):
        return None
    widest = found[np.abs(now - trained)[found].argmax()]
    return Difference(float(cuts[widest]), float(trained[widest]), float(now[widest]))
