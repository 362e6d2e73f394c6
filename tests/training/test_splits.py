"""Test patients teach nothing, and a run remembers who they were."""

import datetime as dt

import polars as pl
import pytest

from ehr_rationale import evaluate, predict, simulate, train
from ehr_rationale.runs.run import Run

IS_TEST = pl.col("split") == "test"
QUICK = {"epochs": 1, "audit": False}


def learned(run):
    """Weights, vocabulary, calibration, profile and rivals. Only the marks of confirmation come from test patients."""
    others = ("model.json", "confirmed.json")
    files = {path.name: path.read_bytes() for path in (run / "model").iterdir() if path.name not in others}
    return files | {"card": Run.open(run).card}


def assert_learned_alike(first, second):
    first, second = learned(first), learned(second)
    assert [name for name in first | second if first[name] != second[name]] == []


def for_test_patients(cohort, **changes):
    return cohort.with_columns(**{name: pl.when(IS_TEST).then(new).otherwise(name) for name, new in changes.items()})


def test_test_patients_labels_change_nothing_that_is_learned(small, small_run):
    assert_learned_alike(train(for_test_patients(small.cohort, label=1 - pl.col("label"))), small_run)


def test_nor_do_their_follow_up_values_covariates_or_ages():
    cohort = simulate(400, events=10, signal=2, measurements=True, sites=3, time_to_event=True).cohort
    cohort = cohort.with_columns(bmi=pl.col("age") % 17 + 20)
    other = for_test_patients(
        cohort,
        event=(pl.col("event") + 1) % 3,
        followup_days=pl.col("followup_days") // 2,
        **{name: pl.col(name) + 3 for name in ("value", "bmi", "age")},
    )
    options = {"time_to_event": True, "horizon": 365, "covariates": "bmi", "site_column": "site"} | QUICK
    assert_learned_alike(train(cohort, **options), train(other, **options))


@pytest.mark.parametrize("options", [{}, {"method": "expred", "variant": "soft"}], ids=["causal", "expred-soft"])
def test_their_marks_change_no_weight_and_no_figure_but_the_agreement_with_them(small, options):
    tested = small.patients.filter(IS_TEST).select("patient_id")
    everything = small.cohort.join(tested, on="patient_id").select(small.causes.columns)
    marks = (small.causes, pl.concat([small.causes.join(tested, on="patient_id", how="anti"), everything]))
    runs = [train(small.cohort, rationales=given, **QUICK, **options) for given in marks]
    assert_learned_alike(*runs)
    first, second = (evaluate(run)["faithfulness"] for run in runs)
    assert first.pop("marks") != second.pop("marks")
    assert first == second


@pytest.mark.parametrize("options", [{"split_seed": 5}, {"split_by": "time"}, {"split_by": "clinic"}], ids=str)
def test_predict_finds_the_runs_own_test_patients(small, options):
    cohort = small.cohort.drop("split").with_columns(clinic=pl.col("age") % 5)
    run = train(cohort, **QUICK, **options)
    tested = Run.open(run).cohort.examples.filter(IS_TEST)["patient_id"]
    assert predict(cohort, run=run, split="test")["patient_id"].to_list() == tested.to_list()


@pytest.mark.parametrize("split_by", ["patient", "time"])
def test_a_patients_index_dates_stay_in_one_split(small, split_by):
    earlier = small.cohort.with_columns(pl.col("index_date") - dt.timedelta(120))
    run = train(pl.concat([small.cohort, earlier]).drop("split"), split_by=split_by, **QUICK)
    examples = Run.open(run).cohort.examples
    assert len(examples) == 480
    assert examples["split"].n_unique() == 3
    assert examples.n_unique(["patient_id", "split"]) == 240
