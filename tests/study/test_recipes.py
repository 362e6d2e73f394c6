"""The manual's recipes, as it prints them, on simulated files in DE-SynPUF's layout."""

import datetime as dt
import random
import re
from pathlib import Path

import polars as pl
import pytest

from ehr_rationale import prepare

DOCS = Path(__file__).parents[2] / "docs"
MANUAL, TUTORIAL = ((DOCS / name).read_text(encoding="utf-8") for name in ("study.md", "tutorial.md"))
ONSET, READMISSION = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[:2]
COMMANDS = re.findall(r"^ehr-rat ([^#\n]*)", re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[0], re.MULTILINE)
BACKGROUND = ["4019", "25000", "2724", "53081", "311", "71590", "496", "2449"]
FAILURE, PNEUMONIA = "4280", "486"


def day(offset):
    """Counted from the first recipe's index date."""
    return f"{dt.date(2009, 1, 1) + dt.timedelta(offset):%Y%m%d}"


class Sample:
    def __init__(self):
        self.people, self.stays, self.visits = [], [], []

    def person(self, name, born=1935, died=None, advantage_months=0):
        self.people.append(
            (name, f"{born}0101", died and day(died), 1 + len(self.people) % 2, 12, 12, advantage_months)
        )

    def stay(self, name, first, last, principal, other=None):
        self.stays.append((name, day(first), day(last), day(first), "291", principal, other))

    def visit(self, name, offset, code):
        self.visits.append((name, day(offset), day(offset), 0, code))

    def save(self, folder):
        claim = "DESYNPUF_ID CLM_FROM_DT CLM_THRU_DT"
        months = "BENE_HI_CVRAGE_TOT_MONS BENE_SMI_CVRAGE_TOT_MONS BENE_HMO_CVRAGE_TOT_MONS"
        summary = self.people, f"DESYNPUF_ID BENE_BIRTH_DT BENE_DEATH_DT BENE_SEX_IDENT_CD {months}"
        files = {f"{year}_Beneficiary_Summary_File": summary for year in (2008, 2009, 2010)} | {
            "2008_to_2010_Inpatient_Claims": (
                self.stays,
                f"{claim} CLM_ADMSN_DT CLM_DRG_CD ICD9_DGNS_CD_1 ICD9_DGNS_CD_2",
            ),
            "2008_to_2010_Outpatient_Claims": (self.visits, f"{claim} NCH_BENE_PTB_DDCTBL_AMT ICD9_DGNS_CD_1"),
        }
        folder.mkdir()
        for name, (rows, header) in files.items():
            table = pl.DataFrame(rows, schema=header.split(), orient="row", infer_schema_length=None)
            table.write_csv(folder / f"DE1_0_{name}_Sample_1.csv")
        return folder


@pytest.fixture
def sample():
    made = Sample()
    for name in ("stay", "secondary", "two visits", "close visits", "prevalent", "spanning", "readmitted", "well"):
        made.person(name)
    made.person("young", born=1950)
    made.person("advantage", advantage_months=12)
    made.person("dies", died=151)
    made.stay("stay", 360, 370, FAILURE)
    made.stay("secondary", 100, 104, PNEUMONIA, FAILURE)
    made.stay("prevalent", -100, -95, FAILURE)
    made.stay("spanning", -2, 3, FAILURE)
    for first, last in [(45, 49), (74, 90), (121, 125)]:
        made.stay("readmitted", first, last, PNEUMONIA)
    for name, offset in [("two visits", 10), ("two visits", 40), ("close visits", 10), ("close visits", 39)]:
        made.visit(name, offset, FAILURE)
    return made


def test_heart_failure_onset(sample, write, tmp_path):
    found = prepare(sample.save(tmp_path / "desynpuf"), config=write(ONSET, "study.toml"))
    people = {name: rest for name, *rest in found.cohort.select("patient_id", "label", "event", "followup_days").rows()}
    assert people == {
        "stay": [1, 1, 360],
        "two visits": [1, 1, 40],
        "dies": [0, 2, 151],
        **{name: [0, 0, 729] for name in ("secondary", "close visits", "readmitted", "well")},
    }
    lost = found.flow.filter("lost", unit="patients").select("step", "count").rows()
    assert dict(lost) == {"not enrolled through the look-back": 1, "younger than 65": 1, "had the outcome already": 2}


def test_readmission_counts_from_a_stay_s_first_day(sample, write, tmp_path):
    found = prepare(sample.save(tmp_path / "desynpuf"), config=write(READMISSION, "study.toml")).cohort
    discharges = found.filter(patient_id="readmitted").select("index_date", "label").unique(maintain_order=True)
    assert [(f"{index:%Y%m%d}", label) for index, label in discharges.rows()] == [
        (day(50), 1),
        (day(91), 0),
        (day(126), 0),
    ]


@pytest.fixture
def extract(sample, tmp_path):
    chance = random.Random(0)
    for name in map(str, range(300)):
        sample.person(name)
        history = chance.sample(BACKGROUND, 3)
        for code in history:
            sample.visit(name, chance.randrange(-365, 0), code)
            sample.visit(name, chance.randrange(0, 365), code)
            sample.visit(name, chance.randrange(365, 730), code)
        if chance.random() < (0.5 if BACKGROUND[0] in history else 0.15):
            admitted = chance.randrange(360)
            sample.stay(name, admitted, admitted + 4, FAILURE)
    return sample.save(tmp_path / "desynpuf")


def test_the_tutorial_runs(extract, write, ehr_rat):
    write(re.findall(r"```toml\n(.*?)```", TUTORIAL, re.DOTALL)[0], "study.toml")
    commands = re.findall(r"^ehr-rat (.*)", TUTORIAL, re.MULTILINE)
    printed = [ehr_rat(command).stdout for command in commands if not command.startswith("monitor")]
    assert "401.9" in printed[2]
    assert "Patients at highest risk" in printed[5]


def test_the_commands_run_and_score_nobody_who_is_dead(extract, write, ehr_rat, tmp_path):
    write(ONSET, "study.toml")
    for command in COMMANDS:
        ehr_rat(command)
    assert "30 days apart" in (tmp_path / "report.html").read_text(encoding="utf-8")
    outside = dict(pl.read_csv("risks.csv", infer_schema=False).select("patient_id", "outside_study").rows())
    assert (outside["stay"], outside["young"]) == ("had the outcome already", "younger than 65")
    assert "dies" not in outside
