"""Lab results with planted effects of three shapes, among labs that have none. The effects are invented."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array

SYSTEM = "LAB"
MEASURED_SHARE, MOST_READINGS, DAYS = 0.85, 5, 365
NOISE = 0.15  # between the first reading and the last, in standard deviations


class Lab(NamedTuple):
    code: str
    unit: str
    typical: float
    spread: float  # of the logarithm, so that no result is negative
    shape: str | None = None


LABS = (
    Lab("sodium", "mmol/L", 140, 0.025, "u_shaped"),
    Lab("creatinine", "mg/dL", 1.0, 0.25, "trend"),
    Lab("hba1c", "%", 6.2, 0.15, "monotone"),
    Lab("albumin", "g/dL", 4.1, 0.1),
    Lab("calcium", "mg/dL", 9.4, 0.05),
    Lab("haemoglobin", "g/dL", 13.5, 0.11),
    Lab("platelets", "10^9/L", 240, 0.27),
)
# Log odds from the last reading and its change since the first, both in standard deviations.
_EFFECTS: dict[str, Callable[[Array, Array], Array]] = {
    "u_shaped": lambda last, _: 0.6 * np.minimum(last**2, 6),
    "trend": lambda _, change: 0.9 * change,
    "monotone": lambda last, _: 0.8 * last,
}
CAUSES = {lab.shape: lab.code for lab in LABS if lab.shape}


def readings(count: int, rng: np.random.Generator) -> tuple[pl.DataFrame, Array]:
    """Every lab's readings, and their effect on each patient's log odds. A lab not measured has none."""
    frames, log_odds = [], np.zeros(count)
    for lab in LABS:
        measured = np.flatnonzero(rng.random(count) < MEASURED_SHARE)
        # The change is drawn apart from the last reading, so only a model that reads the course can find it.
        last, change = rng.normal(size=(2, len(measured)))
        frames.append(_course(lab, measured, last, change, rng))
        if lab.shape:
            log_odds[measured] += _EFFECTS[lab.shape](last, change)
    return pl.concat(frames), log_odds


def _course(lab: Lab, patients: Array, last: Array, change: Array, rng: np.random.Generator) -> pl.DataFrame:
    sizes = rng.integers(2, MOST_READINGS + 1, len(patients))
    owner = np.repeat(np.arange(len(patients)), sizes)
    steps_back = np.arange(len(owner)) - np.repeat(sizes.cumsum() - sizes, sizes)
    way_back = steps_back / (sizes[owner] - 1)
    is_between = (way_back > 0) & (way_back < 1)
    standardised = last[owner] - change[owner] * way_back + is_between * rng.normal(0, NOISE, len(owner))
    interval = DAYS // MOST_READINGS
    days = 1 + steps_back * interval + rng.integers(interval, size=len(owner))
    values = lab.typical * np.exp(lab.spread * standardised)
    frame = pl.DataFrame({"patient": patients[owner], "days": days, "value": values})
    return frame.with_columns(pl.col("value").round_sig_figs(4), code=pl.lit(lab.code), unit=pl.lit(lab.unit))
