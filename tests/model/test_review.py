"""Which way a fact may move the risk: by default, and as a review has it."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ehr_rationale import InputError, RationaleModel, histories, predict, train
from tests.model.reasons import shown

COUNT = 5000
EFFECTS = {"I50.22": 1.2, "I50.9": 1.2, "428.0": 1.2, "K59.00": -1.2, "Z00.00": -1.2, "N18.4": 0.0, "E11.9": 0.8}


@pytest.fixture(scope="module")
def ward():
    """Simulated. Creatinine is harmful by itself, and protective beside urea; ventilation likewise."""
    rng, ids = np.random.default_rng(0), pl.Series([f"p{number}" for number in range(COUNT)])
    urea = rng.normal(size=COUNT)
    labs = {"urea": urea, "creatinine": 0.85 * urea + 0.5 * rng.normal(size=COUNT)}
    has = {code: rng.random(COUNT) < 0.1 for code in EFFECTS} | {"ventilation": rng.random(COUNT) < expit(2 * urea - 1)}
    log_odds = 2 * urea - 0.9 * labs["creatinine"] - 0.6 * has["ventilation"] - 1.5
    log_odds += sum(effect * has[code] for code, effect in EFFECTS.items())
    parts = [
        pl.DataFrame({"patient_id": ids, "code": name, "value": (5 + z).round(2), "code_system": "LAB"})
        for name, z in labs.items()
    ]
    for code, own in has.items():
        system = "ICD9CM" if code[0].isdigit() else "ICD10CM" if code in EFFECTS else "PROCEDURE"
        parts.append(pl.DataFrame({"patient_id": ids.filter(own), "code": code, "code_system": system}))
    labels = pl.DataFrame({"patient_id": ids, "label": rng.random(COUNT) < expit(log_odds)})
    return pl.concat(parts, how="diagonal").join(labels, on="patient_id")


def reasons_of(ward, **settings):
    X, y = histories(ward)
    return shown(RationaleModel(**settings).fit(X, y).rationales(X))


def test_by_default_no_disease_or_grave_finding_lowers_the_risk_and_a_check_up_may(ward):
    reasons = reasons_of(ward, code_price=0)
    lowering = reasons.filter(pl.col("contribution") < 0)
    assert {"Z00.00", "urea"} <= set(lowering["code"]) <= {"Z00.00", "urea", "creatinine"}
    assert lowering["values"].list.last().max() < 5.6


def test_a_review_is_saved_with_the_run_and_applies_in_scoring(ward, write):
    review = """
        always_consider = ["N18.4"]
        raises = ["creatinine"]
        lowers = ["K59"]
        [concepts]
        "Heart failure" = ["I50", "428"]
    """
    run = train(ward, config=write(review, "review.toml"))
    new = pl.DataFrame({"patient_id": "new", "code": ["I50.33", "I50.42"], "code_system": "ICD10CM"})
    reasons = shown(predict(pl.concat([ward, new], how="diagonal").drop("label"), run=run / "model"))
    concept = reasons.filter(description="Heart failure")
    assert set(concept["code"]) == {"I50.22", "I50.9", "428.0", "I50.42"}
    assert concept["patient_id"].is_unique().all()
    assert concept.filter(patient_id="new")["also_recorded_as"].to_list() == [["I50.33"]]
    assert reasons.filter(code="K59.00")["contribution"].max() < 0
    assert reasons.filter(code="N18.4")["contribution"].min() > 0
    assert reasons.filter(pl.col("contribution") < 0, code="creatinine").is_empty()


@pytest.mark.parametrize(
    ("review", "message"),
    [
        ({"raises": ["I50"], "lowers": ["I50.9"]}, "I50.9 is in both raises and lowers"),
        ({"raises": ["I50.22"], "lowers": ["428"], "concepts": {"HF": ["I50", "428"]}}, "HF is in both"),
        ({"concepts": {"HF": ["I50"], "Systolic": ["I50.2"]}}, "I50.22 is in both HF and Systolic"),
        ({"concepts": {"Gout": ["M10"]}}, "Gout is M10, which matches nothing"),
        ({"always_consider": ["N18.4", "C34"]}, "C34, which matches nothing"),
        ({"lowers": ["K59"], "raising_only": True}, "contradicts --raising-only"),
    ],
    ids=str,
)
def test_a_review_that_cannot_hold_is_refused(ward, review, message):
    with pytest.raises(InputError, match=message):
        reasons_of(ward.filter(pl.col("patient_id") < "p2"), **review)


@pytest.mark.parametrize("method", ["causal", "expred"])
def test_a_list_of_one_mark_costs_no_accuracy(ward, write, method):
    X, y = histories(ward)
    marked = RationaleModel(method=method, epochs=2).fit(X[:3000], y[:3000], marks=write("E11.9\n", "marks.txt"))
    plain = RationaleModel().fit(X[:3000], y[:3000])
    with_marks, without = (roc_auc_score(y[3000:], model.predict_proba(X[3000:])[:, 1]) for model in (marked, plain))
    assert with_marks > without - 0.01


def test_weights_say_whom_to_learn_from(ward):
    X, y = histories(ward)
    is_spoiled = np.arange(len(y)) % 3 > 0
    model = RationaleModel().fit(X, np.where(is_spoiled, 1 - np.asarray(y), y), sample_weight=~is_spoiled * 7)
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.75
    with pytest.raises(InputError, match="sample_weight"):
        model.fit(X, y, sample_weight=-np.ones(len(y)))


def test_a_scorecard_is_trained_and_used_where_torch_cannot_be_imported(small):
    small.cohort.write_parquet("cohort.parquet")
    program = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name.split(".")[0] in ("torch", "accelerate", "transformers"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch())
import ehr_rationale as rat
run = rat.train("cohort.parquet", encoder="none")
page = rat.explain(rat.predict("cohort.parquet", run=run).sort("risk")["patient_id"][-1], run=run)
print(page.risk - rat.explain(page.patient_id, run=run, without=page.rationale[0].code).risk)
"""
    assert float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout) > 0.01


def test_a_review_key_that_has_slipped_below_the_concepts_is_refused(small, write):
    config = write('[concepts]\nDrusen = ["H35.36"]\nraises = ["E66.9"]\n', "review.toml")
    with pytest.raises(InputError, match="Move it above"):
        train(small.cohort, config=config)
