"""A run saved by release 0.2, with values, sites and follow-up, opens whole and scores as it did."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ehr_rationale import drivers, evaluate, explain, monitor, predict
from ehr_rationale.api.evaluating import baselines_for
from ehr_rationale.runs.models import load_model
from ehr_rationale.runs.run import Run
from tests.product.test_format_1 import assert_same_results, assert_same_scores

SAVED = Path(__file__).parent / "fixtures/format-2"
RUN, COHORT = SAVED / "run", SAVED / "cohort.parquet"
METHODS = SAVED.with_name("format-2-methods")


@pytest.mark.parametrize("run", [RUN, RUN / "model"])
def test_it_scores_as_it_did(run):
    assert_same_scores(predict(COHORT, run=run), pl.read_parquet(RUN / "predictions.parquet"))


@pytest.mark.parametrize(
    ("name", "cohort"),
    [
        *((name, "measured") for name in ("values", "sites", "raising", "vib")),
        *((name, "claims") for name in ("pretrained", "marks", "expred")),
        ("time-to-event", "followed"),
    ],
)
def test_every_kind_of_model_scores_as_it_did(name, cohort):
    expected = pl.read_parquet(METHODS / f"{name}-risks.parquet")
    found = predict(METHODS / f"{cohort}.parquet", run=METHODS / name, split="test")
    assert_same_scores(found, expected)
    ranges = [column for column in expected.columns if column.startswith(("risk_", "baseline"))]
    np.testing.assert_allclose(found[ranges], expected[ranges], atol=1e-4)


def test_text_scores_as_it_did():
    assert_same_results(METHODS / "text", METHODS / "text-results.parquet")


def test_its_pages_figures_and_profile_open():
    saved = pl.read_parquet(RUN / "predictions.parquet").row(3, named=True)
    assert explain(saved["patient_id"], run=RUN).risk == saved["risk"]
    assert evaluate(RUN)["auc"] == pytest.approx(0.7026, abs=1e-4)
    assert "sodium" in drivers(RUN)["code"]
    assert not monitor(pl.read_parquet(COHORT).filter(split="val"), run=RUN / "model")["drifted"]


def test_its_rivals_score_as_they_did():
    run, saved = Run.open(RUN), pl.read_parquet(RUN / "baselines.parquet")
    again = baselines_for(run, load_model(RUN / "model"), run.cohort.where(split="test"))
    for name in ("regression", "rich_regression", "trees", "screen"):
        np.testing.assert_allclose(again[name], saved[name], atol=1e-4)
