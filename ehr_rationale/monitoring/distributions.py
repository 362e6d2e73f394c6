"""How one number is spread over training's patients, and whether new patients differ from that."""

import math
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.settings.base import Frozen

CUT_SHARES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
# Two shares differ enough if any one pair holds: the least gap between them, and the least ratio.
SHARE_STEPS = ((0.10, 1.0), (0.01, 1.5), (0.0, 3.0))
# The shares of patients beyond a cut, where the tails are noisier than they are telling.
CUT_STEPS = ((0.10, 1.0), (0.05, 3.0))


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def blurred_quantile(ordered: Array, share: float) -> float:
    """The mean of the patients around a quantile, so that it is no one person's value. The extremes take no part."""
    spared = min(MIN_PEOPLE // 2, (len(ordered) - MIN_PEOPLE) // 2)
    first = round(share * len(ordered)) - MIN_PEOPLE // 2
    first = min(max(first, spared), len(ordered) - MIN_PEOPLE - spared)
    return rounded(ordered[first : first + MIN_PEOPLE].mean())


class Difference(NamedTuple):
    """In the share of patients above a cut."""

    cut: float
    training: float
    now: float


class Distribution(Frozen):
    """A share is the distribution of 0 and 1."""

    patients: int
    cuts: tuple[float, ...]
    above: tuple[int, ...]  # patients above each cut; a few are recorded as none, and all but a few as all
    mean: float
    median: float
    is_share: bool

    @classmethod
    def of(cls, numbers: Array) -> "Distribution":
        is_share, total = numbers.dtype == bool, len(numbers)
        numbers = np.sort(numbers.astype(float))
        cuts = [0.5] if is_share else sorted({blurred_quantile(numbers, share) for share in CUT_SHARES})
        if not is_share and np.mean(numbers == cuts[0]) > CUT_SHARES[1]:
            # So many share the lowest cut that a fall below it would otherwise go unseen.
            cuts.insert(0, float(np.nextafter(cuts[0], -np.inf)))
        above: dict[float, int] = {}
        for cut in cuts:
            count = int((numbers > cut).sum())
            if min(count, total - count) < MIN_PEOPLE:
                above[cut] = total * round(count / total)
            elif min(above.values(), default=total) - count >= MIN_PEOPLE:
                above[cut] = count
        mean = above[0.5] / total if is_share else numbers.mean()
        return cls(
            patients=total,
            cuts=tuple(above),
            above=tuple(above.values()),
            mean=rounded(mean),
            median=round(mean) if is_share else blurred_quantile(numbers, 0.5),
            is_share=is_share,
        )

    def surely(self, count: int) -> float:
        """The least share that a recorded count can stand for."""
        return max(0, min(count, self.patients - MIN_PEOPLE + 1)) / self.patients

    def share_above(self, value: float) -> float:
        """At least."""
        counts = (count for cut, count in zip(self.cuts, self.above, strict=True) if cut >= value)
        return self.surely(max(counts, default=0))

    def share_below(self, value: float) -> float:
        """At least."""
        counts = (self.patients - count for cut, count in zip(self.cuts, self.above, strict=True) if cut < value)
        return self.surely(max(counts, default=0))

    def difference(self, numbers: Array, level: float) -> Difference | None:
        """The widest one that is both large and unlikely. `level` is the most chance of a false finding."""
        found, numbers = [], numbers.astype(float)  # a cut may lie nearer to a value than float32 can tell
        for cut, before in zip(self.cuts, self.above, strict=True) if len(numbers) else ():
            after = int((numbers > cut).sum())
            moved = Difference(cut, before / self.patients, after / len(numbers))
            if before in (0, self.patients):
                # Up to a few patients were rounded away, and like patients get the benefit of the doubt.
                before = min(max(round(moved.now * self.patients), before - MIN_PEOPLE + 1), before + MIN_PEOPLE - 1)
            is_large = _is_large(before / self.patients, moved.now, SHARE_STEPS if self.is_share else CUT_STEPS)
            if is_large and chance_of(before, self.patients, after, len(numbers)) < level / len(self.cuts):
                found.append(moved)
        return max(found, key=lambda moved: abs(moved.now - moved.training), default=None)


def _is_large(before: float, after: float, steps: tuple[tuple[float, float], ...]) -> bool:
    # 99% and 90% are as far apart as 1% and 10%.
    low, high = sorted((1 - before, 1 - after) if before + after > 1 else (before, after))
    return any(high - low > gap and high >= ratio * low for gap, ratio in steps)


def chance_of(before: int, trained: int, after: int, seen: int) -> float:
    """Fisher's exact test of two counts, two-sided."""
    from scipy.stats import hypergeom  # slow to import, and scoring does without it

    pooled = (trained + seen, before + after, seen)
    return float(2 * min(hypergeom.cdf(after, *pooled), hypergeom.sf(after - 1, *pooled)))


def chance_bound(count: int, total: int, share: float) -> float:
    """Chernoff's bound on the chance of a count as far as this from its expected share."""
    share = min(max(share, 0.01), 0.99)
    cells = ((count, total * share), (total - count, total * (1 - share)))
    return math.exp(-sum(seen * math.log(seen / expected) for seen, expected in cells if seen))
