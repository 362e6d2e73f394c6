"""A patient's risk as it was after each event, and the fact behind each rise."""

import datetime as dt
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from ehr_rationale.reports.breakdown import steps_of
from ehr_rationale.reports.reasons import Reason, moment, when
from ehr_rationale.reports.tables import Table
from ehr_rationale.reports.wording import percent

MOST_RISES = 9  # each is marked by one digit
NOTABLE_SHARE = 0.05  # of the highest risk
_AGE = frozenset([""])  # stands for the codes of the baseline


@dataclass(frozen=True)
class Point:
    index_date: dt.date
    risk: float
    reason: str | None  # what did most to raise the risk since the last point; None if it did not rise


class _Part(NamedTuple):
    """Of the log odds."""

    size: float
    words: str
    codes: frozenset[str]


def _log_odds(risk: float) -> float:
    return math.log(max(risk, 1e-12) / max(1 - risk, 1e-12))


def _parts(prediction: Mapping[str, Any]) -> list[_Part]:
    """In log odds, since a reason's points grow with the risk even when nothing about it has changed."""
    risk, baseline = prediction["risk"], prediction["baseline"]
    added = _log_odds(risk) - _log_odds(baseline)
    slope = (risk - baseline) / added if abs(added) > 1e-9 else max(risk * (1 - risk), 1e-12)
    steps = steps_of([Reason(**reason) for reason in prediction["rationale"]])
    parts = [_Part(step.size / slope, step.line, frozenset(r.code for r in step.reasons)) for step in steps]
    return [*parts, _Part(_log_odds(baseline), "A year older", _AGE)]


def _cause(before: list[_Part], after: list[_Part]) -> str:
    gains = [(new.size - sum(old.size for old in before if old.codes & new.codes), new) for new in after]
    gains += [(-old.size, old) for old in before if not any(old.codes & new.codes for new in after)]
    part = max(gains, key=lambda gain: gain[0])[1]
    return f"Less offset by {part.words}" if part.size < 0 and part.codes != _AGE else part.words


def points_of(predictions: Iterable[Mapping[str, Any]]) -> list[Point]:
    """From one patient's predictions, in time order."""
    points: list[Point] = []
    before: list[_Part] = []
    for prediction in predictions:
        after, last = _parts(prediction), points[-1].risk if points else prediction["baseline"]
        reason = _cause(before or after[-1:], after) if prediction["risk"] > last + 1e-6 else None
        points.append(Point(prediction["index_date"], prediction["risk"], reason))
        before = after
    return points


@dataclass(frozen=True)
class Chart:
    """What the terminal and HTML both draw. Places and heights run from 0 to 1."""

    points: Sequence[Point]
    note: str

    @cached_property
    def highest(self) -> float:
        return max(max(point.risk for point in self.points), 1e-9)

    @property
    def ends(self) -> tuple[str, str]:
        return when(self.points[0].index_date), when(self.points[-1].index_date)

    def place(self, point: Point) -> float:
        start, end = moment(self.points[0].index_date), moment(self.points[-1].index_date)
        return (moment(point.index_date) - start) / (end - start) if start < end else 0.0

    def height(self, point: Point) -> float:
        return point.risk / self.highest

    @cached_property
    def _rises(self) -> list[tuple[float | None, Point]]:
        """The largest, in time order, each with the risk before it."""
        steps = [(None, self.points[0]), *((last.risk, point) for last, point in pairwise(self.points))]
        sizes = {step: step[1].risk - (step[0] or 0) for step in steps if step[1].reason}
        largest = sorted(sizes, key=lambda step: -sizes[step])[:MOST_RISES]
        return [step for step in steps if step in largest and sizes[step] >= NOTABLE_SHARE * self.highest]

    @property
    def marked(self) -> list[Point]:
        return [point for _, point in self._rises]

    @property
    def table(self) -> Table:
        rows = [
            [
                f"{number}  {when(point.index_date)}",
                percent(point.risk) if before is None else f"{percent(before)} to {percent(point.risk)}",
                str(point.reason),
            ]
            for number, (before, point) in enumerate(self._rises, 1)
        ]
        return Table("The largest rises", ["As of", "Risk", "Chiefly"], rows, text_columns=3)
