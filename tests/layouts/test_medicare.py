import pytest

from ehr_rationale import prepare
from tests.layouts.cohorts import by_patient, rows

CLAIM = "BENE_ID|CLM_ID|CLM_LINE_NUM|NCH_CLM_TYPE_CD|CLM_THRU_DT|CLM_PMT_AMT|PRNCPAL_DGNS_CD|ICD_DGNS_CD1|ICD_DGNS_CD2"
STUDY = {"index_date": "2020-07-01", "lookback": 120}


@pytest.fixture
def claims(write):
    stay = [f"1|7|{line}|60|18-Mar-2020|900.00|I5023|I5023|N179|14-Mar-2020|R0602|0BH17EZ" for line in (1, 2)]
    write(" ".join([f"{CLAIM}|CLM_ADMSN_DT|ADMTG_DGNS_CD|ICD_PRCDR_CD1", *stay]), "m/a.csv")
    visit = "1|8|1|40|20-Apr-2020|50.00|R079|R079||0450 1|8|2|40|20-Apr-2020|50.00|R079|R079||0300"
    write(f"{CLAIM}|REV_CNTR {visit} 1|9|1|40|21-May-2020|0.00|I10|I10||0510", "m/b.csv")
    write(f"{CLAIM}|CLM_ADMSN_DT 1|10|1|10|22-Jun-2020|0.00|Z7901|Z7901||15-Jan-2018", "m/c.csv")
    write("BENE_ID|SRVC_DT|PD_DT|PROD_SRVC_ID|CVRD_D_PLAN_PD_AMT 1|20-Apr-2020|28-Apr-2020|00093505698|7.50", "m/d.csv")


def test_claims_give_setting_position_and_a_stays_first_day(claims, caplog):
    assert rows(prepare("m"), "code", "start_date", "date", "setting", "position") == [
        ("00093505698", None, "2020-04-20", None, None),
        ("I10", None, "2020-05-21", "outpatient", 1),
        ("I50.23", "2020-03-14", "2020-03-18", "inpatient", 1),
        ("N17.9", "2020-03-14", "2020-03-18", "inpatient", 2),
        ("R07.9", None, "2020-04-20", "emergency", 1),
        ("Z79.01", None, "2020-06-22", None, 1),  # home care is no stay
    ]
    assert "Not read" not in caplog.text
    assert ("ICD10PCS", "0BH17EZ") in rows(prepare("m", procedures=True), "code_system", "code")


def test_a_claims_total_counts_once_however_many_lines_repeat_it(claims):
    used = rows(prepare("m", utilisation=True), "code", "date", "value")
    expected = {("paid", "2020-03-18", 900), ("paid", "2020-04-20", 57.5), ("inpatient", "2020-03-18", 4)}
    assert expected < set(used)
    assert [code for code, day, _ in used if day == "2020-04-20"] == ["00093505698", "R07.9", "emergency", "paid"]


def test_denied_carrier_claims_are_left_out_unless_asked_for(write, caplog):
    path = write("BENE_ID,CLM_THRU_DT,CARR_CLM_PMT_DNL_CD,ICD_DGNS_CD1 1,20180321,0,I509 1,20180322,1,I10")
    assert rows(prepare(path), "code") == [("I10",)]
    assert "denied" in caplog.text
    assert len(prepare(path, column="status=none").cohort) == 2


def test_enrolment_is_known_to_the_month(write):
    coverage = {"whole": ("3" * 12, "0" * 12), "joins": ("000033333333", "0" * 12), "part_a": ("1" * 12, "0" * 12)}
    coverage |= {"advantage": ("3" * 12, "000CCC000000"), "later_advantage": ("C" * 12, "00000000CCCC")}
    monthly = [f"{name}_{month:02}" for name in ("MDCR_ENTLMT_BUYIN_IND", "HMO_IND") for month in range(1, 13)]
    header = "BENE_ID,BENE_ENROLLMT_REF_YR,BENE_HI_CVRAGE_TOT_MONS,BENE_BIRTH_DT,AGE,BENE_RACE_CD," + ",".join(monthly)
    people = [f"{who},2020,12,19491120,71,2," + ",".join(parts + plan) for who, (parts, plan) in coverage.items()]
    write(" ".join([header, *people]), "m/summary.csv")
    write("BENE_ID,CLM_THRU_DT,ICD_DGNS_CD1 " + " ".join(f"{who},20200520,I10" for who in coverage), "m/claims.csv")
    study = prepare("m", **STUDY)
    assert by_patient(study, "age") == {"whole": 70, "later_advantage": 70}
    assert set(study.cohort["race"]) == {"Black"}


def test_a_year_with_any_month_of_advantage_or_without_part_b_is_not_enrolled(write):
    months = "BENE_HI_CVRAGE_TOT_MONS,BENE_SMI_CVRAGE_TOT_MONS,BENE_HMO_CVRAGE_TOT_MONS"
    write(f"DESYNPUF_ID,BENE_BIRTH_DT,{months} a,19400120,12,12,0 b,19400120,12,0,0 c,19400120,12,12,2", "m/2020.csv")
    write("DESYNPUF_ID,CLM_THRU_DT,ICD9_DGNS_CD_1 a,20200520,4019 b,20200520,4019 c,20200520,4019", "m/carrier.csv")
    assert by_patient(prepare("m", **STUDY), "setting") == {"a": "outpatient"}


def test_a_claims_other_files_say_whether_it_was_paid_and_an_emergency(write):
    header = "BENE_ID,CLM_ID,NCH_CLM_TYPE_CD,CLM_THRU_DT"
    visits = "1,a,40,20200314,F,,R079 1,b,40,20200315,N,,I214 1,c,40,20200316,F,C,I509"
    write(f"{header},FINAL_ACTION,CLM_MDCR_NON_PMT_RSN_CD,PRNCPAL_DGNS_CD {visits}", "m/base.csv")
    write(f"{header},CLM_LINE_NUM,REV_CNTR,HCPCS_CD 1,a,40,20200314,1,0450,99284", "m/revenue.csv")
    write(f"{header},CARR_CLM_PMT_DNL_CD,PRNCPAL_DGNS_CD 1,d,71,20200414,D,J45 1,e,71,20200415,1,I10", "m/carrier.csv")
    lines = "1,d,71,20200414,1,A,J45 1,e,71,20200415,1,A,E119 1,e,71,20200415,2,N,C3490"
    write(f"{header},LINE_NUM,LINE_PRCSG_IND_CD,LINE_ICD_DGNS_CD {lines}", "m/lines.csv")
    assert rows(prepare("m"), "code", "setting") == [
        ("E11.9", "outpatient"),
        ("I10", "outpatient"),
        ("R07.9", "emergency"),
    ]
