"""Courses: named relations in time among one or two facts, such as "B within 30 days after A".

Each kind measures one gap in a patient's record, and a course holds where that gap fits its window.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.facts.runs import Runs
from ehr_rationale.settings.base import Frozen
from ehr_rationale.tokens.examples import ID, Examples

Kind = Literal["began_after", "after", "after_first", "after_last", "near", "unfollowed", "burst", "return"]
Level = Literal[-1, 0, 1]
HOUR, DAY = 3_600, 86_400  # seconds
ABNORMAL = 1.3  # as a normal score: a reading in the top or bottom tenth is high or low
# These hold in a whole record if they hold in a part of it, so a page that shows some of a category still tells true.
FOR_CATEGORIES: tuple[Kind, ...] = ("after", "near", "burst")
_APART = 1 << 38  # more seconds than lie between any two dates

# How each kind reads for one patient, and in general.
_WORDING: dict[Kind, tuple[str, str]] = {
    "began_after": ("{then} began {gap} after {first}", "{then} began{within} after {first}"),
    "after": ("{then} {gap} after {first}", "{then}{within} after {first}"),
    "after_first": ("{then} {gap} after the first {first}", "{then}{within} after the first {first}"),
    "after_last": ("{then} {gap} after the last {first}", "{then}{within} after the last {first}"),
    "near": ("{then} and {first}, {gap} apart", "{then}{within} of {first}"),
    "unfollowed": ("no {then} on record{within} after the last {first}",) * 2,
    "burst": ("{first} {times} times in {gap}", "{first} {times} times{within}"),
    "return": ("{first} again after {gap} without it", "{first} again after {window} or more without it"),
}
TOGETHER = "{then} together with {first}"  # for a gap of nothing
_LEVELS = {-1: "low ", 0: "", 1: "high "}


def duration(seconds: float) -> str:
    """In whole minutes, hours or days, rounded down."""
    is_in_days = seconds >= 2 * DAY or seconds == DAY
    size, unit = (DAY, "day") if is_in_days else (HOUR, "hour") if seconds >= HOUR else (60, "minute")
    count = int(seconds // size)
    return f"{count} {unit}{'s' * (count != 1)}"


def in_a_sentence(name: str) -> str:
    """`Gastric ulcer` loses its capital, and `BUN` and `pH` stay as they are."""
    first_word = name.split(" ")[0]
    return name[0].lower() + name[1:] if len(first_word) > 3 and first_word[1:].islower() else name


@dataclass(frozen=True)
class Timeline:
    """One fact's events in many examples, by example and then by time."""

    keys: Array  # the example's number and the time, in one
    tokens: Array  # those that the events belong to

    @cached_property
    def runs(self) -> Runs:
        return Runs.of(self.keys // _APART)

    @cached_property
    def owners(self) -> Array:
        """The examples that have the fact."""
        return np.asarray(self.keys[self.runs.starts] // _APART)

    @cached_property
    def _padded(self) -> Array:
        return np.concatenate([[-_APART], self.keys, [1 << 62]])

    def is_due(self, window: Array | float) -> Array:
        """For each owner, whether the window after the last event is endless or closed before the index time."""
        moments = self.keys[self.runs.ends] % _APART - _APART // 2  # above 0 only where there is no index time
        return np.asarray((moments < -window) | (moments > 0) | np.isinf(window))

    def until_next(self, keys: Array) -> Array:
        """Seconds from each of these moments to this fact's next event in the same example, or infinity."""
        return _gaps(self._padded[np.searchsorted(self.keys, keys, "right") + 1], keys)

    def since_last(self, keys: Array) -> Array:
        """As `until_next`, backwards. An event at the very moment counts."""
        return _gaps(keys, self._padded[np.searchsorted(self.keys, keys, "right")])

    def spans(self, events: int) -> Array:
        """For each event, the seconds in which it and the next ones make up so many."""
        return _gaps(self._padded[np.minimum(np.arange(len(self.keys)) + events, len(self.keys) + 1)], self.keys)


def _gaps(later: Array, earlier: Array) -> Array:
    return np.where(later // _APART == earlier // _APART, later - earlier, np.inf)


def gaps_alone(fact: Timeline, kind: Kind, times: int) -> Array:
    """For each of the fact's owners, the gap that a kind of course measures."""
    if kind == "burst":
        return fact.runs.reduce(np.minimum, fact.spans(times))
    return fact.runs.reduce(np.maximum, np.nan_to_num(fact.spans(2), posinf=0))


def gaps_between(first: Timeline, then: Timeline) -> dict[Kind, Array]:
    """For each of `first`'s owners, the gap that each kind of course measures. Infinite where there is none."""
    runs, ahead, behind = first.runs, then.until_next(first.keys), then.since_last(first.keys)
    return {
        "began_after": np.where(np.isinf(behind[runs.starts]), ahead[runs.starts], np.inf),
        "after": runs.reduce(np.minimum, ahead),
        "after_first": ahead[runs.starts],
        "after_last": ahead[runs.ends],
        "near": runs.reduce(np.minimum, np.minimum(ahead, behind)),
        "unfollowed": ahead[runs.ends],
    }


def fits(kind: Kind, gaps: Array, window: Array | float) -> Array:
    """Whether each gap makes the course hold. An infinite window is any time."""
    if kind == "return":
        return np.asarray(gaps >= window)
    is_within = np.isfinite(gaps) & (gaps <= window)
    return np.asarray(~is_within if kind == "unfollowed" else is_within)


class Side(Frozen):
    """One of a course's facts."""

    node: int  # its token
    tokens: tuple[int, ...]  # that token, and those that are kinds of it
    level: Level = 0  # only its low or its high readings, or every event

    def timeline(self, examples: Examples, ids: Array, owners: Array) -> Timeline:
        """`ids` and `owners` are the examples' own, which a caller gathers once for many sides."""
        events = examples.events(np.isin(ids, self.tokens))
        counts = events.readings * self.level >= ABNORMAL if self.level else slice(None)
        tokens = events.tokens[counts]
        keys = owners[tokens] * _APART + _APART // 2 + events.moments[counts].astype(np.int64)
        return Timeline(np.unique(keys), np.unique(tokens))

    def called(self, name: str) -> str:
        return _LEVELS[self.level] + in_a_sentence(name)


class Finding(NamedTuple):
    """What some examples' records say of one course."""

    holds: Array  # [examples]
    gaps: Array  # [examples] in seconds
    firsts: Array  # the tokens of its first fact, whether or not it holds
    thens: Array  # and of its second


class Course(Frozen):
    kind: Kind
    first: Side
    then: Side | None = None
    window: int | None = None  # in seconds; None is any time
    times: int = 0  # of a burst
    among: int = 1  # how many candidates it was chosen from
    weight: float = 0.0  # what it adds to the log odds, which is never negative
    variance: float = 0.0  # of the weight

    def find(self, examples: Examples) -> Finding:
        ids, owners = examples.column(ID), examples.owners()
        first = self.first.timeline(examples, ids, owners)
        then = None if self.then is None else self.then.timeline(examples, ids, owners)
        own = gaps_alone(first, self.kind, self.times) if then is None else gaps_between(first, then)[self.kind]
        holds, gaps = np.zeros(len(examples), bool), np.full(len(examples), np.inf)
        rows, firsts, window = first.owners, first.tokens, self.window or np.inf
        if self.kind == "unfollowed":
            # While there is still time for a follow-up, nothing can be said of it.
            is_due = first.is_due(window)
            rows, own = rows[is_due], own[is_due]
            firsts = firsts[np.isin(owners[firsts], rows)]
        holds[rows], gaps[rows] = fits(self.kind, own, window), own
        return Finding(holds, gaps, firsts, firsts[:0] if then is None else then.tokens)

    def template(self, holds: bool = True) -> str:
        """A patient's sentence, with `{first}`, `{then}` and `{gap}` to fill in. A follow-up has one of its own."""
        return self._filled(_WORDING[self.kind if holds else "after_last"][0])

    def _filled(self, wording: str) -> str:
        window = duration(self.window or 0)
        parts = {"within": f" within {window}" if self.window else "", "window": window, "times": self.times}
        return wording.format(first="{first}", then="{then}", gap="{gap}", **parts)

    def _worded(self, template: str, first: str, then: str, gap: str = "") -> str:
        sentence = template.format(first=self.first.called(first), then=self.then and self.then.called(then), gap=gap)
        return sentence[0].upper() + sentence[1:] if sentence.split(" ")[0].islower() else sentence

    def sentence(self, first: str, then: str, gap: float, holds: bool = True) -> str:
        """For one patient, from the names of their facts."""
        template = TOGETHER if self.kind == "near" and gap == 0 else self.template(holds)
        return self._worded(template, first, then, duration(gap) if np.isfinite(gap) else "")

    def pattern(self, first: str, then: str) -> str:
        """Its name, which is the same for every patient."""
        return self._worded(self._filled(_WORDING[self.kind][1]), first, then)
