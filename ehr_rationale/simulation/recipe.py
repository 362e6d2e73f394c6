"""What to simulate."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from ehr_rationale.settings.base import Count, Days, Frozen, Share, Weight, as_share

ShareOrZero = Annotated[float, BeforeValidator(as_share), Field(ge=0, le=0.95)]
_FOLLOW_UP_OPTIONS = {"horizon", "censored", "censoring_by_illness", "death_rate"}


class Recipe(Frozen):
    patients: Annotated[int, Field(ge=10)] = 4000
    case_rate: Share = 0.28
    events: Annotated[Count, Field(ge=10, le=5000)] = 115
    signal: Weight = 1.0
    disease: Literal["ga", "random"] = "ga"
    seed: Annotated[int, Field(ge=0)] = 0
    courses: bool = False
    shuffle_dates: bool = False
    measurements: bool = False
    sites: Annotated[int, Field(ge=3, le=100)] | None = None
    time_to_event: bool = False
    horizon: Annotated[Days, Field(ge=2)] = 365
    censored: ShareOrZero = 0.3
    censoring_by_illness: Annotated[float, Field(ge=-3, le=3)] = 0.5
    death_rate: ShareOrZero = 0.05

    @property
    def has_follow_up(self) -> bool:
        return self.time_to_event or bool(self.model_fields_set & _FOLLOW_UP_OPTIONS)

    def rng(self, *stream: int) -> np.random.Generator:
        """Each job draws from a stream of its own, so that turning one on changes no other's draws."""
        return np.random.default_rng([self.seed, *stream])
