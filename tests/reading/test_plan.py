"""Roles come from names and values together, and nothing is passed over in silence."""

import datetime as dt
import json
import zipfile

import polars as pl
import pytest

from ehr_rationale import InputError, plan, prepare

STUDY = {"outcome": "I50", "index_date": "2021-01-01", "horizon": 180, "data_end": "2022-01-01"}
CLAIMS = "patient_id,date,code a,2020-03-14,I10 a,2021-02-14,I509 b,2020-03-15,I10"


def codes(found):
    return sorted(found.cohort["code"].drop_nulls())


def labels(found):
    return dict(found.cohort.select("patient_id", "label").rows())


def test_a_clean_file_gets_no_lecture(write, caplog):
    rows = "a,2020-01-14,I10,,,1,71,F a,2020-01-15,Creatinine,1.2,mg/dL,1,71,F"
    prepare(write(f"patient_id,date,code,value,unit,label,age,sex {rows}"))
    assert not caplog.records


@pytest.mark.parametrize(
    "names", ["primary_dx,dx2,ecode1", "PrincipalDiagnosis,OtherDiagnosis1,ExternalCause", "PDX,DIAG_02,I10_ECAUSE1"]
)
def test_principal_and_external_cause_diagnoses_are_read(write, names):
    found = prepare(write(f"patid,{names} a,S72001A,I10,W19XXXA")).cohort
    assert found.select("code", pl.col("position") == 1).rows() == [
        ("I10", False),
        ("S72.001A", True),
        ("W19.XXXA", False),
    ]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("patient_id,diagnosis,icd_code a,Y,I252 b,N,E119", [("ICD10CM", "I25.2"), ("ICD10CM", "E11.9")]),
        ("patient_id,code,code_type a,I509,1 b,I10,2", [("ICD10CM", "I50.9"), ("ICD10CM", "I10")]),
        ("patient_id,terminology,code a,CVX,140", [("CVX", "140")]),
        ("patient_id,codeset,code a,ICPC,K86", [("ICPC", "K86")]),
        ("patient_id,paid,code a,0.00,4019", [("ICD9CM", "401.9")]),
        ("patient_id,age,code a,65-74,I10", [("ICD10CM", "I10")]),
        (
            "patient_id,px a,5880005 a,73761001 a,430193006",
            [("PROCEDURE", c) for c in ("430193006", "5880005", "73761001")],
        ),
    ],
)
def test_values_can_contradict_a_name(write, text, read):
    assert prepare(write(text)).cohort.select("code_system", "code").rows() == read


@pytest.mark.parametrize("last_day", ["discharge_date", "thru_date"])
def test_a_claim_without_a_last_day_keeps_its_other_date(write, last_day):
    found = prepare(write(f"patient_id,{last_day},from_date,dx1 a,2020-01-14,2020-01-10,I10 b,,2020-02-10,E119"))
    assert found.cohort["date"].to_list() == [dt.date(2020, 1, 14), dt.date(2020, 2, 10)]


@pytest.mark.parametrize(
    ("column", "cells", "advice"),
    [
        ("reason", ("R079", "R05"), "--code-columns"),
        ("paid", ("2020-04-01", "2020-04-02"), "--date-column"),
        ("src", ("CVX", "LOCAL"), "--system-column 'src'"),
        ("member_id", ("M1", "M2"), "--id-column"),
    ],
)
def test_an_unused_column_is_named_with_its_option(write, caplog, column, cells, advice):
    prepare(write(f"patient_id,date,code,{column} a,2020-03-14,I10,{cells[0]} a,2020-03-15,E119,{cells[1]}"))
    assert f"'{column}'" in caplog.text
    assert advice in caplog.text


