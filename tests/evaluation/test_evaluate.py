import json
import shutil

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from ehr_rationale import evaluate, predict, simulate
from ehr_rationale.evaluation.performance import with_groups
from ehr_rationale.runs.run import Run

FITTED = {"regression", "rich_regression", "trees", "screen"}


@pytest.fixture(scope="module")
def figures(run):
    return evaluate(run, thresholds=[0.3])


def test_every_rival_is_a_real_contender_and_the_best_is_chosen_on_validation(figures):
    assert set(figures["baselines"]) == FITTED | {"code_count"}
    assert min(figures["baselines"][name]["auc"] for name in FITTED) > figures["auc"] - 0.03
    assert figures["best_rival"] == max(FITTED - {"screen"}, key=figures["validation_aucs"].get)
    assert f"{figures['baselines'][figures['best_rival']]['difference']:+.3f}" in figures["verdict"]


def test_rivals_on_everything_read_values_and_covariates(measured_run):
    aucs = {name: rival["auc"] for name, rival in evaluate(measured_run)["baselines"].items()}
    assert min(aucs["rich_regression"], aucs["trees"]) > aucs["regression"] + 0.05


def test_an_incumbent_that_is_better_is_said_to_win_whichever_way_it_runs(awkward, awkward_run):
    figures = evaluate(awkward_run)
    test = awkward.patients.join(awkward.cohort.filter(split="test").unique("patient_id"), on="patient_id")
    assert figures["baselines"]["incumbent"]["auc"] == pytest.approx(roc_auc_score(test["label"], -test["fitness"]))
    assert figures["verdict"].startswith("The incumbent score wins")


def test_the_rivals_travel_with_the_model(planted, run, figures):
    alone = shutil.copytree(run / "model", "model")
    there = evaluate(alone, cohort=planted.cohort.filter(split="test"))
    for name, rival in figures["baselines"].items():
        assert there["baselines"][name]["auc"] == pytest.approx(rival["auc"], abs=1e-4)
    assert there["best_rival"] == figures["best_rival"]


def test_nothing_shared_names_a_rare_code(planted, run):
    carriers = dict(planted.cohort.filter(split="train").group_by("code").agg(pl.n_unique("patient_id")).rows())
    listed = pl.read_parquet(run / "regression.parquet")["code"].drop_nulls()
    assert min(carriers[code] for code in listed if code in carriers) >= 11
    shared = b"".join(path.read_bytes() for path in (run / "model").iterdir() if path.match("[rt]*"))
    assert b"Tree=" in shared
    assert not [code for code in carriers if len(code) > 4 and code.encode() in shared]


@pytest.mark.parametrize("split", ["train", "val"])
def test_another_split_gets_its_own_figures(small, small_run, split):
    labels = small.patients.filter(split=split)["label"]
    figures = evaluate(small_run, split=split)
    assert (figures["split"], figures["examples"]) == (split, len(labels))
    risks = predict(small.cohort, run=small_run, split=split)["risk"]
    assert figures["auc"] == pytest.approx(roc_auc_score(labels, risks), abs=1e-3)
    assert "faithfulness" not in figures


def test_subgroups_add_up_and_accuracy_grows_with_size(run, figures, ehr_rat):
    assert sum(group["examples"] for group in figures["subgroups"] if group["group"] == "sex") == figures["examples"]
    sizes = figures["faithfulness"]["by_size"]
    assert sizes[0]["auc"] < sizes[-1]["auc"] == pytest.approx(figures["auc"], abs=1e-4)
    assert max(map(len, ehr_rat(f"evaluate --run {run}").stdout.splitlines())) <= 80


def test_patient_columns_named_like_ours_are_only_groups(awkward_run):
    figures, scores = evaluate(awkward_run), Run.open(awkward_run).scores().filter(split="test").collect()
    groups = {(group["group"], group["value"]) for group in figures["subgroups"]}
    assert {("risk", "high"), ("events", "few")} <= groups
    assert figures["auc"] == pytest.approx(roc_auc_score(scores["label"], scores["risk"]))
    assert figures["baselines"]["code_count"]["auc"] == pytest.approx(
        roc_auc_score(scores["label"], scores["history_codes"]), abs=0.1
    )


