import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ehr_rationale import InputError, RunError, drivers, evaluate, explain, monitor, predict, recalibrate, worklist
from ehr_rationale.risk.censoring import Status
from ehr_rationale.risk.outcome import Outcome, probability
from ehr_rationale.risk.recalibrating import recalibrated
from ehr_rationale.runs.run import Run
from tests.service.conftest import FORMAT_1, first


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rate(cohort):
    return cohort.unique("patient_id")["label"].mean()


def codes(predicted):
    return predicted["rationale"].list.eval(pl.element().struct.field("code").sort()).to_list()


@pytest.fixture(scope="module")
def local(measured):
    """A site at which the outcome is about half as common."""
    is_dropped = (pl.col("label") == 1) & pl.col("patient_id").str.contains("[0-5]$")
    return measured.cohort.filter(pl.col("split") != "train", ~is_dropped).drop("split")


@pytest.fixture(scope="module")
def new_run(local, model, tmp_path_factory):
    before = contents(model)
    run = recalibrate(local, run=model, out=tmp_path_factory.mktemp("site") / "run")
    assert contents(model) == before
    return run


def test_risks_become_the_local_ones_and_keep_their_order_and_reasons(local, model, new_run):
    old, new = predict(local, run=model), predict(local, run=new_run / "model")
    assert old["risk"].mean() > rate(local) + 0.04
    assert new["risk"].mean() == pytest.approx(rate(local), abs=0.01)
    assert new["risk"].gather(old["risk"].arg_sort()).is_sorted()
    assert codes(new) == codes(old)
    added = new["rationale"].list.eval(pl.element().struct.field("contribution")).list.sum()
    np.testing.assert_allclose(added, new["risk"] - new["baseline"], atol=1e-6)


def test_the_new_run_is_a_whole_one(local, new_run):
    done, figures = Run.open(new_run).card.recalibration, evaluate(new_run)
    assert done.enough_cases
    assert figures["examples"] == done.held_out > 0
    assert figures["baselines"]["trees"]["auc"] > 0.6
    top = worklist(new_run).row(0, named=True)
    assert explain(top["patient_id"], run=new_run).risk == top["risk"]
    assert len(drivers(new_run))
    assert not monitor(first(local, 300), run=new_run / "model")["drifted"]


def test_few_cases_move_only_the_level_and_that_is_said(local, model, ehr_rat):
    first(local, 150).write_csv("few.csv")
    result = ehr_rat(f"recalibrate --run {model} --cohort few.csv --out site --json")
    found = json.loads(result.stdout)
    assert (found["enough_cases"], found["slope"], found["held_out"]) == (False, 1, 0)
    assert "not enough cases" in result.stderr


@pytest.mark.parametrize("spoil", [lambda rows: first(rows, 12), lambda rows: rows.drop("label")])
def test_a_sample_that_cannot_serve_is_refused_and_leaves_nothing(local, model, spoil):
    with pytest.raises(InputError, match=r"not enough cases|label"):
        recalibrate(spoil(first(local, 100)), run=model, out="site")
    assert not list(Path().iterdir())


def test_a_sample_with_an_exact_ratio_of_cases_is_refused_until_its_rate_is_given(local, model):
    people = local.unique("patient_id", maintain_order=True).filter(pl.int_range(pl.len()).over("label") < 60)
    matched = local.join(people, on="patient_id", how="semi")
    with pytest.raises(InputError, match=r"exactly 1 case to 1 .*--prevalence"):
        recalibrate(matched, run=model, out="site")
    (assumed,) = Run.open(recalibrate(matched, run=model, out="site", prevalence=0.05)).card.assumptions
    assert "5.0% are cases" in assumed


def test_a_case_control_sample_stands_for_its_population(local, model):
    sample = first(local, 300)
    risks = predict(sample, run=recalibrate(sample, run=model, out="site", prevalence="2%"))
    by_label = risks.join(sample.unique("patient_id"), on="patient_id").group_by("label").agg(pl.mean("risk"))
    assert by_label.sort("label")["risk"].dot([0.98, 0.02]) == pytest.approx(0.02, abs=0.001)


@pytest.mark.parametrize(("slope", "discriminates"), [(0.5, True), (0, False)])
def test_a_wrong_slope_is_found_and_so_is_a_model_that_is_of_no_use_here(slope, discriminates):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 1.5, 20_000)
    status = Status((rng.random(len(log_odds)) < probability(slope * log_odds - 1)).astype(int), np.ones(len(log_odds)))
    outcome, _ = recalibrated(Outcome(), probability(log_odds), status, {}, np.arange(len(log_odds)), None, 0)
    assert (outcome.slope, outcome.intercept) == pytest.approx((slope, -1), abs=0.08)
    assert outcome.beats_chance == discriminates


def test_those_lost_to_follow_up_do_not_inflate_the_rate(followed, followed_run):
    sample = followed.cohort.filter(pl.col("split") != "train").drop("split")
    risks = predict(sample, run=recalibrate(sample, run=followed_run / "model", out="site"))
    truth = followed.patients.join(risks, on="patient_id", how="semi")["true_risk"].mean()
    assert risks["risk"].mean() == pytest.approx(truth, abs=0.03)
    assert (risks.select(pl.max_horizontal("^risk_by_day.*$")).to_series() <= risks["risk"]).all()


def test_a_format_1_run_is_saved_in_todays_format():
    cohort = pl.read_parquet(FORMAT_1 / "cohort.parquet")
    run = recalibrate(cohort, run=FORMAT_1 / "run", out="site")
    old, new = predict(cohort, run=FORMAT_1 / "run"), predict(cohort, run=run / "model")
    assert codes(new) == codes(old)
    assert new["risk"].mean() == pytest.approx(rate(cohort), abs=0.01)
    assert evaluate(run, cohort=cohort)["baselines"]["regression"]["auc"] > 0.6
    assert not monitor(cohort, run=run / "model")["drifted"]


@pytest.mark.parametrize("out", ["old", "old/model", "old/site", "taken"])
def test_no_run_or_folder_is_written_over(write, out):
    shutil.copytree(FORMAT_1 / "run", "old")
    write("mine", "taken/notes.txt")
    before = contents(Path())
    with pytest.raises((InputError, RunError), match="--out"):
        recalibrate(FORMAT_1 / "cohort.parquet", run="old", out=out)
    assert contents(Path()) == before
