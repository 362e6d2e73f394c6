import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from ehr_rationale import drivers, evaluate, report, simulate
from ehr_rationale.evaluation.performance import verdict
from ehr_rationale.metrics.calibration import at_thresholds, calibration
from ehr_rationale.metrics.discrimination import Bootstrap
from ehr_rationale.reports.characteristics import HIDDEN, characteristics


def test_areas_agree_with_scikit_learn_ties_included():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=300)
    scores = (labels + rng.normal(size=300)).round(1)
    draws = Bootstrap(labels, {"a": scores, "b": 2 * scores})
    found = draws.figures("a")
    assert found["auc"] == pytest.approx(roc_auc_score(labels, scores))
    assert found["auprc"] == pytest.approx(average_precision_score(labels, scores))
    assert found["auc_interval"][0] < found["auc"] < found["auc_interval"][1]
    assert draws.difference("a", "b") == (0, [0, 0])


def test_overconfident_risks_have_a_slope_below_one():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(size=20_000)
    labels = (rng.logistic(size=20_000) < log_odds).astype(int)
    found = calibration(labels, 1 / (1 + np.exp(-2 * log_odds)), np.ones(20_000))
    assert found["slope"] == pytest.approx(0.5, abs=0.03)


def test_thresholds_known_by_hand():
    (row,) = at_thresholds(np.array([1, 1, 0, 0]), np.array([0.9, 0.1, 0.3, 0.1]), np.ones(4), [0.2])
    assert (row["sensitivity"], row["ppv"], row["net_benefit"]) == pytest.approx((0.5, 0.5, 0.25 - 0.25 / 4))


def test_it_says_plainly_when_the_regression_wins():
    assert verdict({"difference": -0.02, "difference_interval": [-0.03, -0.01]}).startswith("The regression wins:")
    assert "is level with" in verdict({"difference": 0.002, "difference_interval": [-0.01, 0.01]})


def test_evaluate_has_subgroups_and_accuracy_by_size(run, ehr_rat):
    figures = evaluate(run, thresholds=[0.3])
    assert sum(group["examples"] for group in figures["subgroups"] if group["group"] == "sex") == figures["examples"]
    sizes = figures["faithfulness"]["by_size"]
    assert sizes[0]["auc"] < sizes[-1]["auc"] == pytest.approx(figures["auc"], abs=1e-4)
    assert max(map(len, ehr_rat(f"evaluate --run {run}").stdout.splitlines())) <= 80


def test_an_external_validation_says_what_shifted(run):
    other = simulate(3000, events=40, signal=1.5, case_rate=0.1, shifted=True).cohort
    shift = evaluate(run, cohort=other.filter(pl.col("code") != "Z96.1"))["shift"]
    assert shift["base_rate_here"] < 0.15 < shift["base_rate_trained"]
    assert (shift["codes"][0]["code"], shift["codes"][0]["here"]) == ("Z96.1", 0)


@pytest.mark.parametrize("by", ["code", "category", "ccs"])
def test_drivers_show_no_small_count_and_none_can_be_subtracted(run, by):
    found = drivers(run, by=by, min_count=250)
    assert found.select(pl.min_horizontal("shown", "cases", "controls").min()).item() >= 250
    assert found["cases"].has_nulls()
    assert found["cases"].is_null().equals(found["controls"].is_null())


def test_one_small_cell_hides_a_second():
    rows = {"label": [0, 1] * 50, "sex": ["x"] * 3 + ["y"] * 37 + ["z"] * 60, "split": "train", "history_codes": 3}
    scores = pl.DataFrame(rows).with_columns(age=pl.lit(None, pl.Float64))
    table = {row[0]: row[1] for row in characteristics(scores, [], 11)}
    assert [table[f"Sex: {value}"] for value in "xyz"] == [HIDDEN, HIDDEN, "60 (60%)"]


def test_the_report_is_offline_and_names_no_patient_unless_asked(run):
    page = report("report.html", run=run).read_text()
    assert page.count("<figure>") == 4
    assert not re.search(r"P\d{6}|<script|(src|href)=\"[^#]", page)
    assert "Patient P000003" in report("report.html", run=run, include=["P000003"]).read_text()
