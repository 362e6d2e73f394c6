"""What a list of codes means."""

import pytest

from ehr_rationale import InputError
from ehr_rationale.vocab.code_lists import matching, missed_era
from ehr_rationale.vocab.terminology import Terminology
from tests.vocab.test_terminology import chain, codes, terms

LISTED = {
    "ICD10CM": "E08.9 E10.9 E11.9 E13.10 E16.2 I59 I60.0 I63.9 I69.351 I70.0 C7A.00 D50.0 J11.00 V10.0XXA",
    "ICD9CM": "250.00 250.01 250.11 389 410 410.71 414.01 415.0 992.1 E880.9 V10.3",
    "ICD9PROC": "38.93 36.15 41.01",
    "ICD10PCS": "HRZ0ZZZ E11ZZZZ",
    "ICD10GM": "I63.4",
    "HCPCS": "99213 99285 J1100 E1130",
    "NDC": "00093104801 25000000101",
    "DRG": "250 064 291",
    "SNOMED": "38341003 383410",
    "LOINC": "2160-0 21600-2 72166-2=266919005",
    "ATC": "A10BA02 C09AA05",
    "DRUG": "metformin metoprolol",
    "LAB": "HR HRV HR_MAX 50912 509",
}
CODES = codes(*[f"{system}:{code}" for system, listed in LISTED.items() for code in listed.split()])


@pytest.mark.parametrize(
    ("pattern", "meant"),
    [
        ("E11", "E11.9"),
        ("e119", "E11.9"),
        ("E11*", "E11.9"),
        ("E11.x", "E11.9"),
        ("E11.X", "E11.9"),
        ("E11%", "E11.9"),
        ("E1*.9", "E10.9 E11.9"),
        ("250", "250.00 250.01 250.11"),
        ("250.xx", "250.00 250.01 250.11"),
        ("250.x1", "250.01 250.11"),
        ("38.9", "38.93"),
        ("I63", "I63.9 I63.4"),
        ("E10-E14", "E10.9 E11.9 E13.10"),
        ("E10-14", "E10.9 E11.9 E13.10"),
        ("e10.x - e14.x", "E10.9 E11.9 E13.10"),
        ("I60\u2013I69", "I60.0 I63.9 I69.351 I63.4"),
        ("C00-D49", "C7A.00"),
        ("410-414", "410 410.71 414.01"),
        ("410.0-410.9", "410.71"),
        ("E880-E888", "E880.9"),
        ("36.10-36.19", "36.15"),
        ("99201-99215", "99213"),
        ("ICD9CM:V10-V19", "V10.3"),
        ("icd-9:250.0", "250.00 250.01"),
        ("DRG:250", "250"),
        ("DRG:64", "064"),
        ("DRG:64-250", "250 064"),
        ("ATC:*", "A10BA02 C09AA05"),
        ("ATC:A10", "A10BA02"),
        ("A10B", "A10BA02"),
        ("0093-1048-01", "00093104801"),
        ("0093-1048", "00093104801"),
        ("383410", "383410"),
        ("SNOMED:3834", ""),
        ("http://snomed.info/sct|38341003", "38341003"),
        ("2160-0", "2160-0"),
        ("72166-2", "72166-2=266919005"),
        ("2161-8", ""),
        ("hr", "HR HR_MAX"),
        ("LAB:HR*", "HR HRV HR_MAX"),
        ("metfor", "metformin"),
        ("LAB:509", "509"),
    ],
)
def test_patterns(pattern, meant):
    assert CODES.filter(matching(CODES, [pattern]))["code"].to_list() == meant.split()


def test_a_backwards_range_is_refused():
    with pytest.raises(InputError, match="I69-I60 runs backwards"):
        matching(CODES, ["I69-I60"])


def test_a_concept_takes_its_descendants_however_far():
    mapped = terms(("ICD10CM", "K92.2", None, "OMOP", "1"), ("ICD10CM", "K92", None, "OMOP", "1"))
    cohort = codes("OMOP:1", "OMOP:40", "OMOP:41", "OMOP:400", "ICD10CM:K92.2", "ICD10CM:K92.1")
    terminology = Terminology(chain(60), mapped).pruned(cohort)
    for pattern in ("40", "OMOP:40"):
        assert cohort.filter(matching(cohort, [pattern], terminology))["code"].to_list() == ["1", "40", "K92.2"]


def test_a_list_for_one_era_shows_what_it_misses_in_the_other():
    cohort = codes("ICD9CM:428.0", "ICD9CM:401.9", "ICD10CM:I50.9", "ICD10CM:I10")
    assert missed_era(cohort, ["I50"]) == ["428.0"]
    assert missed_era(cohort, ["428"]) == ["I50.9"]
    assert missed_era(cohort, ["I50", "428"]) == missed_era(cohort.tail(2), ["I50"]) == []
