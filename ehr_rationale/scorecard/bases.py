"""The curves that a fact's term is a weighted sum of. Saved runs hold their weights, so add only at the end."""

from collections.abc import Callable, Mapping

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import COUNT, HIGHEST, LAST, LOWEST, MEAN, RECENCY, SPAN, TREND, UNKNOWN

Basis = Callable[[Mapping[str, Array]], Array]
FADING_DAYS = 365.0
AGE_KNOTS = np.array([-2.4, -1.6, -0.75, 0.0, 0.75, 1.5])  # 2, 18, 35, 50, 65 and 80 years


def _within(days: int) -> Basis:
    return lambda token: (token[RECENCY] != UNKNOWN) & (token[RECENCY] <= days)


def _above(feature: str, score: float) -> Basis:
    return lambda token: np.maximum(token[feature] - score, 0)


def _below(feature: str, score: float) -> Basis:
    return lambda token: np.maximum(score - token[feature], 0)


def _bent(feature: str) -> dict[str, Basis]:
    """A line that can turn at the median and bend in each tail, so that high and low may both raise risk."""
    return {
        feature: lambda token: token[feature],
        f"{feature} off centre": lambda token: np.abs(token[feature]),
        f"{feature} high": _above(feature, 1),
        f"{feature} low": _below(feature, -1),
    }


# These are shared up the hierarchy.
OCCURRENCE: dict[str, Basis] = {
    "present": lambda token: np.ones_like(token[COUNT]),
    "fading": lambda token: np.exp(-token[RECENCY] / FADING_DAYS) * (token[RECENCY] != UNKNOWN),
    "repeated": lambda token: np.log(np.maximum(token[COUNT], 1)) / 2,
    "lasting": lambda token: token[SPAN].clip(0, FADING_DAYS) / FADING_DAYS,
    **{f"within {days} days": _within(days) for days in (45, 180, 365)},
}
# These belong to one measurement.
LEVEL = _bent(LAST)
COURSE = _bent(LOWEST) | _bent(HIGHEST) | _bent(MEAN) | _bent(TREND)
BASES = OCCURRENCE | LEVEL | COURSE


def context_bases(context: Array) -> Array:
    """[examples, bases]: the context as it is; then age with bends, and age by sex."""
    age, is_unknown, sex, _ = context.T
    bends = np.where(AGE_KNOTS < 0, AGE_KNOTS - age[:, None], age[:, None] - AGE_KNOTS).clip(min=0)
    return np.column_stack([context, bends * (1 - is_unknown[:, None]), age * sex]).astype(np.float32)
