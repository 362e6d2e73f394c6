import json
import shutil

import numpy as np
import polars as pl
import pytest

from ehr_rationale import RunError, monitor, predict, simulate, train
from ehr_rationale.monitoring.distributions import Distribution
from tests.service.conftest import FORMAT_1, first, with_lab

PATTERN = pl.element().struct["pattern"]


def findings(found, topic):
    return [finding for finding in found["findings"] if finding["topic"] == topic]


def true_change(changed, model, scored):
    return predict(changed, run=model, allow_unfamiliar=True)["risk"].mean() - scored["risk"].mean()


@pytest.fixture(scope="module")
def driver(scored):
    reasons = scored["rationale"].explode().struct.unnest().filter(code_system="ICD10CM")
    return reasons.group_by("code").agg(pl.col("effect").sum()).sort("effect")["code"][-1]


@pytest.mark.parametrize("size", [1, 30, 200, 10_000])
def test_a_like_month_is_quiet_whatever_its_size(month, model, size):
    found = monitor(first(month, size), run=model)
    assert (found["drifted"], found["findings"]) == (False, [])


@pytest.mark.parametrize("size", [20, 500, 20_000])
def test_chance_raises_no_more_alarms_than_its_level(size):
    rng = np.random.default_rng(size)
    pairs = ((rng.poisson(3, 300), rng.poisson(3, size)) for _ in range(100))
    assert sum(Distribution.of(old).difference(new, 0.05) is not None for old, new in pairs) <= 5


def test_a_difference_that_is_certain_but_slight_is_no_drift():
    usual = Distribution.of(np.arange(20_000) < 6000)
    assert usual.difference(np.arange(20_000) < 6600, 0.001) is None
    assert usual.difference(np.arange(20_000) < 9000, 0.001).now == 0.45


def test_a_recoded_driver_is_named_with_where_it_went_and_what_that_costs(month, model, scored, driver):
    recoded = month.with_columns(pl.col("code").replace(driver, "Q99.8"))
    found = monitor(recoded, run=model)
    (gone,), (new,) = findings(found, "drivers"), findings(found, "new codes")
    assert (gone["name"].split()[0], gone["now"], new["name"].split()[0]) == (driver, 0, "Q99.8")
    assert gone["risk_change"] == pytest.approx(true_change(recoded, model, scored), rel=0.5)


@pytest.mark.parametrize(("system", "kind"), [("ICD10CM", "diagnoses"), ("LAB", "measurements")])
def test_one_feed_that_is_90_days_late_is_named(month, model, system, kind):
    is_recent = pl.col("date") > pl.col("index_date") - pl.duration(days=90)
    found = monitor(month.filter(~(is_recent & (pl.col("code_system") == system))), run=model)
    assert [finding["name"] for finding in findings(found, "recency")] == [kind]


@pytest.mark.parametrize(("unit", "topic"), [("%", "values"), ("mmol/mol", "units")])
def test_a_changed_unit_is_named_whether_or_not_the_file_says_so(month, model, scored, unit, topic):
    changed = with_lab(month, "hba1c", value=(pl.col("value") - 2.15) * 10.93, unit=pl.lit(unit))
    leading = monitor(changed, run=model)["findings"][0]
    assert (leading["topic"], leading["name"].split()[0].lower()) == (topic, "hba1c")
    assert leading["risk_change"] == pytest.approx(true_change(changed, model, scored), abs=0.04)


def test_a_file_that_predict_refuses_is_described(month, model):
    found = monitor(month.filter(code_system="ICD10CM"), run=model)
    assert "measurements" in [finding["name"] for finding in findings(found, "feeds")]


def test_a_scheduler_can_tell_drift_from_an_error(month, model, ehr_rat):
    shutil.copytree(model, "alone")
    first(month, 150).write_csv("like.csv")
    first(month, 150).with_columns(pl.col("index_date").dt.offset_by("90d")).write_csv("late.csv")
    assert "No drift" in ehr_rat("monitor --run alone --cohort like.csv").stdout
    late = ehr_rat("monitor --run alone --cohort late.csv --json", fails=True)
    assert (late.exit_code, json.loads(late.stdout)["drifted"]) == (3, True)
    assert ehr_rat("monitor --run alone --cohort absent.csv", fails=True).exit_code == 1


def test_a_format_1_run_is_monitored_from_its_own_cohort():
    cohort = pl.read_parquet(FORMAT_1 / "cohort.parquet").filter(split="test")
    assert not monitor(cohort, run=FORMAT_1 / "run")["drifted"]
    assert monitor(cohort.with_columns(pl.col("index_date").dt.offset_by("90d")), run=FORMAT_1 / "run")["drifted"]
    with pytest.raises(RunError, match="whole run"):
        monitor(cohort, run=FORMAT_1 / "run/model")


def test_courses_are_counted_and_their_loss_is_named(ehr_rat):
    sample = simulate(3000, events=10, signal=2, courses=True).cohort
    run, month = train(sample, encoder="none"), sample.filter(split="test").drop("label", "split")
    like, patterns = monitor(month, run=run), predict(month, run=run)["rationale"].list.eval(PATTERN)
    leading = max(like["courses"], key=lambda course: course["patients"])
    assert leading["patients"] == patterns.list.contains(leading["pattern"]).sum() > 11
    assert leading["share"] == pytest.approx(leading["training_share"], rel=0.4)
    assert not like["drifted"]
    month.with_columns(pl.col("date").max().over("patient_id")).write_parquet("one_day.parquet")
    lost = findings(monitor("one_day.parquet", run=run), "courses")
    assert any(finding["now"] < finding["training"] and finding["risk_change"] < 0 for finding in lost)
    assert "Courses among the reasons" in ehr_rat("monitor --cohort one_day.parquet", fails=True).stdout
