"""How the study is laid out."""

import datetime as dt
from typing import Annotated, Self

from pydantic import Field, model_validator

from ehr_rationale.settings.base import Days, Frozen, Names


class Design(Frozen):
    """The study: who is in it, from which day, with which history and which outcome."""

    outcome: Names = ()
    index_date: dt.date | None = None
    index_codes: Names = ()
    lookback: Annotated[Days, Field(ge=1)] | None = None
    gap: Days = 0
    horizon: Annotated[Days, Field(ge=1)] | None = None
    washout: Days | None = None
    enrolment_gap: Days = 31
    data_end: dt.date | None = None
    exclude_codes: Names = ()
    split_by: str = "patient"
    split_seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.outcome) != (self.horizon is not None):
            raise ValueError("--outcome and --horizon (the days in which the outcome counts) go together")
        if self.index_date and self.index_codes:
            raise ValueError("give --index-date or --index-codes, not both")
        if self.lookback is not None and self.gap >= self.lookback:
            raise ValueError("--gap must be shorter than --lookback, or no history is left")
        return self

    def for_prediction(self) -> "Design":
        """Today's patients have no future yet, so only the rules about the past carry over."""
        return Design(**self.model_dump(include={"index_codes", "lookback", "gap", "exclude_codes", "enrolment_gap"}))
