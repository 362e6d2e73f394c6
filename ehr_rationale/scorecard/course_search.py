"""Finding the courses that predict the outcome beyond the facts that they are made of.

Every kind of course is tried on the leading and the common facts. A candidate must show that its timing matters, among
the patients who have its facts at all. The best are then taken one at a time, while each is more than the best of so
many tries would be by chance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.facts.courses import (
    ABNORMAL,
    DAY,
    FOR_CATEGORIES,
    HOUR,
    Course,
    Kind,
    Level,
    Side,
    Timeline,
    fits,
    gaps_alone,
    gaps_between,
)
from ehr_rationale.facts.review import Review
from ehr_rationale.metrics.logistic import Logistic
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.scorecard.design import Columns
from ehr_rationale.scorecard.signs import by_itself
from ehr_rationale.tokens.examples import HIGHEST, ID, LAST, LOWEST, Examples

LEADING, COMMON, MOST_COURSES, SHORTLIST = 28, 12, 12, 300
WINDOWS = np.r_[HOUR * np.array([1, 3, 6, 12]), DAY * np.array([1, 3, 7, 14, 30, 60, 90, 120, 180, 365, 730])]
BURSTS = (2, 3, 4)
TIMING_MATTERS = 3.0  # standard errors


@dataclass(frozen=True)
class _Fact:
    side: Side
    timeline: Timeline
    log_counts: Array  # [examples], of its events; NaN where there are none


class _Tries(NamedTuple):
    """Courses among the same facts, and for each the examples in which it holds."""

    facts: tuple[_Fact, ...]
    rows: Array  # the examples that have those facts
    holds: Array  # [courses, rows]
    shapes: list[tuple[Kind, float, int]]  # each one's kind, window and times

    def course(self, number: int) -> Course:
        kind, window, times = self.shapes[number]
        first, then, *_ = (*(fact.side for fact in self.facts), None)
        assert first is not None
        return Course(kind=kind, first=first, then=then, window=int(window) if window < np.inf else None, times=times)


def _evidence(columns: Array, known: Array, errors: Array, curvature: Array) -> Array:
    """[columns]: twice the log likelihood that each would gain beyond the `known` ones, if it raises the risk.

    It is Poisson's and not the plain score test's, which takes three cases among five patients for proof.
    """
    weighted = known * curvature
    overlaps = weighted @ columns.T
    explained = np.linalg.solve(weighted @ known.T + 1e-6 * np.eye(len(known)), overlaps)
    information = np.maximum(columns @ curvature - (overlaps * explained).sum(0), 1e-3)
    excess = np.maximum(columns @ errors - (known @ errors) @ explained, 0)
    return np.asarray(2 * ((information + excess) * np.log1p(excess / information) - excess))


def _sides(sample: Examples, columns: Columns, review: Review, lineage: Array) -> list[Side]:
    """The facts, categories and abnormal readings that say most by themselves, and the commonest."""
    ids, owners, size = sample.column(ID), sample.owners(), len(lineage)
    chosen: dict[Level, Array] = {0: ~review.is_test[ids]}
    if LAST in sample.features:
        chosen |= {1: sample.column(HIGHEST) >= ABNORMAL, -1: sample.column(LOWEST) <= -ABNORMAL}
    rate, found = np.full(len(sample), np.average(sample.labels, weights=sample.weights)), []
    for level, which in chosen.items():
        having = sparse.csr_array((np.ones(which.sum()), (owners[which], ids[which])), shape=(len(sample), size))
        own = np.bincount(having.indices, minlength=size)
        having = (having if level else having @ columns.under).sign()
        strengths, carriers = np.abs(by_itself(having, sample, rate)), np.bincount(having.indices, minlength=size)
        # A category must say clearly more than any one thing in it, and be made of codes rather than of categories.
        best_child, children = np.zeros(size), np.flatnonzero(own)
        np.maximum.at(best_child, np.pad(lineage, ((0, 0), (0, 1)))[children, 1], strengths[children])
        is_leaf = (own > 0) & (own == carriers)
        is_wanted = (is_leaf | ((best_child > 0) & (strengths > 1.2 * best_child))) & (lineage[:, 1:].any(1))
        found += [(strengths[n], carriers[n] * is_leaf[n], int(n), level) for n in np.flatnonzero(is_wanted)]
    found.sort(reverse=True)
    common = sorted(found[LEADING:], key=lambda fact: -fact[1])[:COMMON]

    def side(node: int, level: Level) -> Side:
        tokens = [node] if level else np.flatnonzero((lineage == node).any(1)).tolist()
        return Side(node=node, tokens=tuple(tokens), level=level)

    return [side(node, level) for _, _, node, level in found[:LEADING] + common]


def _windows(facts: list[_Fact]) -> Array:
    """Those that suit the data, which may be a day long or ten years."""
    spans = [
        fact.timeline.keys[fact.timeline.runs.ends] - fact.timeline.keys[fact.timeline.runs.starts] for fact in facts
    ]
    longest = max((np.quantile(own, 0.99) for own in spans if len(own)), default=0)
    return np.asarray(WINDOWS[(longest / 200 <= WINDOWS) & (longest / 1.4 >= WINDOWS)], float)


def _suits(kind: Kind, *facts: _Fact) -> bool:
    return kind in FOR_CATEGORIES or all(len(fact.side.tokens) == 1 for fact in facts)


def _tries(facts: list[_Fact], windows: Array, can_follow_up: Array, labels: Array) -> Iterator[_Tries]:
    ever = np.r_[windows, np.inf]
    for fact in facts:
        alone: list[tuple[Kind, int]] = [("return", 0), *(("burst", times) for times in BURSTS)]
        for kind, times in (shape for shape in alone if _suits(shape[0], fact)):
            enough = fact.timeline.runs.counts >= max(times, 2)
            holds = fits(kind, gaps_alone(fact.timeline, kind, times)[enough], windows[:, None])
            yield _Tries((fact,), fact.timeline.owners[enough], holds, [(kind, window, times) for window in windows])
    for first, then in permutations(facts, 2):
        both = ~np.isnan(then.log_counts[first.timeline.owners])
        cases = labels[first.timeline.owners[both]].sum()
        if both.sum() < 2 * MIN_PEOPLE or cases < MIN_PEOPLE or set(first.side.tokens) & set(then.side.tokens):
            continue
        gaps = gaps_between(first.timeline, then.timeline)
        if not can_follow_up[list(then.side.tokens)].all():
            del gaps["unfollowed"]
        if first.side.node > then.side.node:
            del gaps["near"]
        tried = {kind: windows if kind == "near" else ever for kind in gaps if _suits(kind, first, then)}
        found = {kind: fits(kind, gaps[kind][both], own[:, None]) for kind, own in tried.items()}
        if "unfollowed" in found:
            found["unfollowed"] &= first.timeline.is_due(ever[:, None])[:, both]
        holds = np.concatenate(list(found.values()))
        shapes = [(kind, window, 0) for kind, own in tried.items() for window in own]
        yield _Tries((first, then), first.timeline.owners[both], holds, shapes)


class _Search:
    def __init__(self, sample: Examples, log_odds: Array) -> None:
        self._sample, self._start = sample, log_odds
        self._known: list[Array] = [np.ones(len(sample))]
        self._settle(log_odds)

    def _settle(self, log_odds: Array) -> None:
        risks, sample = expit(log_odds), self._sample
        self._errors, self._curvature = sample.weights * (sample.labels - risks), sample.weights * risks * (1 - risks)

    def timing(self, tries: _Tries) -> Array:
        """[courses]: the evidence among those who have the facts, and have them as often."""
        rows = tries.rows
        known = np.array([np.ones(len(rows)), *(fact.log_counts[rows] for fact in tries.facts)])
        return _evidence(tries.holds.astype(float), known, self._errors[rows], self._curvature[rows])

    def _own(self, tries: _Tries) -> list[Array]:
        return [
            own for fact in tries.facts for own in (1.0 - np.isnan(fact.log_counts), np.nan_to_num(fact.log_counts))
        ]

    def column(self, tries: _Tries) -> Array:
        """[examples]: where a single course holds. One that wants a follow-up also holds without the second fact."""
        column, first, (kind, window, _) = np.zeros(len(self._sample)), tries.facts[0].timeline, tries.shapes[0]
        column[first.owners] = first.is_due(window) & (kind == "unfollowed")
        column[tries.rows] = tries.holds[0]
        return column

    def overall(self, tries: _Tries) -> float:
        """The evidence for a single course among all patients, beyond its facts and the courses that are in."""
        column, rows = self.column(tries), np.unique(np.concatenate([fact.timeline.owners for fact in tries.facts]))
        people = self._sample.patients[tries.rows]
        if min(len(np.unique(people[own])) for own in (tries.holds[0], ~tries.holds[0])) < MIN_PEOPLE:
            return 0.0
        known = np.array([own[rows] for own in self._own(tries)])
        return float(_evidence(column[None, rows], known, self._errors[rows], self._curvature[rows])[0])

    def take(self, tries: _Tries) -> None:
        self._known += [self.column(tries), *self._own(tries)]
        design, sample = sparse.csr_array(np.column_stack(self._known)), self._sample
        fitted = Logistic(design, sample.labels, sample.weights, np.full(len(self._known), 0.5), self._start).fit()
        self._settle(self._start + design @ fitted)


def find_courses(sample: Examples, log_odds: Array, columns: Columns, review: Review, lineage: Array) -> list[Course]:
    """Without their weights. `log_odds` are those of the facts alone."""
    if sample.event_store is None:
        return []
    ids, owners, facts = sample.column(ID), sample.owners(), []
    for side in _sides(sample, columns, review, lineage):
        timeline, log_counts = side.timeline(sample, ids, owners), np.full(len(sample), np.nan)
        log_counts[timeline.owners] = np.log(timeline.runs.counts)
        facts.append(_Fact(side, timeline, log_counts))
    if not len(windows := _windows(facts)):
        return []
    search, tried, promising = _Search(sample, log_odds), 0, []
    for tries in _tries(facts, windows, review.can_follow_up, sample.labels):
        evidence, tried = search.timing(tries), tried + len(tries.shapes)
        for n in np.flatnonzero(evidence > TIMING_MATTERS**2):
            promising.append((evidence[n], tries._replace(holds=tries.holds[[n]], shapes=[tries.shapes[n]])))
    candidates = [tries for _, tries in sorted(promising, key=lambda pair: -pair[0])]
    courses: list[Course] = []
    while len(courses) < MOST_COURSES:
        candidates = [tries for tries in candidates if search.timing(tries)[0] > TIMING_MATTERS**2]
        evidence = np.array([search.overall(tries) for tries in candidates[:SHORTLIST]])
        if evidence.max(initial=0) <= 2 * np.log(max(tried, 1)):
            break
        best = candidates[evidence.argmax()]
        search.take(best)
        courses.append(best.course(0).model_copy(update={"among": tried}))
        # A pair of facts gets one course, and no follow-up itself wants one.
        candidates = [tries for tries in candidates if not _clashes(tries.course(0), courses[-1])]
    return courses


def _clashes(one: Course, other: Course) -> bool:
    if one.kind == other.kind == "unfollowed" and (one.first == other.then or one.then == other.first):
        return True
    return {one.first, one.then} == {other.first, other.then}
