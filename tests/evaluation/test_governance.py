"""The figures that a review board asks for: how many cases the study needs, and how each group is served."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from ehr_rationale import evaluate, report
from ehr_rationale.metrics.sample_size import most_r_squared, patients_needed, r_squared
from ehr_rationale.metrics.shares import gap, share


def test_the_sample_size_is_that_of_the_worked_example_in_pmsampsize():
    assert most_r_squared(0.174) == pytest.approx(0.603, abs=5e-4)
    assert patients_needed(24, 0.174, 0.288) == pytest.approx(662, abs=2)
    assert patients_needed(1, 0.174, 0.288) == 221


def test_r_squared_runs_from_nothing_to_its_most_whatever_the_level_of_the_risks():
    labels, weights = np.arange(1000) < 174, np.ones(1000)
    assert r_squared(labels, np.full(1000, 0.01), weights) == pytest.approx(0, abs=1e-4)
    assert r_squared(labels, labels * 1.0, weights) == pytest.approx(most_r_squared(0.174), abs=1e-4)


def test_a_small_study_is_told_that_it_needs_more_cases(small_run, ehr_rat):
    size = evaluate(small_run)["sample_size"]
    assert size["cases"] < size["cases_needed"]
    assert f"needs {size['cases_needed']:,} cases" in report("report.html", run=small_run).read_text()


def test_a_share_has_wilsons_interval_and_repeated_rows_do_not_narrow_it():
    flags, patients = np.arange(40) < 31, np.arange(40)
    found = share(flags, np.ones(40), patients)
    assert found[1:] == pytest.approx(tuple(binomtest(31, 40).proportion_ci(method="wilson")), abs=1e-4)
    assert share(np.tile(flags, 5), np.ones(200), np.tile(patients, 5)) == pytest.approx(found)


def test_a_gaps_interval_holds_the_truth_nineteen_times_in_twenty():
    rng = np.random.default_rng(0)

    def drawn(chance, size):
        return share(rng.random(size) < chance, rng.uniform(0.5, 3, size), np.arange(size))

    gaps = [gap(drawn(0.6, 25), drawn(0.8, 200)) for _ in range(1000)]
    assert np.mean([one.low < -0.2 < one.high for one in gaps]) == pytest.approx(0.95, abs=0.02)


def test_a_group_whose_records_are_thinner_is_seen_to_be_missed_and_understated(measured, measured_run):
    people = measured.cohort.filter(pl.col("split") != "train").drop("split")
    is_poor = pl.col("patient_id").str.contains("[0-2]$")
    thinned = people.filter(~is_poor | (pl.int_range(pl.len()).over("patient_id") < 2))
    cohort = thinned.with_columns(area=pl.when(is_poor).then(pl.lit("poor")).otherwise(pl.lit("rich")))
    given = {"run": measured_run / "model", "cohort": cohort, "groups": ["area"]}
    found = {group["value"]: group["equity"] for group in evaluate(**given)["subgroups"]}
    poor, rich = found["poor"], found["rich"]
    assert poor["observed_rate"] == pytest.approx(cohort.filter(is_poor).unique("patient_id")["label"].mean())
    assert poor["observed_to_expected"]["low"] > 1.2 > rich["observed_to_expected"]["high"]
    assert poor["sensitivity_gap"]["high"] < 0
    assert poor["sensitivity_gap"]["value"] == pytest.approx(
        poor["sensitivity"]["value"] - rich["sensitivity"]["value"]
    )
    assert "In the group area poor" in report("report.html", **given).read_text().partition("<h2>")[0]


def test_a_group_of_a_few_cannot_be_counted_by_subtraction(measured, measured_run):
    people = measured.cohort.filter(split="test").drop("split")
    few = pl.col("patient_id").is_in(people["patient_id"].unique().sort().head(2).implode())
    area = pl.when(few).then(pl.lit("island")).otherwise(pl.col("patient_id").str.contains("[0-2]$").cast(pl.String))
    figures = evaluate(measured_run / "model", cohort=people.with_columns(area=area), groups=["area"])
    sizes = {group["value"]: group["patients"] for group in figures["subgroups"] if group["group"] == "area"}
    assert set(sizes) == {"false", "true and others"}
    assert sum(sizes.values()) == figures["patients"]