@pytest.mark.parametrize(
    ("column", "early", "late"),
    [
        ("ONSET", "2020-01-14", "2022-01-14"),
        ("recorded_on", "14/01/2020", "14/01/2022"),
        ("ts", "1579000000", "1642118400"),
        ("ym", "202001", "202201"),
        ("days_from_index", "-30", "45"),
    ],
)
def test_an_unread_time_that_could_let_the_future_in_is_refused(write, column, early, late):
    path = write(f"patient_id,{column},code a,{early},I10 a,{late},E119")
    with pytest.raises(InputError, match=f"--date-column '{column}'"):
        prepare(path, index_date="2021-01-01")
    assert codes(prepare(path, index_date="2021-01-01", date_column="none")) == ["E11.9", "I10"]


def test_unread_codes_that_could_change_a_label_are_refused_however_late_they_start(write):
    path = write("patient_id,date,dx1,rfv" + " a,2020-03-14,I10," * 3000 + " a,2021-02-14,I10,I509")
    with pytest.raises(InputError, match="codes in 'rfv'"):
        prepare(path, **STUDY)
    assert labels(prepare(path, code_columns="dx1,rfv", **STUDY)) == {"a": 1}


@pytest.mark.parametrize("other", ["MRN_HASH", "eid", "person", "client"])
def test_a_row_number_is_not_taken_for_the_patient(write, other):
    path = write(f"id,{other},date,code 1,ab12,2020-01-01,I10 2,ab12,2020-01-02,E119")
    with pytest.raises(InputError, match=f"--id-column '{other}'"):
        prepare(path)


@pytest.mark.parametrize("names", ["enrollment_start_date,enrollment_end_date", "ELIGEFF,ELIGEND", "DTSTART,DTEND"])
def test_enrolment_in_the_folder_is_applied(write, names):
    write(f"patient_id,{names} a,2019-01-01,2022-01-01 b,2019-01-01,2021-02-01", "in/members.csv")
    assert labels(prepare(write(CLAIMS, "in/claims.csv").parent, **STUDY)) == {"a": 1, "b": None}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("members.csv", "patient_id,von,bis a,2019-01-01,2022-01-01", "--column start=von --column end=bis"),
        ("member_months.csv", "patient_id,month,enrolled a,202012,N", "seems to be enrolment"),
        ("people.csv", "patient_id,sex,expired_on b,F,2020-05-05", "--column death=expired_on"),
        ("more.bak", CLAIMS, "more.bak cannot be read by its ending"),
    ],
)
def test_an_unread_file_that_could_change_a_label_is_refused(write, name, text, message):
    write(text, f"in/{name}")
    with pytest.raises(InputError, match=message):
        prepare(write(CLAIMS, "in/claims.csv").parent, **STUDY)


def test_other_unread_files_are_named(write, caplog):
    write("npi,specialty 1234567890,GP", "in/providers.csv")
    write(CLAIMS, "in/claims.csv.bak")
    write("x", "in/more.rds")
    prepare(write(CLAIMS, "in/claims.csv").parent)
    assert "providers.csv was not read" in caplog.text
    assert "more.rds was not read" in caplog.text
    write(CLAIMS, "in/claims.2021")
    with pytest.raises(InputError, match=r"claims\.2021 cannot be read by its ending, and could change risks"):
        prepare("in")


def test_a_file_without_any_code_is_reported(write, caplog):
    prepare(write("patient_id,code a, b,"))
    assert "no code in any row" in caplog.text


def test_a_plan_is_printed_edited_and_passed_back(write, ehr_rat, tmp_path):
    path = write("patient_id,seen,code,gndr a,2020-01-14,I10,F a,2022-01-14,E119,F")
    assert "To settle" in ehr_rat("plan --cohort claims.csv --out plan.json").output
    edited = json.loads((tmp_path / "plan.json").read_text())
    edited["tables"][0]["roles"] |= {"date": "seen", "sex": "gndr"}
    (tmp_path / "plan.json").write_text(json.dumps(edited))
    found = prepare(path, plan="plan.json", index_date="2021-01-01").cohort
    assert found.select("code", "sex").rows() == [("I10", "female")]


