"""What a model says about itself. Nothing here is about any one patient, and nothing needs torch."""

import hashlib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from platform import python_version
from typing import Literal

from pydantic import Field

from ehr_rationale.errors import InputError
from ehr_rationale.facts.spec import FactSpec
from ehr_rationale.risk.outcome import Outcome
from ehr_rationale.risk.recalibration import Recalibration
from ehr_rationale.settings import Settings
from ehr_rationale.settings.base import Frozen

_PACKAGES = ("ehr-rat", "torch", "transformers", "accelerate", "polars", "scikit-learn", "lightgbm", "numpy")


def _versions() -> dict[str, str]:
    """Of those that are installed. None is imported."""
    versions = {"python": python_version()}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


class DroppedFact(Frozen):
    """A fact whose effect differed between sites, and that the model therefore never reads."""

    token: int
    effects: dict[str, float | None]  # log odds at each site where enough patients had it


# What reads the shown facts besides the scorecard: nothing, the encoder, a paper's method, or an older run's selector.
Network = Literal["none", "encoder", "method", "selector"]


class Card(Frozen):
    kind: Literal["codes", "text"]
    settings: Settings
    spec: FactSpec | None = None
    network: Network = "method"
    encoder_gain: float | None = None  # in AUC on validation, whether or not it was kept; None if it was not tried
    is_taught: bool = False  # the scorecard was fitted to the rivals' risks
    assumptions: tuple[str, ...] = ()  # what the risks take for granted, and the data could not show
    classes: tuple[str, ...] = ("control", "case")
    outcome: Outcome = Outcome()
    recalibration: Recalibration | None = None
    dropped: tuple[DroppedFact, ...] = ()
    # Pairs of tokens that travel together so closely that the data cannot say which of them is the reason.
    twins: tuple[tuple[int, int], ...] = ()
    failed_audit: bool = False  # no such model is saved any more, but one can be opened
    has_queries: bool = False  # every training document had one
    versions: dict[str, str] = Field(default_factory=_versions)

    @property
    def fingerprint(self) -> str:
        """Tells one model's risks from another's. No two share a calibration; rounding lets a rerun keep its own."""
        numbers = (self.outcome.slope, self.outcome.intercept, self.outcome.base_rate, *self.outcome.percentiles[9::40])
        return "m" + hashlib.sha256(" ".join(f"{number:z.3f}" for number in numbers).encode()).hexdigest()[:8]

    @property
    def facts(self) -> FactSpec:
        if self.spec is None:
            raise InputError("This run was trained on text. Give it --text, or choose another --run.")
        return self.spec
