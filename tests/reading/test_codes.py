"""One spelling for each code, in the right system."""

import polars as pl
import pytest

from ehr_rationale import InputError, prepare
from ehr_rationale.facts.vocabulary import ANY_CODE, Hierarchy, Vocabulary
from ehr_rationale.vocab.terminology import Terminology
from ehr_rationale.vocab.titles import describe


def codes_in(path, **options):
    return prepare(path, **options).cohort.select("code_system", "code").unique(maintain_order=True).rows()


def test_spellings_of_one_code(write):
    assert codes_in(write("patient_id,code\na,E11.9\nb,E119\nc,e119 \n")) == [("ICD10CM", "E11.9")]


def test_the_date_decides_when_nothing_else_does(write):
    found = codes_in(write("patient_id,code,date a,E8342,2014-03-01 a,E8342,2019-03-01"))
    assert found == [("ICD9CM", "E834.2"), ("ICD10CM", "E83.42")]
    assert "fall" in describe(*found[0]).lower()
    assert describe(*found[1]) == "Hypomagnesemia"


def test_a_version_column_or_option_beats_the_date(write):
    assert codes_in(write("patient_id,code,date,icd_version a,E8342,2019-03-01,9")) == [("ICD9CM", "E834.2")]
    assert codes_in(write("patient_id,code,date a,E8342,2014-03-01"), code_system="icd-10") == [("ICD10CM", "E83.42")]


def test_undated_codes_follow_the_rest_of_the_file(write):
    found = codes_in(write("patient_id,dx01,dx02,dx03 a,486-,V270-,V667- b,4019-,V854-,"))
    assert found == [("ICD9CM", code) for code in ("486", "V27.0", "V66.7", "401.9", "V85.4")]


def test_a_code_that_nothing_places_is_asked_about(write):
    with pytest.raises(InputError, match=r"E8342.*--code-system"):
        prepare(write("patient_id,code a,E8342"))


def test_procedure_columns_are_not_read_as_diagnoses(write):
    found = codes_in(write("patient_id,dx1,proc1,proc2 a,J1100,J1100,G0439"))
    assert sorted(found) == [("HCPCS", "G0439"), ("HCPCS", "J1100"), ("ICD10CM", "J11.00")]


def test_other_systems_are_carried_through(write):
    assert codes_in(write("patient_id,code,code_system a,A10ba02,atc")) == [("ATC", "A10ba02")]


def test_codes_stored_as_numbers_are_refused():
    with pytest.raises(InputError, match="stores codes as numbers"):
        prepare(pl.DataFrame({"patient_id": ["a"], "code": [4111]}))


def test_lost_zeros_are_counted(write, caplog):
    prepare(write("patient_id,code a,4019 a,25000 a,845 a,7054 b,7054 b,4149"), code_system="ICD9CM")
    assert "would be with a leading zero" in caplog.text


def test_several_codes_in_a_cell_are_each_read(write):
    assert codes_in(write('patient_id,code a,"I10;E11.9"')) == [("ICD10CM", "E11.9"), ("ICD10CM", "I10")]


def test_an_unknown_code_takes_its_ancestors_title_and_says_so():
    assert describe("ICD10CM", "E11.98").endswith("(title of E11.9)")


def test_an_unseen_code_takes_its_nearest_known_ancestors_token():
    terminology = Terminology()
    known = pl.DataFrame({"code_system": "ICD10CM", "code": ["H35", "H35.31"], "unit": ""})
    asked = pl.DataFrame({"code_system": "ICD10CM", "code": ["H35.31", "H35.3132", "H35.0", "I10"], "unit": ""})
    found = Vocabulary.of(known, terminology).look_up(asked, Hierarchy(terminology, shares_eras=True))
    category, child = ANY_CODE + 1, ANY_CODE + 2
    assert found.select("token", "unseen").rows() == [(child, False), (child, True), (category, True), (ANY_CODE, True)]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("patient_id,snomedct_code a,38341003", ("SNOMED", "38341003")),
        ("patient_id,rxcui a,860975", ("RXNORM", "860975")),
        ("patient_id,concept_cd a,ICD9CM:V10.3", ("ICD9CM", "V10.3")),
        ("patient_id,code a,LOINC|4548-4", ("LOINC", "4548-4")),
        ("patient_id,date,dx,Dx_Codetype a,2020-01-14,V103,09", ("ICD9CM", "V10.3")),
        ("patient_id,date,dx1,dx1_type a,2020-01-14,V103,9", ("ICD9CM", "V10.3")),
        ("patient_id,date,diagnosis_code,diagnosis_code_format a,2020-01-14,V103,ICD9CM", ("ICD9CM", "V10.3")),
    ],
)
def test_a_stated_system_beats_a_guess(write, text, read):
    assert prepare(write(text)).cohort.select("code_system", "code").rows() == [read]


def test_the_other_edition_in_a_cell_counts_for_lists(write):
    path = write('patient_id,code\na,"428.0, I50.9"\na,I10\n')
    assert prepare(path, code_system="ICD10CM").cohort["code"].to_list() == ["I10", "I50.9"]
    assert prepare(path, code_system="ICD10CM", exclude_codes="428").cohort["code"].to_list() == ["I10"]


def test_codes_that_a_spreadsheet_rounded_are_refused(write):
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        prepare(write("patient_id,ndc a,5.12346E+10"))


def test_codes_that_plainly_lost_their_zeros_are_refused(write):
    path = write("patient_id,code a,4019 a,4280 a,25000 a,5849 a,2724 a,42731 a,7032 a,4119 a,3843")
    with pytest.raises(InputError, match="leading zero"):
        prepare(path)
    assert len(prepare(path, code_system="ICD9CM").cohort) == 9
