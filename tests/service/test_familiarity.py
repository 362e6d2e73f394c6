"""No confident risk from a file that is unlike training's."""

import polars as pl
import pytest

from ehr_rationale import InputError, evaluate, explain, predict, worklist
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


def test_many_unknown_codes_are_warned_of(month, model, caplog):
    is_strange = pl.col("patient_id").str.contains("[0-3]$")
    system = pl.when(is_strange).then(pl.lit("READ")).otherwise("code_system")
    predict(first(month, 100).with_columns(code_system=system), run=model)
    assert "unknown to the model" in caplog.text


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


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("column", "known", "unknown"), [("sex", ["F", "M"], ["U", None]), ("age", [50, 60, 70, 80, 90], [None])]
)
def test_an_unknown_sex_or_age_gives_a_risk_between_the_known(month, model, old_cohort, is_old, column, known, unknown):
    run, people = (FORMAT_1 / "run", first(old_cohort, 40)) if is_old else (model, first(month, 40))
    versions = [
        people.with_columns(pl.lit(value).alias(column), pl.col("patient_id") + f"-{number}")
        for number, value in enumerate(known + unknown)
    ]
    cohort = pl.concat(versions, how="vertical_relaxed")
    risks = predict(cohort, run=run)["risk"].to_numpy().reshape(40, -1)
    of_known, of_unknown = risks[:, : len(known)], risks[:, len(known) :]
    assert (of_unknown >= of_known.min(1, keepdims=True) - 1e-6).all()
    assert (of_unknown <= of_known.max(1, keepdims=True) + 1e-6).all()
    page = explain(versions[-1]["patient_id"][0], run=run, cohort=cohort)
    assert f"{column} is not" in page.to_html().lower()
