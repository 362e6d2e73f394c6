"""No confident risk from a file that is unlike training's."""

import numpy as np
import polars as pl
import pytest

from ehr_rationale import InputError, evaluate, explain, predict, worklist
from ehr_rationale.runs.run import Run
from tests.service.conftest import FORMAT_1, first, with_lab

IS_DIAGNOSIS = pl.col("code_system") == "ICD10CM"
GRAVE = {
    "unknown to the model": lambda rows: rows.with_columns(code_system=pl.lit("READ")),
    "empty history": lambda rows: rows.with_columns(pl.col("index_date").dt.offset_by("-10y")),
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
    with pytest.raises(InputError, match=f"{cause}.*--allow-unfamiliar"):
        predict(spoiled, run=model)
    assert len(predict(spoiled, run=model, allow_unfamiliar=True)) == 60
    assert cause in caplog.text


@pytest.mark.parametrize("size", [1, 5, 300])
def test_like_patients_get_no_warning(month, model, size, caplog):
    predict(first(month, size), run=model)
    assert not caplog.text


def test_a_late_feed_is_warned_of(month, model, caplog):
    predict(first(month, 100).with_columns(pl.col("index_date").dt.offset_by("90d")), run=model)
    assert "If the feed is late" in caplog.text


def test_many_unknown_codes_are_warned_of(month, model, caplog):
    is_strange = pl.col("patient_id").str.contains("[0-3]$")
    system = pl.when(is_strange).then(pl.lit("READ")).otherwise("code_system")
    predict(first(month, 100).with_columns(code_system=system), run=model)
    assert "unknown to the model" in caplog.text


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
