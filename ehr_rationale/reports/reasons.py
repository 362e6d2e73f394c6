"""One fact of a patient's record, in words: a code, a measurement, a covariate, visits or a cost."""

import datetime as dt
from dataclasses import dataclass, field

from ehr_rationale.observer import counted
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.reports.readings import Readings, amount
from ehr_rationale.vocab.systems import COVARIATE, SUMMED

NAME_WIDTH = 38
_VISITS = {"inpatient": "hospital stay", "outpatient": "outpatient visit", "emergency": "emergency visit"}


def moment(time: dt.date) -> dt.datetime:
    return time if isinstance(time, dt.datetime) else dt.datetime.combine(time, dt.time())


def when(time: dt.date) -> str:
    """A day, with its time if it has one."""
    return f"{time:%Y-%m-%d %H:%M}" if isinstance(time, dt.datetime) else str(time)


@dataclass(frozen=True, kw_only=True)
class HistoryCode:
    code: str
    code_system: str
    dates: list[dt.date]
    times: list[dt.datetime] = field(default_factory=list)  # the same, to the minute, in a record of hours
    description: str = ""
    unit: str = ""
    values: list[float] = field(default_factory=list)
    typical: float | None = None
    concept: str | None = None  # the name under which a review merged it with other codes

    @property
    def moments(self) -> list[dt.datetime]:
        return self.times or [moment(date) for date in self.dates]

    @property
    def latest(self) -> str:
        return when((self.times or self.dates)[-1]) if self.dates else ""

    @property
    def last_seen(self) -> str:
        count = len(self.dates)
        return f"{count:,} times, last {self.latest}" if count > 1 else f"once, {self.latest}" if count else ""

    @property
    def all_seen(self) -> str:
        if len(set(seen := self.times or self.dates)) < 2:
            return self.last_seen
        return f"{len(seen):,} times, {when(seen[0])} to {self.latest}"

    @property
    def readings(self) -> Readings | None:
        if not self.values:
            return None
        # Each of a cost's events carries the total.
        return Readings(self.values[-1:] if self.code_system == SUMMED else self.values, self.unit, self.typical)

    @property
    def heading(self) -> tuple[str, str]:
        """The name as recorded, and the words that follow it."""
        value = self.readings.summary if self.readings else ""
        if self.code_system == SUMMED:
            return f"Cost {self.code}", f"{value} in all" if value else ""
        if self.code_system == "VISIT" and self.code in _VISITS:
            length = f"(the last of {amount(self.values[-1])} {self.unit})" if self.values else ""
            return counted(max(1, len(self.dates)), _VISITS[self.code]), length
        if self.code_system == COVARIATE and "=" in self.code:
            name, _, level = self.code.partition("=")
            return f"{self.description or name}:", level
        description = "" if self.description.lower() == self.code.lower() else self.description
        return self.code, ": ".join(filter(None, [description, value]))

    @property
    def name(self) -> str:
        """Short, and without its readings."""
        name = self.heading[0] if self.readings or self.code_system == "VISIT" else self.line
        return name if len(name) <= NAME_WIDTH else f"{name[: NAME_WIDTH - 1].rstrip()}…"

    @property
    def line(self) -> str:
        return " ".join(self.heading).strip()


@dataclass(frozen=True, kw_only=True)
class Reason(HistoryCode):
    effect: float  # the risk, less the risk with this code taken out of the rationale
    contribution: float | None = None  # its share of the risk above the baseline
    course: str | None = None  # this patient's sentence for the course of events that it is part of
    pattern: str | None = None  # that course's general name
    also_recorded_as: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)  # this patient's own codes of its concept
    read_as: str | None = None  # the broader category that stands for a rare code
    patients: int | None = None  # in training; None if too few to print, or not known
    is_rare: bool = False
    counts_as_measured: bool = False  # that the test was done says more than its value
    confirmed: bool | None = None  # None for a model that tested no reasons
    twins: list[str] = field(default_factory=list)  # codes that the data cannot tell from this one

    @property
    def heading(self) -> tuple[str, str]:
        return (self.concept, self.readings.summary if self.readings else "") if self.concept else super().heading

    @property
    def size(self) -> float:
        return self.effect if self.contribution is None else self.contribution

    @property
    def record(self) -> list[str]:
        """What this patient's record holds of it."""
        notes = self.readings.details if self.readings else []
        if self.dates:
            notes.append(self.latest if self.readings else self.last_seen)
        others = "" if self.concept else ", ".join(self.also_recorded_as)
        return [*notes, f"also recorded as {others}"] if others else notes

    @property
    def evidence(self) -> str:
        """The number of training patients that it rests on."""
        return f"<{MIN_PEOPLE}" if self.is_rare else f"{self.patients:,}" if self.patients else ""
