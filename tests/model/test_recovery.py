"""Trained on a simulated cohort, the methods find its planted causes."""

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from ehr_rationale import InputError, compare, drivers, evaluate, predict, simulate, train
from ehr_rationale.runs.models import load_model


def shown(predicted):
    return predicted.select("patient_id", "rationale").explode("rationale").unnest("rationale").drop_nulls("code")


def f1(predicted, causes):
    true = set(causes.join(predicted, on="patient_id", how="semi").select("patient_id", "code").iter_rows())
    found = set(shown(predicted).select("patient_id", "code").iter_rows())
    return 2 * len(true & found) / (len(true) + len(found))


def test_the_default_recovers_the_causes_and_matches_the_regression(planted, run, predicted):
    figures = evaluate(run)
    assert f1(predicted, planted.causes) > 0.85
    assert figures["baselines"]["regression"]["difference"] > 0
    labelled = predicted.join(planted.patients, on="patient_id")
    assert figures["auc"] == pytest.approx(roc_auc_score(labelled["label"], labelled["risk"]), abs=1e-4)
    assert figures["calibration"]["slope"] == pytest.approx(1, abs=0.2)


def test_it_holds_when_proxies_stop_following_their_causes(run):
    shifted = simulate(6000, events=40, signal=1.5, shifted=True)
    assert f1(predict(shifted.cohort, run=run), shifted.causes) > 0.85


def test_a_symptom_is_shown_when_recent_and_seldom_when_old(planted, predicted):
    carriers = planted.cohort.filter(code="H53.60", split="test").group_by("patient_id")
    carriers = carriers.agg(days=(pl.col("index_date") - pl.col("date")).min().dt.total_days())
    carriers = carriers.with_columns(
        shown=pl.col("patient_id").is_in(shown(predicted).filter(code="H53.60")["patient_id"].implode())
    )
    assert carriers.filter(pl.col("days") < 300)["shown"].mean() > 0.9
    assert carriers.filter(pl.col("days") > 600)["shown"].mean() < 0.5


def test_drivers_are_the_causes_and_name_their_proxies(planted, run):
    found = drivers(run, top=12)
    assert set(found["code"]) <= set(planted.causes["code"])
    assert "H43.813" in found.filter(code="H35.3132")["proxies"][0].struct.field("code")


def test_expred_learns_from_a_few_marked_patients(planted):
    marked = planted.patients.filter(split="train").head(400)
    marks = planted.causes.join(marked, on="patient_id", how="semi")
    run = train(planted.cohort, method="expred", rationales=marks, epochs=4, audit=False)
    assert f1(predict(planted.cohort, run=run, split="test"), planted.causes) > 0.85


@pytest.mark.parametrize("variant", ["no-task", "stage1", "soft", "human"])
def test_expred_variants_train_and_score(small, variant):
    run = train(small.cohort, method="expred", rationales=small.causes, variant=variant, epochs=4, audit=False)
    assert evaluate(run)["faithfulness"]["marks"]["micro_f1"] > 0.5


def test_lambda_is_chosen_on_validation(small):
    run = train(small.cohort, method="expred", rationales=small.causes, mark_weight=(0, 5), epochs=4, audit=False)
    assert load_model(run / "model").method.mark_weight == 5


def test_marks_of_test_patients_are_not_learned_from(small):
    tested = small.patients.filter(split="test").select("patient_id")
    wrong = small.cohort.join(tested, on="patient_id").select(small.causes.columns)
    marks = (small.causes, pl.concat([small.causes.join(tested, on="patient_id", how="anti"), wrong]))
    runs = [train(small.cohort, method="expred", rationales=given, epochs=1, audit=False) for given in marks]
    assert len({(run / "model/weights.safetensors").read_bytes() for run in runs}) == 1


def test_causal_takes_a_list_of_codes_for_everyone(small, write, caplog):
    run = train(small.cohort, rationales=write("H35.36 Z96.1 Q99.9", "codes.txt"), audit=False)
    assert shown(predict(small.cohort, run=run))["code"].is_in(["H35.363", "Z96.1"]).mean() > 0.8
    assert "no patient's history has the marked Q99.9" in caplog.text


def test_a_marked_code_that_is_not_in_the_history_is_reported(small, write, caplog):
    train(small.cohort, rationales=write("patient_id,code P000001,Q99.9"), epochs=1, audit=False)
    assert "row 2: Q99.9 for P000001" in caplog.text


def test_expred_without_marks_says_what_it_needs(small):
    with pytest.raises(InputError, match="--rationales"):
        train(small.cohort, method="expred")


def test_prevalence_corrects_a_case_control_sample(planted):
    cohort = planted.cohort.filter(pl.col("patient_id") < "P002000")
    run = train(cohort, prevalence="2%", epochs=1, audit=False)
    assert evaluate(run)["calibration"]["mean_risk"] == pytest.approx(0.02, abs=0.007)


def test_a_pretrained_encoder_takes_codes_in_place_of_words(small, tiny_encoder):
    run = train(small.cohort, encoder=tiny_encoder, window=31, epochs=2, audit=False)
    assert predict(small.cohort, run=run)["risk"].n_unique() > 10


def test_compare_gives_methods_by_seeds(small):
    table = compare(small.cohort, methods=["causal", "full"], seeds=2, epochs=1)
    assert table["method"].to_list() == ["causal", "full", "regression"]
    assert table["auc_sd"][0] > 0
    assert 0 < table["agreement"][0] <= table["agreement"][1] == 1
