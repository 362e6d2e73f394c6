"""A record as tokens."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from ehr_rationale.api.inputs import Claims
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import ANY_CODE
from ehr_rationale.settings import resolve
from ehr_rationale.study.flow import Flow
from ehr_rationale.tokens import examples as names

TODAY = dt.date(2024, 1, 1)
EVENT = {"code_system": pl.String, "code": pl.String, "days": pl.Int32, "value": pl.Float64, "unit": pl.String}


def cohort_of(histories):
    rows = [(f"p{number:03}", *event) for number, events in enumerate(histories) for event in events]
    frame = pl.DataFrame(rows, schema={"patient_id": pl.String} | EVENT, orient="row")
    frame = frame.with_columns(index_date=TODAY, date=TODAY - pl.duration(days="days"), split=pl.lit("train"))
    return Claims(frame.drop("days")).read(resolve({}), Flow())


def diagnosis(code, days=10, system="ICD10CM"):
    return system, code, days, None, None


def urea(value, days=10, unit="mg/dL"):
    return "LAB", "urea", days, value, unit


@pytest.fixture(scope="module")
def tokenizer():
    histories = [[diagnosis("I10"), diagnosis("E11.9"), urea(value)] for value in range(1, 102)]
    return CodeTokenizer.fit(cohort_of([*histories, [diagnosis("B55.0")]]), resolve({}).training)


@pytest.fixture
def tokens(tokenizer):
    def of(*events):
        columns = tokenizer.examples(cohort_of([events])).columns()
        return pl.DataFrame(columns).with_columns(code=tokenizer.vocabulary.table["code"].gather(columns[names.ID]))

    return of


def test_a_code_is_one_token_with_its_timing(tokens):
    found = tokens(diagnosis("I10", 300), diagnosis("I10", 20), diagnosis("E11.9", 5))
    assert found.select("code", *names.TIMING).rows() == [("I10", 20, 280, 2), ("E11.9", 5, 0, 1)]


def test_an_unseen_code_is_read_as_its_ancestor_and_a_rare_one_has_no_token(tokens):
    assert tokens(diagnosis("E11.65"))["code"].to_list() == ["E11"]
    assert tokens(diagnosis("B55.0"))[names.ID].to_list() == [ANY_CODE]


def test_the_two_icd_eras_are_one_fact(tokens):
    found = tokens(diagnosis("401.9", 4000, "ICD9CM"), diagnosis("I10", 20))
    assert found.select("code", names.COUNT).rows() == [("I10", 2)]


def test_readings_are_normal_scores_in_time_order(tokens):
    (found,) = tokens(urea(85, days=5), urea(17, days=50), urea(51, days=20)).to_dicts()
    expected = {names.LAST: 1, names.LOWEST: -1, names.HIGHEST: 1, names.MEAN: 0, names.TREND: 2}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.05)


def test_readings_of_one_day_keep_their_order(tokens):
    assert tokens(urea(85), urea(17))[names.TREND][0] < 0 < tokens(urea(17), urea(85))[names.TREND][0]


def test_a_value_in_another_unit_is_not_read_on_this_scale(tokens):
    assert not tokens(urea(95, unit="mmol/L")).select(names.READINGS).to_numpy().any()


def test_an_absurd_reading_is_left_out_and_counted(tokens, caplog):
    assert tokens(urea(51, days=20), urea(812_345))[names.HIGHEST][0] == pytest.approx(0, abs=0.05)
    assert "far beyond any value" in caplog.text


def test_tokens_on_disk_are_those_in_memory(tokenizer, tmp_path):
    cohort = cohort_of([[diagnosis("I10"), urea(20)], [urea(70)]])
    held, mapped = tokenizer.examples(cohort), tokenizer.examples(cohort, tmp_path)
    assert mapped.store.files
    np.testing.assert_equal(mapped.columns(), held.columns())
