"""Fitting a scorecard: its facts, their signs, the courses among them, what a teacher adds, and the interactions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.facts.courses import Course
from ehr_rationale.facts.review import Review
from ehr_rationale.metrics.calibration import level_shift
from ehr_rationale.scorecard.chance import adds_clearly, without_chance_facts
from ehr_rationale.scorecard.course_search import find_courses
from ehr_rationale.scorecard.design import Columns
from ehr_rationale.scorecard.interactions import Interactions, fit_interactions
from ehr_rationale.scorecard.regression import Beliefs, Regression
from ehr_rationale.scorecard.scorecard import Scorecard, unsigned
from ehr_rationale.scorecard.signs import UNUSED, Directions
from ehr_rationale.scorecard.sites import Shortcut, find_shortcuts
from ehr_rationale.tokens.examples import CONTEXT, ID, MARK, Examples, Splits, TokenSpace
from ehr_rationale.tokens.sampling import bounded, evidence_weights

SITE_ROUNDS = 3
TEACHER_WEIGHT = 30  # a teacher's risk is far less noisy than a label, and counts as so many
TEACHER_LEAD = 1.0  # standard errors
TEACHER_CASES = 200  # with fewer, too much of what a teacher knows is chance
COMMON_SHARE = 0.1

Teacher = Callable[[Examples], Array]  # log odds


@dataclass(frozen=True)
class Fitted:
    scorecard: Scorecard
    site_offsets: Array  # [sites] in log odds, about the scorecard's intercept
    shortcuts: list[Shortcut]
    is_taught: bool = False

    def site_shifts(self, examples: Examples) -> Array:
        """[examples] in log odds; zero at a site that had no training patient."""
        return np.asarray(np.pad(self.site_offsets, (0, examples.sites.max()))[examples.sites])

    def log_odds(self, examples: Examples) -> Array:
        """From every fact, and the site."""
        return np.asarray(self.scorecard.on_every_fact(examples) + self.site_shifts(examples))


class _Fitting:
    """A sample, without the facts that are shortcuts, and what is believed of the rest."""

    def __init__(self, train: Examples, space: TokenSpace, review: Review | None, raising_only: bool = False) -> None:
        assert space.lineage is not None
        self._space, self._review, self._raising_only, size = space, review, raising_only, len(space.lineage)
        self._site_count, self._marked = train.sites.max() + 1, np.zeros(size, bool)
        for block in train.take(train.is_marked()).blocks():
            self._marked[block.column(ID)[block.column(MARK) == 1]] = True
        self._considered = np.zeros(size, bool) if review is None else review.is_considered
        sample, chances = bounded(train.take(train.weights > 0))
        self.shift = float(np.log(chances[0] / chances[1]))  # undoes the sample's bias
        self.sample = replace(sample, weights=evidence_weights(sample)).with_parts([sample])
        self._read_as, self._shortcuts = np.arange(size, dtype=np.int32), list[Shortcut]()
        self.plain = self._first_fit()
        for _ in range(SITE_ROUNDS if len(np.unique(sample.sites)) > 1 else 0):
            risks = expit(self.plain.posterior.log_odds)
            verdicts = find_shortcuts(self.columns, self.plain.facts, self.sample, risks, space, self._considered)
            if not verdicts.shortcuts:
                break
            self._shortcuts += verdicts.shortcuts
            is_dropped = verdicts.dropped(space.lineage) & ~self._considered
            self._read_as[is_dropped] = space.unknown
            self.sample = self.sample.keep(~is_dropped[self.sample.column(ID)])
            self.plain = self._first_fit()

    def _first_fit(self) -> Regression:
        self.columns, review = Columns.of(self.sample, self._space), self._review
        self._signs, self._limits = unsigned(len(self._marked))
        of_columns = np.zeros(len(self.columns.nodes), np.int8)
        if review is not None:
            found = Directions.of(self.sample, self.columns, review, self._raising_only)
            (self._signs, self._limits), of_columns = found.of_facts(), found.of_columns(self.columns)
        is_used = of_columns != UNUSED
        self.columns = self.columns.only(is_used)
        self._beliefs = Beliefs(of_columns[is_used], self._marked, self._considered)
        return Regression(self.sample, self._space, self.columns, self._beliefs)

    def again(self, courses: Sequence[Course], sample: Examples | None = None) -> Regression:
        return Regression(sample or self.sample, self._space, self.columns, self._beliefs, courses)

    def fitted(self, regression: Regression) -> Fitted:
        baseline, site_offsets = regression.baseline(self._site_count)
        is_kept = self._read_as != self._space.unknown
        scorecard = Scorecard(
            curves=self.columns.curves,
            weights=regression.weights() * is_kept[:, None],
            variances=np.zeros(len(is_kept), np.float32),
            signs=self._signs,
            limits=self._limits,
            marked=self._marked & is_kept,
            considered=self._considered,
            read_as=self._read_as,
            baseline=baseline,
            interactions=Interactions.none(len(is_kept)),
            courses=regression.courses(),
        )
        return Fitted(scorecard, site_offsets, self._shortcuts)


def plain_log_odds(examples: Examples, space: TokenSpace) -> Array:
    """From a sum of the facts' terms and nothing more, fitted to these same examples. Up to a constant."""
    fitting = _Fitting(examples, space, None)
    return fitting.fitted(fitting.plain).scorecard.on_every_fact(examples)


