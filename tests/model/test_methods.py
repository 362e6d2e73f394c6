"""Every method trains and scores on claims, and its settings take effect."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from ehr_rationale import InputError, RationaleModel, compare, evaluate, histories, predict, train
from ehr_rationale.runs.models import load_model
from tests.model.reasons import f1, shown
from tests.model.toys import RECIPES


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_method_learns_and_scores_again_as_it_did_in_training(few_labs, method_run, recipe):
    run = method_run(recipe)
    predicted = predict(few_labs.cohort, run=run)
    np.testing.assert_allclose(predicted["risk"], pl.read_parquet(run / "predictions.parquet")["risk"], atol=1e-5)
    # The paper's learning rate and batch size give it four small steps here.
    if recipe != "paper":
        assert roc_auc_score(few_labs.patients["label"], predicted["risk"]) > 0.65
    assert evaluate(run)["examples"] == len(few_labs.patients.filter(split="test"))


@pytest.mark.parametrize("recipe", RECIPES)
def test_contributions_add_up_to_the_risk_less_the_baseline(method_run, recipe):
    predicted = pl.read_parquet(method_run(recipe) / "predictions.parquet")
    added = predicted["rationale"].list.eval(pl.element().struct.field("contribution")).list.sum()
    assert added.abs().max() > 0
    np.testing.assert_allclose(added, predicted["risk"] - predicted["baseline"], atol=1e-5)


def test_the_paper_preset_reads_codes_in_order_and_nothing_else(few_labs, method_run):
    run, cohort = method_run("paper"), few_labs.cohort
    other = cohort.with_columns(
        pl.col("age") - 30, pl.col("date") - pl.duration(days=400), pl.col("value") * 1.1, sex=pl.lit("male")
    )
    np.testing.assert_allclose(predict(other, run=run)["risk"], predict(cohort, run=run)["risk"], atol=1e-6)


def test_expred_learns_from_a_few_marked_patients(planted):
    X, y = histories(planted.cohort.filter(pl.col("patient_id") < "P001500"))
    marks = planted.causes.filter(pl.col("patient_id") < "P000500")
    model = RationaleModel(method="expred", epochs=4).fit(X[:1200], y[:1200], marks=marks)
    assert f1(model.rationales(X[1200:]), planted.causes) > 0.8


@pytest.mark.parametrize("variant", ["no-task", "stage1", "soft", "human"])
def test_expred_variants_train_and_score(small, variant):
    run = train(small.cohort, method="expred", rationales=small.causes, variant=variant, epochs=4, audit=False)
    assert evaluate(run)["faithfulness"]["marks"]["micro_f1"] > 0.5
    assert predict(small.cohort, run=run)["risk"].n_unique() > 10


def test_expreds_paper_preset_learns_the_marked_events(small):
    options = {"method": "expred", "preset": "paper", "epochs": 3, "learning_rate": 5e-3, "audit": False}
    run = train(small.cohort, rationales=small.causes, **options)
    assert evaluate(run)["faithfulness"]["marks"]["micro_f1"] > 0.4


def test_lambda_is_chosen_on_validation(small):
    run = train(small.cohort, method="expred", rationales=small.causes, mark_weight=(0, 5), epochs=4, audit=False)
    assert load_model(run / "model").method.mark_weight == 5


def test_expred_without_marks_says_what_it_needs(small):
    with pytest.raises(InputError, match="--rationales"):
        train(small.cohort, method="expred")


def test_causal_takes_a_list_of_codes_for_everyone(small, write, caplog):
    run = train(small.cohort, rationales=write("H35.36 Z96.1 Q99.9", "codes.txt"), audit=False)
    marked = small.cohort.filter(pl.col("code").is_in(["H35.363", "Z96.1"])).select("patient_id", "code").unique()
    assert len(marked.join(shown(predict(small.cohort, run=run)), on=marked.columns)) > 0.8 * len(marked)
    assert "no patient's history has the marked Q99.9" in caplog.text


def test_a_pretrained_encoder_takes_codes_in_place_of_words(few_labs, tiny_encoder):
    run = train(few_labs.cohort, method="full", encoder=tiny_encoder, window=31, epochs=2, audit=False)
    predicted = predict(few_labs.cohort, run=run)
    np.testing.assert_allclose(predicted["risk"], pl.read_parquet(run / "predictions.parquet")["risk"], atol=1e-5)
    assert roc_auc_score(few_labs.patients["label"], predicted["risk"]) > 0.65


def test_the_budget_is_a_cap_and_not_a_quota(planted):
    X, y = histories(planted.cohort.filter(pl.col("patient_id") < "P002000"))
    rationales = RationaleModel(budget=2).fit(X, y).rationales(X)["rationale"]
    assert set(rationales.list.len()) == {0, 1, 2}
    assert rationales.explode().struct.field("effect").min() < 0


@pytest.mark.parametrize(("budget", "size"), [("100%", pl.col("history_codes")), (1, pl.lit(1))])
def test_a_budget_of_100_percent_is_every_code_and_of_1_is_one(small, budget, size):
    X, y = histories(small.cohort)
    predicted = RationaleModel(method="vib", budget=budget, epochs=1).fit(X, y).rationales(X)
    assert predicted.select((pl.col("rationale").list.len() == size).all()).item()


def test_compare_gives_methods_by_seeds(small):
    table = compare(small.cohort, methods=["vib", "full"], seeds=2, epochs=1)
    assert table["method"].to_list()[:3] == ["vib", "full", "regression"]
    assert table["auc_sd"][0] > 0
    assert 0 < table["agreement"][0] <= table["agreement"][1] == 1
