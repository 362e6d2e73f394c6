"""What a model says of having been recalibrated to other patients."""

from ehr_rationale.settings.base import Frozen

# Cases, and controls too. With fewer, the local rate is known no better than to a fifth of itself.
ENOUGH_CASES = 100


class Recalibration(Frozen):
    patients: int
    cases: int
    controls: int
    held_out: int  # further patients, who are the run's test split
    observed_rate: float
    rate_interval: tuple[float, float] | None  # None where the user gave the rate
    mean_risk_before: float
    # What was done to the earlier run's log odds.
    slope: float
    intercept: float
    fits_slope: bool
    level_shift: float  # what alone would have made the mean risk right, and what the rivals are moved by

    @property
    def enough_cases(self) -> bool:
        return min(self.cases, self.controls) >= ENOUGH_CASES
