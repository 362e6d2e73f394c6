"""Cohorts that would give wrong risks are refused, and one person is never in two splits."""

import polars as pl
import pytest

from ehr_rationale import InputError, prepare, simulate
from ehr_rationale.api.inputs import Claims
from ehr_rationale.settings import resolve
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.splits import with_validation
from ehr_rationale.study.vetting import vet


@pytest.fixture(scope="module")
def claims():
    return simulate(800, events=40).cohort


def assumed(cohort, **options):
    settings = resolve(options)
    return " ".join(vet(Claims(cohort).read(settings, Flow(), needs_labels=True), settings).assumptions)


def test_dated_events_need_an_index_date_or_the_word_that_none_is_needed(claims):
    with pytest.raises(InputError, match="--index-date none"):
        assumed(claims.drop("index_date"))
    assert "before the outcome" in assumed(claims.drop("index_date"), index_date="none")
    assert "index date" not in assumed(claims.drop("index_date", "date"))


@pytest.mark.parametrize("controls", [1, 4])
def test_an_exact_ratio_of_cases_is_refused_until_the_true_rate_is_given(claims, controls):
    def sample(extra):
        place = pl.col("patient_id").rank("dense").over("label")
        return claims.filter(place <= pl.when(label=1).then(100).otherwise(100 * controls + extra))

    with pytest.raises(InputError, match=f"1 case to {controls} control.*--prevalence"):
        assumed(sample(0))
    assert "5.0% are cases" in assumed(sample(0), prevalence=0.05)
    assert "case-control" in assumed(sample(7))


def share_apart(examples):
    splits = examples.group_by(pl.col("patient_id").str.tail(7)).agg(pl.n_unique("split"))
    return (splits["split"] > 1).mean()


@pytest.mark.parametrize(
    "copy",
    [
        lambda rows: rows.drop("split"),
        lambda rows: rows.drop("split").sample(fraction=0.8, seed=0),
        lambda rows: rows.with_columns(split=pl.lit("train")),
    ],
    ids=["whole", "in part", "in another given split"],
)
@pytest.mark.parametrize("split_by", ["patient", "time"])
def test_one_person_under_two_ids_is_in_one_split(claims, copy, split_by):
    again = copy(claims).with_columns(
        patient_id="X" + pl.col("patient_id"), index_date=pl.col("index_date") + pl.duration(days=50)
    )
    both = pl.concat([claims.select(again.columns), again])
    examples = Claims(both).read(resolve({"split_by": split_by}), Flow()).examples
    assert share_apart(examples) < 0.02
    assert share_apart(with_validation(examples.with_columns(split=pl.lit("train")), 0)) < 0.02


def test_strangers_with_the_same_few_codes_are_not_one_person(claims, caplog):
    common = claims.filter(pl.col("code").is_in(["H35.3132", "Z96.1", "E66.9"]))
    for alike in (claims, common.drop("date"), common.with_columns(pl.col("date").dt.truncate("3mo"))):
        prepare(alike)
    assert "repeated" not in caplog.text


def test_a_ratio_that_no_study_would_choose_is_taken_for_chance():
    cohort = simulate(1000, events=10, signal=0).cohort
    place = pl.col("patient_id").rank("dense")
    assert "case-control" in assumed(cohort.filter(place <= 50 * 18).with_columns(label=place % 18 == 0))