def _lesson(fitting: _Fitting, fitted: Fitted, teacher: Teacher, val: Examples) -> Examples | None:
    """The sample with the teacher's risks for labels, if the teacher clearly knows more than the scorecard."""
    plain = fitting.fitted(fitting.plain)

    def taught(examples: Examples, own: Array) -> Array:
        # The teacher is blind to courses, and is lent what they add.
        return np.asarray(teacher(examples) + fitted.site_shifts(examples) + own - plain.log_odds(examples))

    # The teacher keeps the sites' shortcuts, and must lead without them.
    val = val.keep(fitted.scorecard.read_as[val.column(ID)] == val.column(ID))
    own, sample = fitted.log_odds(val), fitting.sample
    if not adds_clearly(taught(val, own) - own, own, val, TEACHER_LEAD, beyond=0.5):
        return None
    log_odds = taught(sample, fitted.log_odds(sample))
    risks = expit(log_odds + level_shift(log_odds, sample.labels, sample.weights))
    return replace(sample, labels=risks, weights=sample.weights * TEACHER_WEIGHT)


def fit_scorecard(
    splits: Splits,
    space: TokenSpace,
    review: Review,
    *,
    raising_only: bool = False,
    with_courses: bool = True,
    teacher: Teacher | None = None,
) -> Fitted:
    assert space.lineage is not None
    fitting, val = _Fitting(splits.train, space, review, raising_only), splits.val.sample(50_000)
    sample, regression = fitting.sample, fitting.plain
    if raising_only:
        review = replace(review, can_follow_up=np.zeros_like(review.can_follow_up))
    if with_courses and (
        courses := find_courses(sample, regression.posterior.log_odds, fitting.columns, review, space.lineage)
    ):
        regression = fitting.again(courses)
    fitted = fitting.fitted(regression)
    has_enough = len(np.unique(sample.patients[sample.labels == 1])) >= TEACHER_CASES
    lesson = _lesson(fitting, fitted, teacher, val) if teacher and has_enough else None
    if lesson:
        sample, fitted = lesson, fitting.fitted(fitting.again(fitted.scorecard.courses, lesson))
    scorecard = replace(
        fitted.scorecard, variances=regression.variances() * (fitted.scorecard.read_as != space.unknown)
    )
    # A teacher leads where signal is weak and scattered. Common tests then each add a little, and are too few for luck.
    is_common = np.bincount(sample.column(ID), minlength=len(space.lineage)) >= COMMON_SHARE * len(sample)
    spared = review.is_test & is_common & bool(lesson)
    scorecard = without_chance_facts(scorecard, regression.doubts(), spared, fitting.sample, val)
    log_odds = scorecard.on_every_fact(sample) + fitted.site_shifts(sample)
    interactions, change = fit_interactions(sample, scorecard.terms(sample), log_odds, len(scorecard.weights))
    baseline = scorecard.baseline.copy()
    baseline[:CONTEXT] += change[:-1]
    baseline[-1] += change[-1] + fitting.shift
    return replace(
        fitted, scorecard=replace(scorecard, baseline=baseline, interactions=interactions), is_taught=bool(lesson)
    )
