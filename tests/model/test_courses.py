"""Courses: each kind against a slow loop, then found where they were planted and nowhere else."""

import datetime as dt
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from ehr_rationale import RationaleModel, histories, predict, simulate
from ehr_rationale.facts.courses import DAY, Course, Side
from ehr_rationale.runs.run import Run
from ehr_rationale.tokens.examples import EVENT_COUNT, FIRST_EVENT, MOMENT, Examples, ranges, token_columns
from tests.model.reasons import cut_to_rationales, shown

A, B = Side(node=4, tokens=(4,)), Side(node=5, tokens=(5,))
ABNORMAL, FOLLOW_UP = "R94.111", "Z09"
SLOWLY = {
    "began_after": lambda a, b, days: bool(b) and 0 < b[0] - a[0] <= days,
    "after": lambda a, b, days: any(0 < later - one <= days for one in a for later in b),
    "after_first": lambda a, b, days: any(0 < later - a[0] <= days for later in b),
    "after_last": lambda a, b, days: any(0 < later - a[-1] <= days for later in b),
    "near": lambda a, b, days: any(abs(other - one) <= days for one in a for other in b),
    "unfollowed": lambda a, b, days: a[-1] < -days and not any(0 < later - a[-1] <= days for later in b),
    "burst": lambda a, _, days: any(last - first <= days for first, last in zip(a, a[2:], strict=False)),
    "return": lambda a, _, days: any(later - one >= days for one, later in pairwise(a)),
}


@pytest.mark.parametrize("days", [1, 3, 7])
@pytest.mark.parametrize("kind", SLOWLY)
def test_each_kind_agrees_with_a_slow_loop(kind, days):
    rng = np.random.default_rng(0)
    records = [[sorted(set(rng.integers(-14, 0, rng.integers(5)).tolist())) for _ in "ab"] for _ in range(400)]
    counts = np.array([len(dates) for record in records for dates in record])
    places = ranges(np.zeros(400, int), np.full(400, 2))
    tokens = token_columns(places + 4, places, places) | {FIRST_EVENT: counts.cumsum() - counts, EVENT_COUNT: counts}
    moments = np.array([float(day * DAY) for record in records for dates in record for day in dates])
    examples = Examples.of(tokens | {MOMENT: moments}, np.full(400, 2), np.zeros(400))
    course = Course(kind=kind, first=A, then=None if kind in ("burst", "return") else B, window=days * DAY, times=3)
    expected = [bool(a) and SLOWLY[kind](a, b, days) for a, b in records]
    assert any(expected) or (kind, days) == ("burst", 1)
    assert course.find(examples).holds.tolist() == expected


def test_a_course_in_words():
    course = Course(kind="after", first=A, then=B, window=90 * DAY)
    assert course.sentence("Gastric ulcer", "Anticoagulant", 41 * DAY) == "Anticoagulant 41 days after gastric ulcer"
    high = course.model_copy(update={"first": Side(node=4, tokens=(4,), level=1), "window": DAY // 4})
    assert high.pattern("BUN", "{dialysis}") == "{dialysis} within 6 hours after high BUN"


@pytest.fixture(scope="session")
def coursed():
    return simulate(9000, events=15, signal=1.5, courses=True)


@pytest.fixture(scope="session")
def coursed_run(coursed, shared_run):
    return shared_run("coursed", coursed.cohort, encoder="none")


def test_the_planted_courses_are_found(coursed_run):
    run = Run.open(coursed_run)
    codes = run.tokenizer.vocabulary.table["code"]
    found = {frozenset(codes[side.node] for side in (c.first, c.then) if side): c.kind for c in run.scorecard.courses}
    assert set(found) == set(
        map(frozenset, [{"Z79.01", "H43.13"}, {"H54.7", "H35.63"}, {ABNORMAL, FOLLOW_UP}, {"H57.13"}])
    )
    assert (found[frozenset({ABNORMAL, FOLLOW_UP})], found[frozenset({"H57.13"})]) == ("unfollowed", "burst")


def test_courses_keep_the_guarantee_and_the_sum(coursed, coursed_run):
    predicted = predict(coursed.cohort, run=coursed_run, split="test")
    again = predict(cut_to_rationales(coursed.cohort, predicted), run=coursed_run, all_codes=True)
    np.testing.assert_allclose(again["risk"], predicted["risk"], atol=1e-6)
    added = predicted["rationale"].list.eval(pl.element().struct["contribution"]).list.sum()
    np.testing.assert_allclose(predicted["baseline"] + added, predicted["risk"], atol=1e-6)
    together = shown(predicted).filter(pl.col("pattern").str.contains("nticoagulant")).group_by("patient_id", "course")
    assert set(together.len()["len"]) == {2}


def test_a_follow_up_that_lowers_the_risk_is_shown(coursed, coursed_run):
    index = coursed.cohort["index_date"][0]
    days = {
        "never": [(ABNORMAL, 200)],
        "before": [(FOLLOW_UP, 210), (ABNORMAL, 200)],
        "after": [(ABNORMAL, 200), (FOLLOW_UP, 190)],
    }
    rows = [(who, code, index - dt.timedelta(ago)) for who, events in days.items() for code, ago in events]
    cohort = pl.DataFrame(rows, ["patient_id", "code", "date"], orient="row").with_columns(
        index_date=index, age=75, sex=pl.lit("F")
    )
    selected, whole = (
        predict(cohort, run=coursed_run, all_codes=all_codes, allow_unfamiliar=True) for all_codes in (False, True)
    )
    risk = dict(selected.select("patient_id", "risk").rows())
    assert min(risk["never"], risk["before"]) > 2 * risk["after"]
    assert shown(selected).filter(patient_id="never")["course"][0].startswith("No ")
    follow_up = shown(whole).filter(patient_id="after", code=FOLLOW_UP).row(0, named=True)
    assert follow_up["contribution"] < 0
    assert " 10 days after " in follow_up["course"]
    # However the abnormal result comes to be shown, its follow-up is too.
    run = Run.open(coursed_run)
    examples = run.scorecard.applied(run.tokenizer.examples(run.cohort))
    (course,) = (course for course in run.scorecard.courses if course.kind == "unfollowed")
    sizes = run.scorecard.sizes(examples, np.where(np.isin(examples.column("id"), course.first.tokens), 5.0, np.nan))[0]
    on_pages = examples.keep(sizes > run.scorecard.rule.threshold)
    np.testing.assert_array_equal(course.find(on_pages).holds, course.find(examples).holds)


def test_where_order_is_irrelevant_no_course_is_a_reason():
    X, y = histories(simulate(4000, events=15, signal=1.5, courses=True, shuffle_dates=True).cohort)
    reasons = shown(RationaleModel(encoder="none").fit(X, y).rationales(X))
    assert len(reasons) > 2000
    assert reasons["course"].is_not_null().mean() < 0.03
