"""A patient's record on one time axis, which the terminal and HTML both draw."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ehr_rationale.observer import counted
from ehr_rationale.reports.reasons import HistoryCode, moment, when

HOUR = dt.timedelta(hours=1)
# A shorter record is drawn in hours. Without times of day it has too few days to draw.
SHORT_RECORD = dt.timedelta(days=14)


class Track(NamedTuple):
    name: str
    places: list[float]  # from 0 at the start to 1 at the end
    heights: list[float]  # of a measurement's readings, from 0 to 1; empty for a code
    raises: bool | None  # None for what was left out

    @property
    def points(self) -> list[str]:
        """For an SVG path, 1,000 wide and 20 high."""
        marks = zip(self.places, self.heights or [0.5] * len(self.places), strict=True)
        return list(dict.fromkeys(f"{1000 * place:.0f} {20 - 20 * height:.0f}" for place, height in marks))


@dataclass(frozen=True)
class Timeline:
    start: dt.datetime
    end: dt.datetime
    is_hourly: bool

    @classmethod
    def of(cls, history: Sequence[HistoryCode], index_date: dt.date | None) -> "Timeline | None":
        moments = [time for entry in history for time in entry.moments]
        if not moments:
            return None
        start, end = min(moments), moment(index_date) if index_date else max(moments)
        return cls(start, end, is_hourly=end - start < SHORT_RECORD and any(entry.times for entry in history))

    @property
    def is_drawn(self) -> bool:
        return self.end - self.start >= (HOUR if self.is_hourly else SHORT_RECORD)

    @property
    def ends(self) -> tuple[str, str]:
        if self.is_hourly:
            return f"{counted(round((self.end - self.start) / HOUR), 'hour')} before", when(self.end)
        return str(self.start.date()), str(self.end.date())

    def place(self, time: dt.datetime) -> float:
        return min(1.0, max(0.0, (time - self.start) / max(self.end - self.start, HOUR)))

    def track(self, entry: HistoryCode, raises: bool) -> Track:
        places, readings = [self.place(time) for time in entry.moments], entry.readings
        heights = readings.heights if readings and len(readings.values) == len(places) else []
        return Track(entry.name, places, heights, raises)

    def rest(self, entries: Sequence[HistoryCode]) -> Track:
        places = [self.place(time) for entry in entries for time in set(entry.moments)]
        return Track(f"{len(entries):,} left out", places, [], None)
