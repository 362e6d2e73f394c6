"""An option given for scoring takes effect, or is named in a warning."""

import polars as pl
import pytest

from ehr_rationale import InputError, explain, monitor, predict, train, worklist
from ehr_rationale.settings import resolve
from ehr_rationale.tokens.ranking import allowance
from tests.service.conftest import FORMAT_1, first

RUN = FORMAT_1 / "run"


@pytest.fixture(scope="module")
def few():
    return first(pl.read_parquet(FORMAT_1 / "cohort.parquet"), 5)


def test_the_test_split_is_the_runs_own(small):
    cohort = small.cohort.drop("split")
    run = train(cohort, split_seed=5, epochs=1, audit=False)
    tested = pl.read_parquet(run / "cohort/examples.parquet").filter(split="test")["patient_id"]
    for folder in (run, run / "model"):
        assert predict(cohort, run=folder, split="test")["patient_id"].equals(tested)


@pytest.mark.parametrize(("budget", "allowed"), [("100%", 400), ("50%", 200), ("1", 1)])
def test_a_budget_of_100_percent_is_everything(budget, allowed):
    lengths = pl.Series([400]).to_numpy()
    assert min(allowance(resolve({"budget": budget}).training.budget, lengths)[0], 400) == allowed


@pytest.mark.parametrize("verb", [predict, worklist, monitor])
@pytest.mark.parametrize("option", [{"budget": 3}, {"horizon": 30}, {"groups": "sex"}])
def test_a_setting_that_belongs_to_training_is_named(few, verb, option, caplog):
    verb(cohort=few, run=RUN, **option)
    assert f"{next(iter(option))} does not apply" in caplog.text


@pytest.mark.parametrize("verb", [worklist, lambda **given: explain("P000003", **given)])
@pytest.mark.parametrize("option", [{"enrolment": "spans.csv"}, {"encoding": "cp1252"}, {"allow_unfamiliar": True}])
def test_an_option_for_new_files_is_named_where_there_are_none(verb, option, caplog):
    verb(run=RUN, **option)
    assert f"{next(iter(option))} does not apply" in caplog.text


def test_a_worklists_index_date_needs_a_cohort(ehr_rat):
    assert "index_date does not apply" in ehr_rat(f"worklist --run {RUN} --index-date 2024-01-01").stderr


def test_a_misspelled_option_is_refused(few):
    with pytest.raises(InputError, match="index_date"):
        predict(few, run=RUN, indexdate="2024-01-01")
