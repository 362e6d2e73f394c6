"""The curves that a fact's term is a weighted sum of, and the baseline's curves in age and sex."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import COUNT, LATELY, READINGS, RECENCY, SPAN, SPREAD, TIMING, UNKNOWN

YEAR = 365.0  # days
SHORT_HISTORY = 21  # days: a record as short as a stay needs curves in hours
AGE_KNOTS = np.array([-2.4, -1.6, -0.75, 0.0, 0.75, 1.5])  # 2, 18, 35, 50, 65 and 80 years


class Curve(NamedTuple):
    feature: str
    shape: Literal["constant", "fading", "log", "capped", "within", "line", "size", "above", "below"]
    knot: float = 0.0

    @property
    def is_occurrence(self) -> bool:
        """It describes when and how often a fact was recorded, and so is shared up the hierarchy."""
        return self.feature in TIMING

    def of(self, tokens: Mapping[str, Array]) -> Array:
        value, knot = tokens[self.feature], self.knot
        match self.shape:
            case "constant":
                curve = np.ones_like(value)
            case "fading":
                curve = np.exp(-value.clip(min=0) / knot) * (value != UNKNOWN)
            case "log":
                curve = np.log(np.maximum(value, 1)) / 2
            case "capped":
                curve = value.clip(0, knot) / knot
            case "within":
                curve = (value != UNKNOWN) & (value <= knot)
            case "line":
                curve = value
            case "size":
                curve = np.abs(value)
            case "above":
                curve = np.maximum(value - knot, 0)
            case "below":
                curve = np.maximum(knot - value, 0)
        return np.asarray(curve, np.float32)


def occurrence(scale: float = YEAR, windows: tuple[float, ...] = (45, 180, 365)) -> tuple[Curve, ...]:
    """Present, recent, repeated and long-standing. The scale and the windows are in days."""
    smooth = (
        Curve(COUNT, "constant"),
        Curve(RECENCY, "fading", scale),
        Curve(COUNT, "log"),
        Curve(SPAN, "capped", scale),
    )
    return *smooth, *(Curve(RECENCY, "within", days) for days in windows)


def bent(*features: str) -> tuple[Curve, ...]:
    """For each, a line that can turn at the median and bend in each tail, so that high and low may both raise risk."""
    return tuple(
        curve
        for name in features
        for curve in (Curve(name, "line"), Curve(name, "size"), Curve(name, "above", 1), Curve(name, "below", -1))
    )


def curves_for(history_days: float, has_readings: bool) -> tuple[Curve, ...]:
    """Those that suit histories of this length."""
    is_short = 1 / 24 < history_days <= SHORT_HISTORY
    timing = occurrence(history_days / 2, (1 / 8, 1 / 2)) if is_short else occurrence()
    return (*timing, *bent(*READINGS, LATELY), Curve(SPREAD, "line")) if has_readings else timing


def baseline_curves(context: Array) -> Array:
    """[examples, curves]: the context as it is; then age with bends, and age by sex."""
    age, is_unknown, sex, _ = context.T
    bends = np.where(AGE_KNOTS < 0, AGE_KNOTS - age[:, None], age[:, None] - AGE_KNOTS).clip(min=0)
    return np.column_stack([context, bends * (1 - is_unknown[:, None]), age * sex]).astype(np.float32)
