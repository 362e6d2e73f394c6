"""Readings in two units under one name, which would make nonsense of a rule's limit."""

import numpy as np

from ehr_rationale.arrays import Array

# Powers of ten, and mg/dL against SI units for bilirubin, glucose, cholesterol and creatinine. Groups that lie only a
# small factor apart, as kilograms and pounds do, cannot be told from the sick and the well.
_FACTORS = (10, 100, 1000, 17.1, 18, 38.7, 88.4)
_BODY_CELSIUS = (30, 45)
_TOLERANCE = 0.2
_FEWEST_VALUES, _LEAST_SHARE = 3, 0.01  # on each scale


def two_scales(values: Array, limit: float) -> tuple[float, float] | None:
    """The medians of two groups that lie a conversion apart, with few readings between them and the limit near one.

    The sick and the well may form two groups too, but a limit then lies between them.
    """
    logs = np.sort(np.log(values[values > 0]))
    fewest = max(_FEWEST_VALUES, int(_LEAST_SHARE * len(logs)))
    if len(logs) < 2 * fewest or limit <= 0:
        return None
    reach = max(fewest // 4, 1)
    cuts = np.arange(fewest, len(logs) - fewest + 1)
    gaps = logs[cuts + reach - 1] - logs[cuts - reach]
    cut = cuts[gaps.argmax()]
    if min(len(np.unique(group)) for group in (logs[:cut], logs[cut:])) < _FEWEST_VALUES:
        return None
    low, high = np.median(logs[:cut]), np.median(logs[cut:])
    celsius = np.exp(low)
    conversions = (*_FACTORS, 1.8 + 32 / celsius) if _BODY_CELSIUS[0] < celsius < _BODY_CELSIUS[1] else _FACTORS
    is_conversion = (abs(high - low - np.log(conversions)) < _TOLERANCE).any()
    are_apart = gaps.max() > (high - low) / 3
    is_near_one = min(abs(np.log(limit) - low), abs(np.log(limit) - high)) < (high - low) / 4
    return (float(np.exp(low)), float(np.exp(high))) if is_conversion and are_apart and is_near_one else None
