"""From the cells of a code column to systems and codes."""

import pytest

from ehr_rationale.reading.cells.codes import Spelling, identify_cells
from ehr_rationale.vocab.systems import is_known_system, system_name


def read(*cells, kind="diagnosis", stated=None, given=None, is_late=None):
    """Each cell's codes, as `SYSTEM:code SYSTEM:code`."""
    spellings = [Spelling(kind, cell, stated, is_late, 1) for cell in cells]
    cells = identify_cells(spellings, "claims.csv", given, None)
    return [" ".join(f"{system}:{code}" for system, code, is_alias in codes if not is_alias) for codes in cells]


@pytest.mark.parametrize(
    ("system", "spellings"),
    [
        ("ICD10CM", "icd-10-cm 10 10.0 0 ICD10 I10C http://hl7.org/fhir/sid/icd-10 urn:oid:2.16.840.1.113883.6.90"),
        ("ICD10CM", "http://hl7.org/fhir/sid/icd-10-cm|2024 https://hl7.org/fhir/sid/icd-10-cm/ ICD10_DX"),
        (
            "ICD9CM",
            "9 09 ICD-9 http://terminology.hl7.org/CodeSystem/icd9cm http://hl7.org/fhir/sid/icd-9-cm/diagnosis",
        ),
        ("ICD9PROC", "ICD9Proc icd-9-pcs http://hl7.org/fhir/sid/icd-9-cm/procedure PROCEDURE//ICD//9"),
        ("ICD10PCS", "ICD-10-PCS http://www.cms.gov/Medicare/Coding/ICD10 2.16.840.1.113883.6.4"),
        ("HCPCS", "CPT4 http://www.ama-assn.org/go/cpt https://www.cms.gov/Medicare/Coding/HCPCSReleaseCodeSets"),
        ("SNOMED", "SNOMED-CT SCT http://snomed.info/sct http://snomed.info/sct/731000124108/version/20240301"),
        ("LOINC", "loinc LN http://loinc.org"),
        ("RXNORM", "RxNorm http://www.nlm.nih.gov/research/umls/rxnorm"),
        ("CVX", "http://hl7.org/fhir/sid/cvx urn:oid:2.16.840.1.113883.12.292"),
        ("DRG", "ms-drg DRG"),
    ],
)
def test_a_system_has_one_name(system, spellings):
    assert {system_name(spelling) for spelling in spellings.split()} == {system}


def test_other_names_are_kept():
    assert [system_name(name) for name in ("primary", "ICD10GM")] == ["PRIMARY", "ICD10GM"]
    assert not is_known_system("primary")


@pytest.mark.parametrize(
    "filler", ["?", "??", "~", "*", "0", "00000", "0.0", "-1", "-9", "99999", "XXXXX", "Unknown", "(blank)"]
)
def test_a_filler_is_no_code(filler):
    assert read("4019", filler) == ["ICD9CM:401.9", ""]


def test_what_only_looks_like_a_filler_is_kept():
    assert read("9999", "4019")[0] == "ICD9CM:999.9"
    assert read("0", given="ECOG") == ["ECOG:0"]
    assert read("Na") == ["OTHER:Na"]


@pytest.mark.parametrize(
    "cell",
    ["I10;E119", "||I10 ,E119", "I10 E11.9", "I10/E11.9", "['I10', 'E11.9']", "{I10,E119,NULL}", "I10|E119|I10X|"],
)
def test_a_list_gives_each_code_once(cell):
    assert read(cell) == ["ICD10CM:I10 ICD10CM:E11.9"]


@pytest.mark.parametrize("cell", ["Diabetes, type 2", "MEASLES, RUBELLA", "Vitamin B12", "72166-2=266919005"])
def test_words_are_no_list(cell):
    assert read(cell) == [f"OTHER:{cell}"]


def test_a_diagnosis_in_both_editions_is_read_in_the_one_named():
    assert read("428.0, I50.9", "401.9", stated="icd9", given="ICD10CM") == ["ICD10CM:I50.9", "ICD9CM:401.9"]
    assert read("428.0, I50.9", stated="icd9") == ["ICD9CM:428.0"]


