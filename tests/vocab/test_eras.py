"""The two ICD eras are one history."""

import polars as pl
import pytest

from ehr_rationale.vocab.eras import clinical_groups, equivalent
from ehr_rationale.vocab.titles import clinical_group


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("401", "I10"),
        ("250", "E11"),
        ("428", "I50"),
        ("714", "M06"),
        ("486", "J18"),  # a category stays a category, though this one is billable
        ("428.0", "I50.9"),
        ("V66.7", "Z51.5"),
        ("518.81", "J96"),  # half of its mappings are J96.0 and half J96.9
        ("428.09", "I50.9"),  # no such code: by its parent
    ],
)
def test_an_earlier_diagnosis_is_read_as_a_later_one(earlier, later):
    assert equivalent("ICD9CM", earlier) == ("ICD10CM", later)


@pytest.mark.parametrize(
    "code", [("ICD10CM", "E83.42"), ("DRG", "250"), ("ICD9PROC", "38.93"), ("ICD9CM", "401-405"), ("ICD9CM", "E850.0")]
)
def test_anything_else_is_left_alone(code):
    assert equivalent(*code) == code


def test_three_character_codes_have_a_clinical_group():
    assert clinical_group("ICD9CM", "401") == clinical_group("ICD9CM", "401.9") == "CCS 98 Essential hypertension"
    assert clinical_group("ICD10CM", "I50") == clinical_group("ICD10CM", "I50.9")


def test_both_eras_share_a_group_and_one_era_keeps_its_own():
    codes = pl.DataFrame({"code_system": ["ICD9CM", "ICD10CM", "NDC"], "code": ["401", "I10", "00093104801"]})
    assert clinical_groups(codes)["group"].to_list() == ["CCSR CIR007", "CCSR CIR007", None]
    assert clinical_groups(codes.head(1)).row(0)[2:] == ("ICD9CM", "CCS 98", "Essential hypertension")


def test_a_code_is_in_ahrqs_default_group_and_not_in_its_first():
    pneumonias = {clinical_group("ICD10CM", code) for code in ("J13", "J12.1", "J15.211", "J18.9")}
    assert pneumonias == {"CCSR RSP002 Pneumonia (except that caused by tuberculosis)"}