def test_one_persons_label_is_neither_shown_nor_left_by_subtraction(awkward_run):
    figures = evaluate(awkward_run)
    assert "only one" not in json.dumps(figures)
    tribes = [group for group in figures["subgroups"] if group["group"] == "tribe"]
    assert [group["auc"] is not None for group in tribes] == [True, True]
    assert sum(group["patients"] for group in tribes) == figures["patients"]
    assert sum(group["value"].endswith(" and others") for group in tribes) == 1


def test_a_few_people_with_many_index_dates_are_a_few_people(small, small_run):
    few = small.cohort.filter(pl.col("patient_id") < "P000008")
    later = (few.with_columns(pl.col("index_date") + pl.duration(days=day)) for day in range(12))
    figures = evaluate(small_run, cohort=pl.concat(later))
    assert (figures["patients"], figures["examples"]) == (8, 96)
    assert figures["subgroups"] == figures["rationales"]["cpns"] == []


def test_an_external_validation_says_what_shifted(run):
    other = simulate(3000, events=40, signal=1.5, case_rate=0.1, shifted=True).cohort
    shift = evaluate(run, cohort=other.filter(pl.col("code") != "Z96.1"))["shift"]
    assert shift["base_rate_here"] < 0.15 < shift["base_rate_trained"]
    assert (shift["codes"][0]["code"], shift["codes"][0]["here"]) == ("Z96.1", 0)


def test_accuracy_is_given_by_site(awkward_run, ehr_rat):
    sites = [group for group in evaluate(awkward_run, split="train")["subgroups"] if group["group"] == "site"]
    assert [(site["value"], site["auc"] > 0.6) for site in sites] == [("A", True), ("B", True), ("C", True)]
    assert "By site" in ehr_rat(f"evaluate --run {awkward_run}").stdout


def test_the_runs_own_training_examples_are_left_out_of_an_external_validation(planted, run, figures, caplog):
    there = evaluate(run, cohort=planted.cohort.drop("split"))
    assert (there["examples"], there["auc"]) == (figures["examples"], pytest.approx(figures["auc"], abs=1e-4))
    assert "used in training" in caplog.text


def test_a_sparse_age_band_joins_its_neighbour():
    ages = pl.Series([5] * 3 + [30] * 30 + [50] * 30 + [70] * 4 + [90] * 30)
    people = pl.DataFrame({"age": ages, "sex": None}).with_row_index("patient_id")
    banded, _ = with_groups(people.with_columns(label=pl.col("patient_id") % 2), [], 11)
    assert dict(banded["age"].value_counts().rows()) == {"0 to 44": 33, "45 to 64": 30, "65 and over": 34}


def test_a_training_patient_is_known_on_a_later_date_and_a_stranger_with_the_same_id_is_not(small, small_run, caplog):
    trained = small.cohort.filter(split="train").drop("split")
    evaluate(small_run, cohort=trained.with_columns(pl.col("sex").replace({"female": "male", "male": "female"})))
    assert "used in training" not in caplog.text
    evaluate(small_run, cohort=trained.with_columns(pl.col("index_date").dt.offset_by("1mo")))
    assert f"{trained['patient_id'].n_unique()} of these patients were used in training" in caplog.text


def test_dropped_shortcuts_are_listed_with_their_effect_at_each_site(sited_run, ehr_rat):
    (habit,) = [fact for fact in evaluate(sited_run)["dropped"] if fact["code"].startswith("Y93")]
    effects = {site: effect for site, effect in habit["effects"].items() if effect is not None}
    assert effects.pop("hospital 2") > 2 > 1 > max(map(abs, effects.values()))
    assert "hospital 2:" in " ".join(ehr_rat(f"drivers --run {sited_run}").stdout.split())
