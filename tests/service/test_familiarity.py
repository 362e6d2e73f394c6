"""No confident risk from a file that is unlike training's."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from ehr_rationale import InputError, evaluate, explain, predict, worklist
from ehr_rationale.api.inputs import Claims
from ehr_rationale.api.predicting import read_to_score
from ehr_rationale.monitoring.familiarity import doubts
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.runs.run import Run
from tests.service.conftest import FORMAT_1, first, with_lab

IS_DIAGNOSIS = pl.col("code_system") == "ICD10CM"
CODE, DAYS = pl.col("code"), (pl.col("index_date") - pl.col("date")).dt.total_days()
GRAVE = {
    "unknown to the model": lambda rows: rows.with_columns(code_system=pl.lit("READ")),
    "empty history": lambda rows: rows.with_columns(pl.col("index_date").dt.offset_by("-10y")),
    "feed is not late": lambda rows: rows.with_columns(pl.col("index_date").dt.offset_by("10y")),
    "goes as far back": lambda rows: rows.filter(DAYS <= 365),
    "Nobody has diagnoses in the": lambda rows: rows.filter(~IS_DIAGNOSIS | (DAYS > 400)),
    "cut short": lambda rows: rows.with_columns(code=pl.when(IS_DIAGNOSIS).then(CODE.str.head(3)).otherwise(CODE)),
    "Nobody has hba1c": lambda rows: rows.filter(CODE != "hba1c"),
    "reads measurements": lambda rows: rows.filter(IS_DIAGNOSIS),
    "reads values": lambda rows: rows.drop("value"),
    "learned it in %": lambda rows: with_lab(rows, "hba1c", unit=pl.lit("mmol/mol")),
    "Check its unit": lambda rows: with_lab(rows, "creatinine", value=pl.col("value") * 88.4),
}


@pytest.fixture(scope="module")
def old_cohort():
    return pl.read_parquet(FORMAT_1 / "cohort.parquet").filter(split="test")


@pytest.mark.parametrize("cause", GRAVE)
def test_a_misread_is_refused_and_the_override_still_warns(month, model, cause, caplog):
    spoiled = GRAVE[cause](first(month, 60))
    with pytest.raises(InputError, match=f"(?i){cause}.*--allow-unfamiliar"):
        predict(spoiled, run=model)
    assert len(predict(spoiled, run=model, allow_unfamiliar=True)) == spoiled["patient_id"].n_unique()
    assert cause.lower() in caplog.text.lower()


def test_fifty_like_months_raise_no_alarm(month, model, scored):
    run = Run.open(model)
    whole = Tally.of(read_to_score(run, Claims(month), {}, Scratch()), run.tokenizer)
    assert not scored["outside_study"].count()
    for seed, size in enumerate([30] * 40 + [300] * 10):
        is_in = pl.col("example").is_in(whole.people["example"].sample(size, seed=seed).implode())
        assert not doubts(
            replace(whole, cohort=whole.cohort.where(is_in), facts=whole.facts.filter(is_in)), run.profile
        )


HARMLESS = {
    "one patient": lambda rows: first(rows, 1),
    "a day late": lambda rows: rows.filter(DAYS > 1),
    "a month short": lambda rows: rows.filter(DAYS < 1065),
    "a further feed": lambda rows: pl.concat([rows, rows.with_columns(code_system=pl.lit("READ"))]),
    "one sex": lambda rows: rows.filter(sex=rows["sex"][0]),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_difference_that_leaves_the_risks_alone_is_scored_without_a_word(month, model, scored, change, caplog):
    found = predict(HARMLESS[change](month), run=model).join(scored, on="patient_id")
    assert (found["risk"] - found["risk_right"]).abs().mean() < 0.01
    assert not caplog.text


@pytest.mark.parametrize("highest", [True, False])
def test_a_sicker_or_healthier_population_is_no_fault(month, model, scored, highest):
    chosen = scored.sort("risk", descending=highest).head(100).select("patient_id")
    assert len(predict(month.join(chosen, on="patient_id"), run=model)) == 100


def test_the_share_of_risks_that_a_refusal_states_is_the_true_one(month, model, scored):
    short = month.filter(DAYS <= 365)
    with pytest.raises(InputError) as refusal:
        predict(short, run=model)
    both = predict(short, run=model, allow_unfamiliar=True).join(scored, on="patient_id")
    tolerance = (0.2 * both["risk_right"].clip(scored["risk"].mean())).clip(upper_bound=0.1)
    stated = int(re.search(r"about (\d+)%", str(refusal.value))[1]) / 100
    assert stated == pytest.approx(((both["risk"] - both["risk_right"]).abs() > tolerance).mean(), abs=0.1)


def test_an_age_that_training_lacked_is_outside_the_study(month, model):
    patient = first(month, 1)
    people = pl.concat(patient.with_columns(patient_id=pl.lit(f"P{age:03.0f}"), age=age) for age in (5.0, 70.0, 125.0))
    young, usual, old = predict(people, run=model)["outside_study"]
    assert (young.split()[0], usual, old.split()[0]) == ("younger", None, "older")
    assert worklist(model, cohort=people)["patient_id"].to_list() == ["P070"]


def test_a_cohort_cut_to_its_rationales_is_scored_with_all_codes(month, model, scored, caplog):
    shown = scored.select("patient_id", pl.col("rationale").list.eval(pl.element().struct["code"]).alias("code"))
    cut = month.join(shown.explode("code"), on=["patient_id", "code"], how="semi")
    assert len(predict(cut, run=model, all_codes=True)) == cut["patient_id"].n_unique()
    assert "Check" not in caplog.text


def test_a_shift_short_of_the_far_tail_is_caught(month, model):
    high = month.filter(code="creatinine")["value"].quantile(0.94)
    with pytest.raises(InputError, match="Check its unit"):
        predict(with_lab(first(month, 300), "creatinine", value=pl.lit(high)), run=model)


def test_one_patients_value_on_another_scale_is_warned_of(month, model, caplog):
    patient = month.filter(code="creatinine")["patient_id"][0]
    predict(with_lab(month.filter(patient_id=patient), "creatinine", value=pl.col("value") * 88.4), run=model)
    assert "Check its unit" in caplog.text


@pytest.mark.parametrize("run", ["run", "run/model"])
def test_a_format_1_model_refuses_even_one_patient_of_the_other_icd_edition(old_cohort, run):
    icd_9 = pl.Series(["038.9", "785.52", "995.92", "584.9"])
    patient = first(old_cohort, 1).head(4).with_columns(code=icd_9, code_system=pl.lit("ICD9CM"))
    with pytest.raises(InputError, match="ICD9CM"):
        predict(patient, run=FORMAT_1 / run)


@pytest.mark.parametrize("verb", [evaluate, worklist, lambda **given: explain("P000003", **given)])
def test_every_verb_that_scores_a_file_checks_it(old_cohort, verb):
    with pytest.raises(InputError, match="too unlike"):
        verb(run=FORMAT_1 / "run", cohort=GRAVE["empty history"](old_cohort))


@pytest.fixture(params=["format 1", "format 2"])
def run_and_people(request, month, model, old_cohort):
    run, cohort = (FORMAT_1 / "run", old_cohort) if request.param == "format 1" else (model, month)
    return run, first(cohort, 50)


def risks_with(run, people, column, values):
    """[values, patients]"""
    versions = [people.with_columns(pl.lit(value, people[column].dtype).alias(column)) for value in values]
    return [predict(version, run=run)["risk"].to_numpy() for version in versions]


def warnings_without(run, people, column):
    patient = first(people, 1).with_columns(pl.lit(None, people[column].dtype).alias(column))
    return " ".join(explain(patient["patient_id"][0], run=run, cohort=patient).warnings)


def test_an_unknown_sex_gives_a_risk_between_the_two(run_and_people):
    """A fact at the edge of being shown may be shown for one sex only, which can put a risk a little outside."""
    *known, unknown, blank = risks_with(*run_and_people, "sex", ["F", "M", "U", None])
    outside = np.abs(unknown - unknown.clip(np.minimum(*known), np.maximum(*known)))
    assert (outside == 0).mean() >= 0.9
    assert outside.max() < 0.02
    np.testing.assert_array_equal(unknown, blank)
    assert "Sex is unknown" in warnings_without(*run_and_people, "sex")


def test_an_unknown_age_is_scored_as_the_usual_one(run_and_people):
    usual = Run.open(run_and_people[0]).card.facts.demographics.usual_age
    assert run_and_people[1]["age"].min() < usual < run_and_people[1]["age"].max()
    np.testing.assert_array_equal(*risks_with(*run_and_people, "age", [usual, None]))
    assert "Age is unknown" in warnings_without(*run_and_people, "age")
