"""How the study is laid out."""

import datetime as dt
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from ehr_rationale.settings.base import Days, Frozen
from ehr_rationale.settings.definitions import ANY_CODE, DEATH, Codes, Definitions, Rule, named, rules_under

Age = Annotated[int, Field(ge=0, le=150)]


class Design(Frozen):
    """The study: who is in it, from which day, with which history and which outcome."""

    outcome: Codes = ()
    index_date: dt.date | None = None
    index_codes: Codes = ()
    index_every: bool = False
    include: Codes = ()
    exclude: Codes = ()
    include_ever: Codes = ()
    exclude_ever: Codes = ()
    min_age: Age | None = None
    max_age: Age | None = None
    only_listed: bool = False
    lookback: Annotated[Days, Field(ge=1)] | None = None
    gap: Days = 0
    horizon: Annotated[Days, Field(ge=1)] | None = None
    time_to_event: bool = False
    washout: Days | None = None
    enrolment_gap: Days = 31
    data_end: dt.date | None = None
    exclude_codes: Codes = ()
    definitions: Definitions = Field(default_factory=dict)
    split_by: str = "patient"
    split_seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.time_to_event and self.horizon is None:
            raise ValueError("--time-to-event needs --horizon, the days by which the risk is wanted")
        if not self.time_to_event and bool(self.outcome) != (self.horizon is not None):
            raise ValueError("--outcome and --horizon (the days in which the outcome counts) go together")
        if self.index_date and self.index_codes:
            raise ValueError("give --index-date or --index-codes, not both")
        if self.index_every and not self.index_codes:
            raise ValueError("--index-every needs --index-codes, to say what each index date follows")
        if self.lookback is not None and self.gap >= self.lookback:
            raise ValueError("--gap must be shorter than --lookback, or no history is left")
        if self.min_age is not None and self.max_age is not None and self.min_age > self.max_age:
            raise ValueError("--min-age is above --max-age")
        return self

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        if "death" in self.definitions:
            raise ValueError("@death is built in, so give this definition another name")
        everything = [f"@{name}" for name in self.definitions]
        self.rules([*self.listed, *everything])
        if ANY_CODE in self.codes_under(self.exclude_codes):
            raise ValueError("--exclude-codes leads to *, which would empty every history")
        return self

    @property
    def listed(self) -> tuple[str, ...]:
        """Every code and definition that bears on who is in the study, or on their outcome."""
        return *self.outcome, *self.index_codes, *self.include, *self.exclude, *self.include_ever, *self.exclude_ever

    def rules(self, items: Sequence[str]) -> list[tuple[str, int, Rule]]:
        return list(dict.fromkeys(rules_under(items, self.definitions)))

    def codes_under(self, items: Sequence[str]) -> tuple[str, ...]:
        """The list's own codes and those of its definitions. `@death` stays."""
        found = [*items, *(code for _, _, rule in self.rules(items) for code in rule.codes)]
        return tuple(dict.fromkeys(item for item in found if not named([item])))

    @property
    def counts_death(self) -> bool:
        return DEATH in self.codes_under(self.outcome)

    @property
    def outcome_recurs(self) -> bool:
        """Whether the event that sets an index date may be of the outcome's own kind, as in a readmission study."""
        if set(self.outcome) & set(self.index_codes):
            return True
        index_rules = [rule for _, _, rule in self.rules(self.index_codes)]
        at_discharge = bool(index_rules) and all("inpatient" in rule.setting for rule in index_rules)
        return self.index_every and at_discharge

    @property
    def washout_days(self) -> int | None:
        """None is any time before the index date."""
        if self.washout is None and self.index_every and self.outcome_recurs:
            return 0
        return self.washout
