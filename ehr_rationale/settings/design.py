"""How the study is laid out."""

import datetime as dt
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ehr_rationale.settings.base import Days, Frozen, Period, is_in_hours
from ehr_rationale.settings.definitions import ANY_CODE, DEATH, Codes, Definitions, Rule, named, rules_under

Age = Annotated[int, Field(ge=0, le=150)]


def as_index_time(value: Any) -> Any:
    """A day, a day with its time, or "none". Midnight is the day itself."""
    if isinstance(value, str):
        if value.strip().lower() == "none":
            return "none"
        try:
            value = dt.datetime.fromisoformat(value.strip())
        except ValueError:
            raise ValueError("give a day such as 2021-01-31, or a time such as 2021-01-31T12:00") from None
    if not isinstance(value, dt.datetime):
        return value
    if value.tzinfo:
        raise ValueError("give the time as the records' own clock has it, with no zone")
    return value if value.time() > dt.time() else value.date()


class Design(Frozen):
    """The study: who is in it, from which day, with which history and which outcome."""

    outcome: Codes = ()
    index_date: Annotated[dt.datetime | dt.date | Literal["none"] | None, BeforeValidator(as_index_time)] = None
    index_codes: Codes = ()
    index_every: bool = False
    include: Codes = ()
    exclude: Codes = ()
    include_ever: Codes = ()
    exclude_ever: Codes = ()
    min_age: Age | None = None
    max_age: Age | None = None
    only_listed: bool = False
    lookback: Period | None = None
    gap: Period = 0
    horizon: Period | None = None
    time_to_event: bool = False  # true wherever there is a horizon
    washout: Period | None = None
    enrolment_gap: Days = 31
    data_end: dt.date | None = None
    exclude_codes: Codes = ()
    definitions: Definitions = Field(default_factory=dict)
    split_by: str = "patient"
    split_seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="before")
    @classmethod
    def _counts_follow_up(cls, given: Any) -> Any:
        return given | {"time_to_event": True} if isinstance(given, dict) and given.get("horizon") else given

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.time_to_event and self.horizon is None:
            raise ValueError("--time-to-event needs --horizon, the days by which the risk is wanted")
        if self.outcome and self.horizon is None:
            raise ValueError("--outcome and --horizon (the days in which the outcome counts) go together")
        if 0 in (self.lookback, self.horizon):
            raise ValueError("--lookback and --horizon must be longer than 0")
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
    def index_time(self) -> dt.date | None:
        """The one for everyone, if there is one."""
        return self.index_date if isinstance(self.index_date, dt.date) else None

    @property
    def sets_index(self) -> bool:
        return bool(self.index_time or self.index_codes)

    @property
    def has_hours(self) -> bool:
        return any(is_in_hours(days) for days in (self.lookback, self.gap, self.horizon) if days)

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
    def washout_days(self) -> float | None:
        """None is any time before the index date."""
        if self.washout is None and self.index_every and self.outcome_recurs:
            return 0
        return self.washout
