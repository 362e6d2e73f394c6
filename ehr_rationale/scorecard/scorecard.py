"""The scorecard: a model that is plain data, and a sum.

A fact's term depends on that fact alone. Interactions and courses are worked out among the shown facts and no others,
so nothing of the rest of a record reaches the risk.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.facts.courses import Course, Finding
from ehr_rationale.scorecard.curves import Curve, baseline_curves
from ehr_rationale.scorecard.interactions import Interactions
from ehr_rationale.settings.base import Frozen
from ehr_rationale.tokens.examples import HIGHEST, ID, LAST, LOWEST, SCORE, STRENGTH, TERM, Examples
from ehr_rationale.tokens.ranking import allowance, top_above
from ehr_rationale.tokens.rationalizer import Additive, Selection
from ehr_rationale.tokens.store import TokenStore

# The ways in which a measurement can be far from typical: a feature, and whether it is high or low.
EXTREMES = ((LAST, 1), (HIGHEST, 1), (LAST, -1), (LOWEST, -1))
MARKED_SCORE = 0.1  # log odds: from here a marked fact is shown, whatever its price
JUST_ABOVE = 1.001


class Rule(Frozen):
    """Which facts are shown."""

    threshold: float = 0.0  # for a fact's size in log odds, times the stakes
    focus: float = 0.0  # how much more a fact must do for a patient at low risk
    budget: float = 10
    raising_only: bool = False

    def stakes(self, log_odds: Array) -> Array:
        """Up to 1. Doubling a risk of 1 in 1,000 changes no decision, so at low risk a fact must do more."""
        odds = np.exp(log_odds.clip(max=0))
        return np.asarray((4 * odds / (1 + odds) ** 2) ** self.focus)


class Layout(Frozen):
    """The parts of a scorecard that are not arrays."""

    curves: tuple[Curve, ...]
    courses: tuple[Course, ...]
    rule: Rule


@dataclass(frozen=True)
class Scorecard(Additive):
    """`applied` gives examples their terms, and every method but `terms` takes examples that have them."""

    curves: tuple[Curve, ...]
    weights: Array  # [ids, curves], each id's own and its ancestors' together
    variances: Array  # [ids] of a token's term, from the error of fitting
    signs: Array  # [ids] 1 if a fact never lowers the risk, -1 if it never raises it, or 0
    limits: Array  # [ids, EXTREMES] the sign holds beyond any of these normal scores; always, if they are -inf
    marked: Array  # [ids] true where a training patient had the fact marked
    considered: Array  # [ids] true where a review keeps the fact under consideration
    read_as: Array  # [ids] the id itself, or the unknown one for a shortcut that was dropped
    baseline: Array  # [baseline curves + 1]; the last is the intercept
    interactions: Interactions
    courses: tuple[Course, ...] = ()  # the weightiest first
    rule: Rule = field(default_factory=Rule)

    def as_data(self) -> tuple[Layout, dict[str, Array]]:
        arrays = {
            name: own for name, own in (vars(self) | vars(self.interactions)).items() if isinstance(own, np.ndarray)
        }
        layout = Layout(curves=self.curves, courses=self.courses, rule=self.rule)
        return layout, {name: np.ascontiguousarray(values) for name, values in arrays.items()}

    @classmethod
    def of(cls, layout: Layout, arrays: Mapping[str, Array]) -> "Scorecard":
        """The inverse of `as_data`."""
        own: dict[str, Any] = dict(arrays)
        interactions = Interactions(*(own.pop(part.name) for part in fields(Interactions)))
        return cls(**dict(layout), **own, interactions=interactions)

    def signed(self, examples: Examples, values: Array) -> Array:
        """[tokens]: the values, with zero for any that has a sign which its fact may not have."""
        ids = examples.column(ID)
        holds = np.isneginf(self.limits[:, 0])[ids]
        for place, (feature, way) in enumerate(EXTREMES if LAST in examples.features else ()):
            holds |= way * examples.column(feature) > self.limits[ids, place]
        return np.where(holds & (values * self.signs[ids] < 0), 0, values)

    def terms(self, examples: Examples) -> Array:
        """[tokens] in log odds."""
        has_term = np.asarray(self.weights.any(1))[examples.column(ID)]
        weighted, terms = examples.keep(has_term), np.zeros(len(has_term), np.float32)
        tokens = weighted.store.columns
        used = ((curve, own) for curve, own in zip(self.curves, self.weights.T, strict=True) if own.any())
        sums = sum((own[tokens[ID]] * curve.of(tokens) for curve, own in used), terms[has_term])
        terms[has_term] = self.signed(weighted, sums)
        return terms

    def applied(self, examples: Examples) -> Examples:
        """With each token's term and score and each example's baseline, and without dropped shortcuts."""

        def columns(block: Examples) -> dict[str, Array]:
            ids, terms = block.column(ID), self.terms(block)
            scores = self.interactions.in_context(block, ids, terms)
            found = {TERM: terms, SCORE: scores, STRENGTH: np.abs(scores) + self.marked[ids]}
            return found | ({ID: self.read_as[ids]} if drops_some else {})

        drops_some = (self.read_as != np.arange(len(self.read_as))).any()
        added = TokenStore.of(map(columns, examples.blocks())).columns
        offsets = baseline_curves(examples.context) @ self.baseline[:-1] + self.baseline[-1]
        return replace(examples.with_columns(**added), offsets=offsets.astype(np.float32))

    def on_every_fact(self, examples: Examples) -> Array:
        """[examples]: the log odds with nothing left out, for examples as the tokenizer gives them."""
        return np.concatenate([self.log_odds(self.applied(block)) for block in examples.blocks()])

    def findings(self, examples: Examples) -> Iterator[tuple[Course, Finding]]:
        sides = (side for course in self.courses for side in (course.first, course.then) if side)
        places = np.flatnonzero(takes_part := np.isin(examples.column(ID), [id_ for s in sides for id_ in s.tokens]))
        few = examples.keep(takes_part)
        for course in self.courses:
            found = course.find(few)
            yield course, found._replace(firsts=places[found.firsts], thens=places[found.thens])

    def shares(self, shown: Examples) -> Array:
        terms, owners = shown.column(TERM), shown.owners()
        shares = shown.column(SCORE) + terms * (self.interactions.together(shown, shown.column(ID), terms) - 1.0)
        for course, found in self.findings(shown):
            for tokens, sign in parties(course, found, owners):
                shares[tokens] += sign * course.weight / np.bincount(owners[tokens])[owners[tokens]]
        return np.asarray(shares, float)

    def uncertainty(self, shown: Examples) -> Array:
        """[examples]: the variance of the log odds, from the error of fitting."""
        of_courses = sum(course.variance * found.holds for course, found in self.findings(shown))
        return np.asarray(shown.total(self.variances[shown.column(ID)]) + of_courses)

    def sizes(self, examples: Examples, worth: Array | None = None) -> tuple[Array, Array]:
        """[tokens]: what each fact is worth on the page; and [examples]: the stakes that it was multiplied by.

        `worth` [tokens] is the encoder's say, in log odds, or NaN where it has none.
        """
        rule, ids, scores, owners = self.rule, examples.column(ID), examples.column(SCORE), examples.owners()
        sizes = (scores.clip(min=0) if rule.raising_only else np.abs(scores)).astype(float)
        is_asked_for = (self.marked[ids] & (sizes >= MARKED_SCORE)) | (self.considered[ids] & (sizes > 0))
        log_odds, findings = examples.offsets + examples.total(scores), list(self.findings(examples))
        for course, found in findings:
            tokens = found.firsts if course.kind == "unfollowed" else np.union1d(found.firsts, found.thens)
            sizes[tokens] += course.weight * found.holds[owners[tokens]]
            log_odds += course.weight * found.holds
        sizes = sizes if worth is None else np.where(np.isnan(worth), sizes, worth)
        stakes = rule.stakes(log_odds)
        sizes = np.maximum(sizes * stakes[owners], is_asked_for * max(rule.threshold, 1e-6) * JUST_ABOVE)
        for course, found in findings:
            if course.kind == "unfollowed":
                # A follow-up is shown whenever what it followed is, or the page would say that there was none.
                followed = np.zeros(len(examples))
                np.maximum.at(followed, owners[found.firsts], sizes[found.firsts] * ~found.holds[owners[found.firsts]])
                sizes[found.thens] = np.maximum(sizes[found.thens], followed[owners[found.thens]] * JUST_ABOVE)
        return sizes, stakes

    def select(self, examples: Examples, worth: Array | None = None) -> Selection:
        sizes = self.sizes(examples, worth)[0]
        kept = top_above(examples, sizes, self.rule.threshold, allowance(self.rule.budget, examples.lengths))
        return Selection(kept, sizes.astype(np.float32))


def unsigned(size: int) -> tuple[Array, Array]:
    """The signs and limits of facts that may all go either way."""
    return np.zeros(size, np.int8), np.full((size, len(EXTREMES)), np.inf, np.float32)


def parties(course: Course, found: Finding, owners: Array) -> list[tuple[Array, int]]:
    """Sets of tokens that share a course's weight, each with its sign.

    What wants a follow-up takes the weight in any case, and a follow-up that came takes it back.
    """
    if course.kind != "unfollowed":
        tokens = np.union1d(found.firsts, found.thens)
        return [(tokens[found.holds[owners[tokens]]], 1)]
    came = np.isfinite(found.gaps) & ~found.holds
    return [(found.firsts, 1), (found.thens[came[owners[found.thens]]], -1)]
