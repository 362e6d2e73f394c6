"""Who is in the study: its rules, in the order of the flow table, applied to one shard of patients at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import counted, log
from ehr_rationale.reading.records import LAST_DAY
from ehr_rationale.study import ages, flow, follow_up, windows
from ehr_rationale.study.definitions import Matcher, with_deaths
from ehr_rationale.study.description import criteria, listing
from ehr_rationale.study.purpose import Purpose
from ehr_rationale.study.view import View, is_treated_after_death

# Columns that only deciding needs.
WORKING = (
    "birth", "birth_year", "is_dead", "seen_until", "is_listed", "false_birth", "ages_disagree", "cutoff",
    "died_at", "covered_to", "seen_to", "first_outcome", "reason",
)  # fmt: skip
UNDER_WAY = "in a stay with the outcome at the index date"


class Criterion(NamedTuple):
    reason: str  # one of flow.PATIENT_LOSSES
    fails: pl.Expr | pl.Series
    rule: str | None = None  # the user's own, which has a line even if it leaves nobody out

    @property
    def line(self) -> str:
        return self.rule or self.reason


class Window(NamedTuple):
    """An inclusion or exclusion rule, and how many days before the index date it looks. None is any time."""

    items: Sequence[str]
    days: float | None
    name: str


class Eligibility:
    def __init__(self, purpose: Purpose, matcher: Matcher, has_index: bool, has_ages: bool) -> None:
        self._purpose, self._design, self._matcher, self._has_index = purpose, purpose.design, matcher, has_index
        self.losses: Counter[str] = Counter()  # by line of the flow table
        self.rules: set[str] = set()
        self._has_outcome = False
        design = self._design
        self._index = self._checked("index-codes", design.index_codes if purpose.finds_index else (), is_vital=True)
        wants_outcome = purpose.makes_labels or design.washout_days != 0
        self._outcome = self._checked("outcome", design.outcome if wants_outcome else (), purpose.makes_labels)
        self._include = self._windows("include", design.include, design.include_ever)
        self._exclude = self._windows("exclude", design.exclude, design.exclude_ever)
        self._limits_age = design.min_age is not None or design.max_age is not None
        if self._limits_age and not has_ages:
            self._cannot_apply("The age limits need an age column, or birth dates and an index date.", is_vital=False)
            self._limits_age = False

    def _cannot_apply(self, problem: str, is_vital: bool) -> None:
        if is_vital or not self._purpose.keeps_outsiders:
            raise InputError(f"{problem} Give the data what it lacks, or change the rule.")
        log.warning("%s So nobody is marked as outside the study by that rule.", problem)

    def _checked(self, option: str, items: Sequence[str], is_vital: bool = False) -> Sequence[str]:
        """The list, or nothing if it cannot be applied to these files."""
        if problem := self._matcher.lacking(items):
            self._cannot_apply(problem, is_vital)
            return ()
        if items and (is_vital or not self._purpose.keeps_outsiders):
            self._matcher.check_codes(option, items, is_vital)
        return items

    def _windows(self, option: str, recent: Sequence[str], ever: Sequence[str]) -> list[Window]:
        in_lookback = [items for items in criteria(recent) if self._checked(option, items)]
        at_any_time = [items for items in criteria(ever) if self._checked(f"{option}-ever", items)]
        return [
            *(Window(items, self._design.lookback, listing(items, "or")) for items in in_lookback),
            *(Window(items, None, f"{listing(items, 'or')}, ever") for items in at_any_time),
        ]

    def decide(self, examples: pl.DataFrame, entries: pl.DataFrame, view: View) -> pl.DataFrame:
        """Each example's index date, age and label, and any `reason` for leaving it out."""
        purpose, design, claims = self._purpose, self._design, with_deaths(entries, examples)
        if self._index:
            examples = windows.with_index_dates(examples, self._met(self._index, claims), design)
        ages.refuse_impossible_deaths(examples)
        examples = ages.with_ages(examples).with_columns(cutoff=windows.cutoff(examples))
        examples = view.with_moments(examples, entries)
        past = list(self._about_the_past(examples, claims))
        if self._outcome:
            outcomes = self._matcher.moments(self._outcome, claims, as_outcome=True)
            self._has_outcome |= not outcomes.is_empty()
            past.append(Criterion(flow.PREVALENT, windows.is_prevalent(examples, outcomes, design)))
            if design.washout_days is not None and "start_date" in claims.columns:
                past.append(Criterion(flow.PREVALENT, windows.is_under_way(examples, outcomes), UNDER_WAY))
            examples = examples.with_columns(first_outcome=windows.first_outcome(examples, outcomes))
        if purpose.labels_from != "label":
            labelled = follow_up.with_follow_up if purpose.makes_labels else follow_up.with_labels
            examples = labelled(examples, design.horizon or 0)
        if purpose.keeps_outsiders:
            examples, past = examples.with_columns(outside_study=_first_failed(past)), []
        return self._with_reasons(
            examples, [*self._about_presence(examples, entries, view), *past, self._about_the_label()]
        )

    def _met(self, items: Sequence[str], claims: pl.DataFrame) -> pl.DataFrame:
        """A stay that is still open has not met anything yet."""
        met = self._matcher.moments(items, claims)
        return met.filter(windows.day_of(pl.col("known")).ne_missing(LAST_DAY))

    def _about_presence(self, examples: pl.DataFrame, entries: pl.DataFrame, view: View) -> Iterator[Criterion]:
        design, makes_labels = self._design, self._purpose.makes_labels
        if design.only_listed:
            yield Criterion(flow.NOT_LISTED, ~pl.col("is_listed"), rule=flow.NOT_LISTED)
        yield Criterion(flow.NO_INDEX, pl.col("index_date").is_null() & self._has_index)
        yield Criterion(flow.UNBORN, ages.IS_UNBORN)
        if makes_labels:
            yield Criterion(flow.UNDATED_DEATH, pl.col("is_dead") & pl.col("death").is_null() & design.counts_death)
            yield Criterion(flow.TREATED_AFTER_DEATH, is_treated_after_death(examples, entries))
        yield Criterion(flow.DEAD, pl.col("died_at") < pl.col("cutoff"))
        is_uncovered = pl.col("covered_to").is_null()
        if makes_labels:
            to_the_eve = windows.covered_to(examples, view.spans, design, from_index=False)
            yield Criterion(flow.LEFT_AT_INDEX, is_uncovered & to_the_eve.is_not_null())
        yield Criterion(flow.NOT_ENROLLED, is_uncovered)

    def _about_the_past(self, examples: pl.DataFrame, claims: pl.DataFrame) -> Iterator[Criterion]:
        design, age = self._design, pl.col("age")
        if self._limits_age:
            yield Criterion(flow.NO_AGE, age.is_null())
            if design.min_age is not None:
                yield Criterion(flow.AGE_LIMIT, age < design.min_age, f"younger than {design.min_age}")
            if design.max_age is not None:
                yield Criterion(flow.AGE_LIMIT, age.floor() > design.max_age, f"older than {design.max_age}")

        def has(window: Window) -> pl.Series:
            return windows.met_before_index(examples, self._met(window.items, claims), window.days)

        for window in self._include:
            yield Criterion(flow.NOT_INCLUDED, ~has(window), f"not included: no {window.name}")
        for window in self._exclude:
            yield Criterion(flow.EXCLUDED_BY_RULE, has(window), f"excluded: has {window.name}")

    def _about_the_label(self) -> Criterion:
        if self._purpose.labels_from == "label":
            return Criterion(flow.NO_LABEL, pl.col("label").is_null() & self._purpose.needs_labels)
        return Criterion(flow.NO_FOLLOW_UP, pl.col("label").is_null())

    def _with_reasons(self, examples: pl.DataFrame, tests: list[Criterion]) -> pl.DataFrame:
        failed = examples.with_columns(line=_first_failed(tests))["line"]
        counts = dict(failed.value_counts().iter_rows())
        self.losses.update({test.line: counts.get(test.line, 0) for test in tests})
        self.rules.update(test.rule for test in tests if test.rule)
        reasons = {test.line: test.reason for test in tests}
        return examples.with_columns(reason=failed.replace_strict(reasons, return_dtype=flow.REASON))

    def report(self, examples: pl.DataFrame) -> None:
        """Once every shard is decided: what the user should know of the examples and the rules."""
        purpose, kept = self._purpose, examples.filter(pl.col("reason").is_null())
        if not purpose.keeps_outsiders:
            lists = [self._index, self._outcome, *(window.items for window in (*self._include, *self._exclude))]
            self._matcher.report([item for items in lists for item in items])
        if purpose.makes_labels:
            self._matcher.refuse_passed_units(self._outcome)
        if purpose.makes_labels and not self._has_outcome:
            raise InputError(f"Nobody meets --outcome {listing(self._outcome, 'or')}. Check its definition.")
        if purpose.makes_labels and self._design.washout_days is None and self.losses[flow.PREVALENT] > len(kept):
            log.warning(
                "Most patients had the outcome before the index date, and are left out. If it can recur, give "
                "--washout 0 to keep them, or the days for which they must have been free of it."
            )
        ages.report_ages(kept)
        if unlisted := kept.filter(~pl.col("is_listed"))["patient"].n_unique():
            log.warning(
                "The cohort keeps %s not in --patients. If that file lists who is in the study, give --only-listed.",
                counted(unlisted, "patient"),
            )  # fmt: skip


def _first_failed(tests: list[Criterion]) -> pl.Expr:
    return pl.coalesce(*(pl.when(test.fails).then(pl.lit(test.line)) for test in tests), pl.lit(None, pl.String))