def test_a_code_that_contradicts_its_stated_edition_is_moved_with_a_warning(caplog):
    assert read("4019", "E119", stated="9") == ["ICD9CM:401.9", "ICD10CM:E11.9"]
    assert "other ICD edition" in caplog.text


@pytest.mark.parametrize(
    ("code", "spellings"),
    [
        ("ICD10CM:I10", ["I10X", "i10x", "I10.X", "I10XX", "I10-", "I10.", "I10 - Essential hypertension"]),
        ("ICD10CM:E11.9", ["E119X", "E11,9", "E11 9", "E11.9: Diabetes, type 2"]),
        ("ICD10CM:A17.0", ["A17.0†", "A170D", "A17.0+"]),
        ("ICD10CM:G01", ["G01*", "G01XA"]),
        ("ICD10CM:W19.XXXA", ["W19XXXA"]),
        ("ICD10CM:I84.9", ["I849", "I84.9"]),
        ("ICD9CM:486", ["486.0", "486XX", "486--"]),
        ("ICD9CM:250.00", ["250,00", "250 00", "25000"]),
        ("ICD9CM:038.9", ["38.9", "0389"]),
    ],
)
def test_one_code_in_many_spellings(code, spellings):
    assert set(read(*spellings, "N17.9", "428.1")[:-2]) == {code}


def test_codes_that_went_through_floats(caplog):
    assert read("38341003.0", "44054006.0") == ["OTHER:38341003", "OTHER:44054006"]
    assert read("140.0", "8.0", stated="CVX") == ["CVX:140", "CVX:08"]
    assert read("428.0", "250.0") == ["ICD9CM:428.0", "ICD9CM:250.0"]
    assert "once numbers" not in caplog.text
    assert read("428.0", "4019.0") == ["ICD9CM:428", "ICD9CM:401.9"]
    assert "once numbers" in caplog.text


def test_beside_dotted_codes_a_short_number_has_lost_its_zeros():
    assert read("250.01", "38", "8") == ["ICD9CM:250.01", "ICD9CM:038", "ICD9CM:008"]


def test_a_code_that_lost_its_zero_is_not_made_into_another(caplog):
    assert read("4019", "4280", "5410")[2] == "ICD9CM:541.0"
    assert "leading zero" in caplog.text


def test_ndcs_have_eleven_digits():
    spellings = ["00093104801", "00093-1048-01", "0093-1048-01", "00093-1048-1", "0093104801", "93104801", "93104801.0"]
    assert set(read(*spellings, kind="drug", stated="ndc")) == {"NDC:00093104801"}
    assert read("50090-347-00", "0", kind="drug") == ["NDC:50090034700", ""]
    assert read("5009034700", kind="drug") == ["NDC:5009034700"]


def test_each_era_votes_for_itself():
    early = [Spelling("diagnosis", text, None, False, 1) for text in ("4019", "V5861")]
    late = [Spelling("diagnosis", "I10", None, True, 500), Spelling("diagnosis", "E8342", None, True, 1)]
    systems = [codes[0][0] for codes in identify_cells(early + late, "claims.csv", None, None)]
    assert systems == ["ICD9CM", "ICD9CM", "ICD10CM", "ICD10CM"]


@pytest.mark.parametrize(
    "cells",
    [
        ["2469.", "246A.", "22K..", "9N31."],
        ["G20..", "C10F.", "H33..", "G3010"],
        ["C09AA05", "A10BA02", "N02BE01"],
        ["4019", "320128", "201826", "4329847"],
    ],
)
def test_lookalikes_among_codes_of_another_system_are_left_as_they_are(cells, caplog):
    assert read(*cells) == [f"OTHER:{cell}" for cell in cells]
    assert "--code-system" in caplog.text


def test_icd_codes_beside_names_and_hcpcs_are_still_icd():
    found = read("I10", "E119", "J2781", "99213", "99214", "99215", "HR", "Urea", "PaO2")
    assert found[:4] == ["ICD10CM:I10", "ICD10CM:E11.9", "OTHER:J2781", "OTHER:99213"]


def test_a_diagnosis_among_procedures_is_a_diagnosis():
    assert read("Z12.31", "Z1231", "G0439", kind="procedure") == ["ICD10CM:Z12.31", "ICD10CM:Z12.31", "HCPCS:G0439"]
