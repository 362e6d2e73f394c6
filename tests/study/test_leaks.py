"""The three leaks that a regression scores near-perfectly on, with labels that are coin flips."""

import re

import numpy as np
import polars as pl
import pytest

from ehr_rationale import LeakError, simulate, train
from ehr_rationale.api.inputs import Claims
from ehr_rationale.settings import resolve
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.leaks import audit_leaks


@pytest.fixture(scope="module")
def noise():
    return simulate(800, events=40, signal=0, case_rate=0.5).cohort


def with_code(cohort, code, share):
    cases = cohort.filter(label=1).unique("patient_id", maintain_order=True).sample(fraction=share, seed=0)
    return pl.concat([cohort, cases.with_columns(code=pl.lit(code), date=pl.col("index_date").dt.offset_by("-5d"))])


def cut_short(cohort):
    early = pl.col("date") < pl.col("index_date").dt.offset_by("-500d")
    return cohort.filter((pl.col("label") == 0) | early).drop("index_date")


def audit(cohort, **options):
    return audit_leaks(Claims(cohort).read(resolve(options), Flow()))


@pytest.mark.parametrize(
    ("spoil", "evidence"),
    [
        (lambda cohort: with_code(cohort, "H35.3114", 1.0), r"100% of the \d+ patients with H35.3114"),
        (lambda cohort: with_code(cohort, "H35.3124", 0.4), r"100% of the \d+ patients with H35.3124"),
        (cut_short, "last date alone gives an AUC of (0.9|1.0)"),
    ],
    ids=["outcome left in", "other eye", "cut at the outcome"],
)
def test_a_flagrant_leak_stops_training_and_leaves_nothing(noise, tmp_path, spoil, evidence):
    with pytest.raises(LeakError, match=f"leak.*{evidence}"):
        train(spoil(noise), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_cases_and_controls_in_different_systems_are_a_leak(noise):
    mixed = noise.with_columns(code_system=pl.when(label=1).then(pl.lit("ICD10CM")).otherwise(pl.lit("READ")))
    assert any("code system alone" in finding for finding in audit(mixed).flagrant)


def test_a_work_up_shows_as_the_gap_widens(noise):
    found = audit(with_code(noise, "H35.3114", 0.8))
    assert any("without the last 30 days" in finding for finding in found.doubtful)


def test_honest_signal_and_a_cured_leak_pass(noise):
    for found in (
        audit(simulate(1500, events=30).cohort),
        audit(with_code(noise, "H35.3114", 1), exclude_codes="H35.3114"),
    ):
        assert (found.flagrant, found.doubtful) == ([], [])


def per_patient(cohort, **columns):
    people = cohort.select("patient_id", "label").unique(maintain_order=True)
    luck = pl.Series(np.random.default_rng(0).normal(size=len(people)))
    people = people.with_columns(luck=luck).with_columns(**columns).drop("label", "luck")
    return cohort.join(people, on="patient_id")


@pytest.mark.parametrize(
    ("name", "column", "evidence"),
    [
        ("days_to_death", pl.col("luck") - 5 * pl.col("label"), "value of the covariate days_to_death"),
        ("hospice", pl.col("label") * (pl.col("luck") > 0.2), "value of the covariate hospice"),
        ("status", pl.when(label=1).then(pl.lit("died")).otherwise(pl.lit("home")), "covariate status=died"),
        ("followup_days", (pl.col("luck").abs() * 100).cast(pl.Int32), "followup_days is not known"),
    ],
)
def test_a_covariate_from_the_future_is_a_leak(noise, name, column, evidence):
    found = audit(per_patient(noise, **{name: column}), covariates=name)
    assert any(evidence in finding and "--covariates" in finding for finding in found.flagrant)


def test_a_lab_that_defines_the_outcome_is_a_leak_and_a_strong_one_is_not(noise):
    def with_lab(strength):
        lab = per_patient(noise, value=10 + pl.col("luck") + strength * pl.col("label")).unique("patient_id")
        return pl.concat([noise, lab.with_columns(code=pl.lit("troponin"))], how="diagonal")

    assert any("value of troponin" in finding for finding in audit(with_lab(5)).flagrant)
    honest = audit(with_lab(1.3))
    assert (honest.flagrant, honest.doubtful) == ([], [])


@pytest.mark.parametrize("people", [1, 10, 11])
def test_a_finding_rests_on_eleven_people_however_many_index_dates_they_have(people):
    noise = simulate(800, events=10, signal=0, case_rate=0.1).cohort.filter(~pl.col("code").str.starts_with("E7"))
    chosen = noise.filter(label=1, split="train").unique("patient_id", maintain_order=True).head(people)
    rare = chosen.with_columns(code=pl.lit("E75.22"), value=pl.lit(None, pl.Float64))
    lab = chosen.with_columns(code=pl.lit("enzyme"), value=pl.lit(77.0))
    often = [
        rows.with_columns(pl.col("index_date") + pl.duration(days=day)) for rows in (rare, lab) for day in range(12)
    ]
    found = audit(pl.concat([noise, *often], how="diagonal"))
    said = " ".join([*found.flagrant, *found.doubtful])
    assert re.search("the 11 patients with (E75|enzyme)", said) if people == 11 else not re.search("E75|enzyme", said)


def test_a_history_of_two_days_is_no_work_up():
    cohort = simulate(1000, events=20, signal=2).cohort
    found = audit(cohort.with_columns(date=pl.col("index_date").dt.offset_by("-2d")))
    assert (found.flagrant, found.doubtful, found.gap_auc) == ([], [], [])


def test_late_entrants_who_are_censored_early_are_no_leak():
    cohort = simulate(1500, events=10, signal=0, case_rate=0.9, censored=0, death_rate=0).cohort
    # Those who enter in the second half of the year are seen for two days.
    is_cut = (pl.col("index_date").dt.month() > 6) & (pl.col("followup_days") > 2)
    cohort = cohort.with_columns(
        followup_days=pl.when(is_cut).then(2).otherwise("followup_days"),
        event=pl.when(is_cut).then(0).otherwise("event"),
    )
    assert audit(cohort, time_to_event=True, horizon=365).shape_auc["index date"] < 0.7