def test_any_role_can_be_mapped_in_one_table(write):
    files = [write("who,code a,I10", "one.csv"), write("whom,who,code b,x,E119", "two.csv")]
    mapped = ["one.csv:patient_id=who", "two.csv:patient_id=whom"]
    assert [entry["roles"] for entry in plan(files, column=mapped)["tables"]] == [
        {"patient_id": "who"},
        {"patient_id": "whom"},
    ]


def test_a_hive_folder_gives_its_keys_and_may_have_empty_parts(write, tmp_path):
    (tmp_path / "t").mkdir()
    write(CLAIMS, "t/index_date=2021-01-01/part-00000.csv")
    write("patient_id,date,code", "t/index_date=2021-01-01/part-00001.csv")
    (tmp_path / "t/_SUCCESS").touch()
    assert codes(prepare("t")) == ["I10", "I10"]


def test_a_zip_is_read_as_a_folder(write):
    with zipfile.ZipFile("extract.zip", "w") as archive:
        archive.write(write(CLAIMS), "extract/claims.csv")
        archive.writestr("extract/people.csv", "patient_id,sex\na,F\nb,M\n")
        archive.writestr("__MACOSX/extract/._claims.csv", "\0")
    assert prepare("extract.zip").cohort["sex"].to_list() == ["female", "female", "male"]


@pytest.mark.parametrize("out", ["cohort.parquet", "cohort.csv.gz"])
def test_prepare_does_not_read_what_it_wrote(write, ehr_rat, out):
    write(CLAIMS, "in/claims.csv")
    ehr_rat(f"prepare --cohort in/claims.csv --out in/{out}")
    write("patient_id,date,code c,2020-03-14,J45", "in/claims.csv")
    assert codes(prepare("in")) == ["J45"]
    assert "J45" not in codes(prepare(f"in/{out}"))


@pytest.fixture
def vendor(write):
    write("MBR_ID,FILL_DT,NDC_CD a,2020-05-15,00378180001", "in/rx.csv")
    write("MBR_ID,MBR_DOB,GNDR_CD a,1950-01-20,F b,1950-01-20,M", "in/members.csv")
    write("MBR_ID,ELIG_EFF_DT,ELIG_TERM_DT a,20190101,20220101 b,20190101,20220101", "in/elig.csv")
    write("CLM_NBR,MBR_ID,SVC_DT,DIAG_CD_1,DIAG_CD_2 C153,a,2021-02-14,I509,I10", "in/med1.csv")
    write("CLM_NBR,MBR_ID,SVC_DT,DIAG_CD_1,DIAG_CD_2 C154,b,2020-02-14,J45,E119", "in/med2.csv")


def test_a_vendors_folder_is_read_and_described_truly(vendor, ehr_rat, caplog):
    found = prepare("in", **STUDY)
    assert labels(found) == {"a": 1, "b": 0}
    assert "00378180001" in codes(found)
    assert "--column sex=GNDR_CD" in caplog.text
    assert "elig.csv: register and enrolment" in ehr_rat("plan --cohort in").output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"code_columns": "DIAG_CD_1,DIAG_CD2"}, "med1.csv has no 'DIAG_CD2'.*nearest is 'DIAG_CD_2'"),
        ({"column": "sex=gndr"}, "members.csv has no 'gndr'.*nearest is 'GNDR_CD'"),
        ({"column": "people.csv:sex=GNDR_CD"}, "people.csv, which is not among"),
    ],
)
def test_a_mistyped_column_is_sought_in_the_likeliest_file(vendor, options, message):
    with pytest.raises(InputError, match=message):
        prepare("in", **options)


def test_a_plan_follows_like_files_that_have_moved(vendor, tmp_path, caplog):
    edited = plan("in")
    next(entry for entry in edited["tables"] if entry["file"].endswith("med2.csv"))["codes"][1]["kind"] = "drug"
    (tmp_path / "in").rename("moved")
    assert prepare("moved", plan=edited).cohort.filter(patient_id="b")["code_system"].n_unique() == 2
    assert "not among the files" not in caplog.text
