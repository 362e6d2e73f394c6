"""The user's own vocabulary."""

import polars as pl
import pytest

from ehr_rationale import InputError
from ehr_rationale.reading.dictionaries import read_vocabulary
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.vocab.code_lists import matching
from ehr_rationale.vocab.terminology import Terminology
from tests.vocab.test_terminology import codes


def terminology(cohort, **columns):
    table = Table("names.csv", pl.LazyFrame(columns).with_row_index(ROW))
    return Terminology(read_vocabulary(table)).pruned(cohort)


def test_parents_in_the_same_system_or_another():
    found = terminology(
        codes("NDC:00093104801"),
        code_system=["ndc", "RxNorm", "atc"],
        code=["0093-1048-01", "6809", "A10BA02"],
        description=["Metformin 500 mg", "Metformin", "Biguanide"],
        parent=["6809; ATC:A10", "A10BA02", "A10BA"],
    )
    assert found.describe("NDC", "00093104801") == "Metformin 500 mg"
    assert found.ancestors("NDC", "00093104801") == [
        ("ATC", "A10"),
        ("RXNORM", "6809"),
        ("ATC", "A10BA02"),
        ("ATC", "A10BA"),
    ]


def test_without_systems_a_row_holds_in_any():
    cohort = codes("LAB:Na", "ICD9CM:428.0")
    found = terminology(cohort, Code=["Na", "4280", None], Description=["\x1b[1mSodium\x00", "Heart\nfailure", None])
    assert [found.describe(*code) for code in cohort.rows()] == ["Sodium", "Heart failure"]


def test_claims_that_name_no_system_take_the_vocabulary_s():
    cohort = codes("OTHER:38341003", "OTHER:44054006")
    found = terminology(cohort, system=["SNOMED"], code=[38341003], name=["Hypertension"], parent=[49601007.0])
    assert found.describe("OTHER", "38341003") == "Hypertension"
    assert matching(cohort, ["SNOMED:49601007"], found).to_list() == [True, False]


def test_icd_codes_can_be_put_in_a_group_of_the_user_s():
    cohort = codes("ICD10CM:E11.9", "ICD10CM:I10")
    found = terminology(cohort, code_system=["ICD10CM"], code=["E11"], parent=["Frailty"])
    assert matching(cohort, ["frailty"], found).to_list() == [True, False]
    assert not matching(cohort, ["F", "F01-G99"], found).any()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"code": ["a"], "text": ["b"]}, "needs a column named code, with description"),
        ({"code": [None], "description": ["b"]}, "no codes"),
        ({"code_system": ["ICD9CM"], "code": [389], "description": ["Sepsis"]}, "as numbers"),
    ],
)
def test_what_is_no_vocabulary_is_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        terminology(codes("X:a"), **columns)
