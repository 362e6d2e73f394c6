"""A scorecard as the small tables that a query carries within it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.exporting.codes import CodeBook
from ehr_rationale.facts.courses import DAY, Course, duration
from ehr_rationale.facts.vocabulary import FACT
from ehr_rationale.scorecard.curves import Curve
from ehr_rationale.scorecard.scorecard import EXTREMES, Scorecard
from ehr_rationale.vocab.systems import KEY, SUMMED

CONTEXT = ("scaled_age", "age_unknown", "first_sex", "second_sex")
LIMITS = [f"{feature}_{'high' if way > 0 else 'low'}_limit" for feature, way in EXTREMES]
_FAR = 1e30  # beyond any reading
_SOME_GAP = 987_654_321 * DAY  # marks the place of the gap in a sentence


class Table(NamedTuple):
    columns: dict[str, type]
    rows: Sequence[Sequence[object]]


def _typed(text: Sequence[str] = (), whole: Sequence[str] = (), real: Sequence[str] = ()) -> dict[str, type]:
    return dict.fromkeys(text, str) | dict.fromkeys(whole, int) | dict.fromkeys(real, float)


def mattering(scorecard: Scorecard) -> Array:
    """[tokens]: the facts that can bear on a risk or a reason. A budget that is a share counts every fact."""
    sides = [side for course in scorecard.courses for side in (course.first, course.then) if side]
    takes_part = np.isin(scorecard.read_as, [token for side in sides for token in side.tokens])
    return np.asarray(scorecard.weights.any(1) | takes_part | (scorecard.rule.budget < 1))


def boundary(limit: float, side: int = 1) -> float:
    """Where a number begins to exceed the limit, or for -1 to reach it, once `predict` has it in single precision."""
    held = np.float32(np.clip(limit, -_FAR, _FAR))
    return round((float(held) + float(np.nextafter(held, np.float32(side * np.inf)))) / 2, 12)


def column_of(curve: Curve) -> str:
    knot = f"_{curve.knot:.3g}".replace(".", "_").replace("-", "minus_").replace("+", "") if curve.knot else ""
    return "presence" if curve.shape == "constant" else f"{curve.feature}_{curve.shape}{knot}"


@dataclass(frozen=True)
class Tables:
    """Each method without arguments gives the table of its name."""

    scorecard: Scorecard
    book: CodeBook

    @cached_property
    def curves(self) -> dict[Curve, Array]:
        """Those that are used, each with its weight for every token."""
        weights = zip(self.scorecard.curves, self.scorecard.weights.T, strict=True)
        return {curve: own for curve, own in weights if own.any()}

    @cached_property
    def slopes(self) -> dict[str, Array]:
        """What each part of the context adds to a token's scale, if anything."""
        interactions = self.scorecard.interactions
        slopes = zip((*CONTEXT, "everyone"), interactions.slopes[interactions.slots].T, strict=True)
        return {name: own for name, own in slopes if own.any()}

    @cached_property
    def measured(self) -> list[int]:
        return [token for token in self.book.facts["token"] if token in self.book.tokenizer.vocabulary.scales]

    def facts(self) -> Table:
        card = self.scorecard
        flags = {"slot": card.interactions.slots, "direction": card.signs * np.isneginf(card.limits[:, 0])}
        flags |= {"is_marked": card.marked, "is_considered": card.considered}
        flags = {name: own for name, own in flags.items() if own.any() or not name.startswith("is_")}
        weights = {column_of(curve): own for curve, own in self.curves.items() if curve.is_occurrence}
        weights |= {f"scale_{name}": own for name, own in self.slopes.items()}
        rows = [
            [*named, token, *(own[token] for own in (flags | weights).values())]
            for *named, token in self.book.facts[*FACT, "description", "token"].fill_null("").iter_rows()
        ]
        return Table(_typed([*FACT, "description"], ["token", *flags], list(weights)), rows)

    def measurements(self) -> Table:
        vocabulary = self.book.tokenizer.vocabulary
        weights = {column_of(curve): own for curve, own in self.curves.items() if not curve.is_occurrence}
        facts = vocabulary.table[self.measured][FACT]
        rows = []
        for token, fact, has_twin in zip(self.measured, facts.rows(), facts[KEY].is_duplicated(), strict=True):
            ends = (-_FAR, _FAR) if fact[0] == SUMMED else np.clip(vocabulary.scales[token].limits, -_FAR, _FAR)
            limits = [boundary(limit) if np.isfinite(limit) else None for limit in self.scorecard.limits[token]]
            own = (column[token] for column in weights.values())
            rows.append([*fact, token, not has_twin, self.scorecard.signs[token], *ends, *limits, *own])
        numbers = ["least_plausible", "most_plausible", *LIMITS, *weights]
        return Table(_typed(FACT, ["token", "has_one_unit", "direction"], numbers), rows)

    def scales(self) -> Table:
        rows = []
        for token in self.measured:
            values, scores = self.book.tokenizer.vocabulary.scales[token].knots
            points = [(-_FAR, scores[0]), *zip(values, scores, strict=True), (_FAR, scores[-1])]
            rows += [[token, low, high, round(a, 12), round(b, 12)] for (low, a), (high, b) in pairwise(points)]
        return Table(_typed((), ["token"], ["from_value", "to_value", "from_score", "to_score"]), rows)

    def pairs(self) -> Table:
        """Those that differ from any two facts, which is the pair of slot 0 with itself."""
        pairs = self.scorecard.interactions.pairs
        rows = [[one, other, pairs[one, other]] for one, other in np.argwhere(pairs != pairs[0, 0])]
        return Table(_typed((), ["slot", "other_slot"], ["weight"]), rows)

    def equivalents(self) -> Table:
        rows = [[*code, *read_as] for *code, read_as in self.book.equivalents.rows()]
        return Table(_typed([*KEY, "reach", "read_system", "read_code"]), rows)

    def categories(self) -> Table:
        return Table(_typed([*KEY, "reach"], ["token"]), list(self.book.categories.rows()))

    def titles(self) -> Table:
        return Table(_typed([*KEY, "description"]), self.book.titles())

    def _wordings(self, course: Course) -> Iterator[str | None]:
        """The words before the gap and after it, and the sentence that has no gap."""
        name = self.book.tokenizer.vocabulary.name
        names = name(course.first.node), name(course.then.node) if course.then else ""
        yield from course.sentence(*names, _SOME_GAP, course.kind != "unfollowed").split(duration(_SOME_GAP), 1)
        yield course.sentence(*names, 0) if course.kind in ("near", "unfollowed") else None

    def courses(self) -> Table:
        rows = [
            [course.kind, *self._wordings(course), number, course.window or _FAR, course.weight]
            for number, course in enumerate(self.scorecard.courses, 1)
        ]
        text = ["kind", "words_before", "words_after", "words_without_gap"]
        return Table(_typed(text, ["course"], ["seconds", "weight"]), rows)

    def sides(self) -> Table:
        rows = [
            [number, token, is_second, side.level]
            for number, course in enumerate(self.scorecard.courses, 1)
            for is_second, side in enumerate(filter(None, (course.first, course.then)))
            for token in np.flatnonzero(np.isin(self.scorecard.read_as, side.tokens))
        ]
        return Table(_typed((), ["course", "token", "is_second", "high_or_low"]), rows)
