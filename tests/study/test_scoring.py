"""New patients, read under a model's own study."""

from types import SimpleNamespace

import polars as pl
import pytest

from ehr_rationale import InputError, simulate
from ehr_rationale.api.inputs import Claims
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.settings import resolve
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.splits import with_validation
from tests.study.test_rules import table

ANY_CODES = SimpleNamespace(icd_system=None, check=lambda *_, **__: None)
STUDY = {"outcome": "I50", "horizon": 365, "lookback": 365, "include": "E11", "exclude": "N18", "min_age": 65}
PEOPLE = "patient_id,age,death_date fit,70, ill,70, young,64, kidney,70, well,70, dead,70,2020-12-31 gone,70,"


@pytest.fixture(autouse=True)
def without_a_model(monkeypatch):
    monkeypatch.setattr("ehr_rationale.api.inputs.check_familiar", lambda cohort, *_: cohort)


def scored(claims, trained, options=None, **keywords):
    return claims.read_for(resolve(trained), ANY_CODES, options or {}, Scratch(), **keywords).examples


@pytest.fixture(scope="module")
def today():
    people = table(PEOPLE)
    diabetes = " ".join(f"{who},2020-06-01,E11.9" for who in people["patient_id"] if who != "well")
    claims = table(f"patient_id,date,code {diabetes} ill,2015-01-01,I50.9 kidney,2020-12-31,N18.4 fit,2021-01-01,I50.9")
    end = pl.when(patient_id="gone").then(pl.lit("2020-12-30")).otherwise(pl.lit("2020-12-31"))
    return Claims(claims, people, people.select("patient_id", start_date=pl.lit("2015-01-01"), end_date=end))


def test_outsiders_are_marked_and_the_dead_and_unenrolled_dropped(today):
    examples = scored(today, STUDY, {"index_date": "2021-01-01"})
    assert dict(examples.select("patient_id", "outside_study").rows()) == {
        "fit": None,
        "ill": "had the outcome already",
        "young": "younger than 65",
        "kidney": "excluded: has N18",
        "well": "not included: no E11",
    }


def test_a_rule_that_new_files_cannot_answer_only_warns(today, caplog):
    study = {"include": "@stay", "definitions": {"stay": {"setting": "inpatient"}}}
    assert scored(today, study, {"index_date": "2021-01-01"})["outside_study"].is_null().all()
    assert "needs a setting column" in caplog.text


def test_an_earlier_admission_puts_nobody_outside_a_readmission_study(today):
    study = {"outcome": "*", "index_codes": "*", "index_every": True, "horizon": 30}
    assert scored(today, study, {"index_date": "2021-01-01"})["outside_study"].is_null().all()


@pytest.fixture(scope="module")
def cohort():
    return simulate(120, events=10).cohort.with_columns(clinic=pl.col("patient_id").str.tail(1))


def run_on(cohort, options):
    examples = with_validation(Claims(cohort).read(resolve(options), Flow()).examples, options.get("split_seed", 0))
    return SimpleNamespace(is_whole=True, profile=None, cohort=SimpleNamespace(examples=examples))


@pytest.mark.parametrize("options", [{"split_seed": 5}, {"split_by": "time"}, {"split_by": "clinic", "split_seed": 2}])
def test_a_split_is_the_runs_own_on_any_part_of_its_file(cohort, options):
    run, part = run_on(cohort.drop("split"), options), cohort.drop("split").filter(pl.col("age") > 70)
    found = scored(Claims(part), options, split="test", run=run)
    assert found["patient_id"].equals(run.cohort.examples.filter(pl.col("age") > 70, split="test")["patient_id"])


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_validation_set_that_training_set_aside_is_found_again(cohort, is_whole):
    two_way, options = cohort.with_columns(pl.col("split").replace("val", "train")), {"split_seed": 3}
    run = run_on(two_way, options)
    found = scored(Claims(two_way), options, split="val", run=run if is_whole else None)
    assert found["patient_id"].equals(run.cohort.examples.filter(split="val")["patient_id"])


def test_a_model_alone_cannot_repeat_a_split_by_time(cohort):
    with pytest.raises(InputError, match="whole run"):
        scored(Claims(cohort), {"split_by": "time"}, split="test")


@pytest.mark.parametrize("option", [{"budget": 3}, {"split_seed": 9}, {"min_age": 70}, {"data_end": "2024-01-01"}])
def test_an_option_that_cannot_take_effect_is_named(cohort, option, caplog):
    scored(Claims(cohort), {}, option)
    assert f"{next(iter(option))} does not apply" in caplog.text.replace("-", "_")


def test_the_config_of_training_serves_again_in_silence(cohort, tmp_path, caplog):
    config = tmp_path / "study.toml"
    config.write_text("budget = 3\nlookback = 400\nsplit_seed = 4\n")
    scored(Claims(cohort), {"budget": 3, "lookback": 400, "split_seed": 4}, {"config": config})
    assert not caplog.text
    with pytest.raises(InputError, match="model's own"):
        scored(Claims(cohort), {"lookback": 30}, {"config": config})
