"""What a saved model says about itself. Nothing here is about any one patient, and nothing needs torch."""

import bisect
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from ehr_rationale.runs.manifest import damaged, unseal
from ehr_rationale.settings import Settings
from ehr_rationale.settings.base import Frozen

MANIFEST = "model.json"


class Calibration(Frozen):
    slope: float = 1.0
    intercept: float = 0.0
    base_rate: float = 0.5
    percentiles: tuple[float, ...] = ()  # the 1st to the 99th, of validation risks

    def percentile(self, risk: float) -> int:
        """The share of the cohort, in percent, with a clearly lower risk."""
        return bisect.bisect_left(self.percentiles, risk - 1e-6)


class Card(Frozen):
    kind: Literal["codes", "text"]
    settings: Settings
    inputs: dict[str, Any] = Field(default_factory=dict)  # for codes: the tokenizer's Inputs
    classes: tuple[str, ...] = ("control", "case")
    calibration: Calibration = Calibration()
    versions: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Card":
        try:
            return cls.model_validate(unseal(folder / MANIFEST).get("card"))
        except ValidationError as error:
            raise damaged(folder, f"{MANIFEST} does not describe a model") from error
