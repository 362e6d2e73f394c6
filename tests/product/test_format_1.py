"""Runs saved by release 0.1 open whole, and score as they did when they were saved."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ehr_rationale import drivers, evaluate, explain, predict

SAVED = Path(__file__).parent / "fixtures/format-1-methods"
ON_CODES = ["causal", "equation3", "bounded", "vib", "full", "paper", "expred", "expred-soft", "expred-paper"]


def reasons(predictions):
    shown = predictions.select("patient_id", "rationale").explode("rationale").unnest("rationale")
    return shown.drop_nulls("code").sort("patient_id", "code")


def assert_same_scores(found, expected):
    assert found["patient_id"].to_list() == expected["patient_id"].to_list()
    np.testing.assert_allclose(found["risk"], expected["risk"], atol=1e-4)
    facts, was_described = ["patient_id", "code", "dates"], reasons(expected)["description"] != ""
    assert reasons(found).select(facts).rows() == reasons(expected).select(facts).rows()
    assert (reasons(found)["description"] == reasons(expected)["description"]).filter(was_described).all()
    np.testing.assert_allclose(reasons(found)["effect"], reasons(expected)["effect"], atol=1e-4)


@pytest.mark.parametrize("name", ON_CODES)
def test_every_method_scores_as_it_did(name):
    expected = pl.read_parquet(SAVED / name / "predictions.parquet")
    assert_same_scores(predict(SAVED / "claims.parquet", run=SAVED / name), expected)
    assert explain("P000003", run=SAVED / name).risk == expected["risk"][3]


def test_a_study_design_is_applied_as_it_was():
    found = predict(SAVED / "raw.parquet", run=SAVED / "study", index_date="2022-09-01")
    assert_same_scores(found, pl.read_parquet(SAVED / "study-later.parquet"))


@pytest.mark.parametrize("name", ["causal", "study", "expred"])
def test_its_figures_can_still_be_had(name):
    saved = evaluate(SAVED / name)
    again = evaluate(
        SAVED / name, cohort=SAVED / ("raw.parquet" if name == "study" else "claims.parquet"), split="test"
    )
    assert again["auc"] == pytest.approx(saved["auc"], abs=1e-3)
    assert again["baselines"]["regression"]["auc"] == pytest.approx(saved["baselines"]["regression"]["auc"], abs=1e-3)
    assert "effect" in drivers(SAVED / name, min_count=3).columns


@pytest.mark.parametrize("name", ["text-causal", "text-expred"])
def test_text_scores_as_it_did(name):
    assert_same_results(SAVED / name, SAVED / f"{name}-results.parquet", split="test")


def assert_same_results(run, results, split=None):
    expected, found = pl.read_parquet(results), predict(text=SAVED / "reviews.jsonl", run=run, split=split)
    for scores in ("classification_scores", "comprehensiveness_classification_scores"):
        np.testing.assert_allclose(found[scores].struct.unnest(), expected[scores].struct.unnest(), atol=1e-4)
    spans = pl.col("rationales").list.first().struct.field("hard_rationale_predictions")
    assert found.select(spans).rows() == expected.select(spans).rows()
