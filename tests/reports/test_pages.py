import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from ehr_rationale import drivers, explain, predict, report, simulate, train, worklist
from ehr_rationale.api.explaining import pages_of
from ehr_rationale.model.cautions import NO_BETTER_THAN_CHANCE
from ehr_rationale.reports.wording import FOOTER, percent
from ehr_rationale.runs.run import Run

FORMAT_1 = Path(__file__).parents[1] / "product" / "fixtures" / "format-1-methods"
HOSTILE = "=[red]<script>\x1b[31m"


@pytest.fixture(scope="module")
def highest(predicted):
    return predicted.sort("risk").row(-1, named=True)


@pytest.mark.parametrize("columns", [80, 120])
def test_the_page_fits_the_width_and_speaks_plainly(run, highest, ehr_rat, columns):
    page = ehr_rat(f"explain {highest['patient_id']} --run {run}", COLUMNS=str(columns)).stdout
    assert max(map(len, page.splitlines())) <= columns
    for expected in ("Much higher than average", "Top 1%", "raises", "●", "left out", FOOTER):
        assert expected in page
    assert all(reason["code"] in page for reason in highest["rationale"])
    assert not any(jargon in page for jargon in ("CPNS", "logit", "\x1b", "trained on this patient"))


@pytest.mark.parametrize("name", ["run", "measured_run"])
def test_the_longest_pages_fit_a_screen_and_name_every_reason(name, request, ehr_rat):
    run = request.getfixturevalue(name)
    longest = Run.open(run).scores().filter(split="test").top_k(3, by=pl.col("rationale").list.len()).collect()
    for patient, rationale in longest.select("patient_id", "rationale").iter_rows():
        page = ehr_rat(f"explain {patient} --run {run}").stdout
        assert len(page.splitlines()) <= 32
        assert all(reason["code"].partition("=")[0] in page for reason in rationale)


def test_the_printed_points_add_up_and_raising_reasons_come_first(run):
    run = Run.open(run)
    pages = pages_of(run, run.cohort.where(pl.col("example") < 200), run.predictions().head(200).collect())
    for breakdown in (page.breakdown() for page in pages if 0.02 < page.risk < 0.98):
        start, total = (
            float(step.points.strip("%").replace("<1", "0")) for step in (breakdown.baseline, breakdown.total)
        )
        assert start + sum(float(step.points) for step in breakdown.steps) == pytest.approx(total)
        assert breakdown.shown == breakdown.raising + breakdown.offsetting


def test_a_page_a_what_if_and_the_risk_over_time_need_no_torch(run, highest):
    script = f"""
import sys, ehr_rationale
page = ehr_rationale.explain(
    {highest["patient_id"]!r}, run={str(run)!r}, without={highest["rationale"][0]["code"]!r}, over_time=True
)
assert page.risk < page.risk_with and page.to_html() and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_many_pages_at_once_are_those_made_one_at_a_time(measured_run):
    run, is_chosen = Run.open(measured_run), pl.col("patient_id").str.ends_with("777")
    pages = pages_of(run, run.cohort.where(is_chosen), run.predictions().filter(is_chosen).collect())
    assert len(pages) == 4
    assert pages == [explain(page.patient_id, run=run) for page in pages]


def test_a_frequency_is_given_only_where_a_group_had_such_a_risk(run, predicted, highest):
    middling = predicted.filter(pl.col("risk").is_between(0.3, 0.5))["patient_id"][0]
    assert "in 100" in explain(middling, run=run).comparison
    page = explain(highest["patient_id"], run=run)
    assert "in 100" not in page.comparison
    assert page.top_tenth == pytest.approx(predicted["risk"].top_k(len(predicted) // 10).mean(), abs=0.03)


def test_no_page_names_an_option(run, highest, ehr_rat):
    page = ehr_rat(f"explain {highest['patient_id']} --run {run} --over-time --out page.html").stdout
    assert not re.search(r"--\w", page + Path("page.html").read_text())


def test_a_notebook_gets_a_fragment_that_styles_nothing_else(run, highest):
    page = explain(highest["patient_id"], run=run)
    fragment = page._repr_html_()
    assert page.headline in fragment
    assert "<html" not in fragment
    rules = re.findall(r"([^{}]+)\{", re.search("<style>(.*)</style>", fragment, re.DOTALL)[1])
    assert all(part.strip().startswith((".ehr-rat", "@media")) for rule in rules for part in rule.split(","))


def test_the_page_says_what_the_risk_is_of_and_shows_values(measured_run, ehr_rat):
    reasons = Run.open(measured_run).scores().select("patient_id", "rationale").explode("rationale").unnest("rationale")
    sodium = reasons.filter(code="sodium").sort("contribution").collect().row(-1, named=True)
    page = ehr_rat(f"explain {sodium['patient_id']} --run {measured_run}").stdout
    for expected in ("Risk of geographic atrophy", f"sodium {sodium['values'][-1]:.0f} mmol/L", "typical 140"):
        assert expected in page
    assert "having been measured" not in page
    assert not re.search(r"range \d", page)


def test_a_test_that_matters_by_being_done_says_so(small):
    people = small.cohort.unique("patient_id", keep="first", maintain_order=True)
    tested = pl.concat([people.filter(label=1).head(60), people.filter(label=0).head(10)])
    lactate = tested.with_columns(code=pl.lit("lactate"), code_system=pl.lit("LAB"), value=pl.int_range(70) % 7 + 1.5)
    run = train(pl.concat([small.cohort, lactate], how="diagonal"), encoder="none", audit=False)
    assert "counts for having been measured" in explain(tested["patient_id"][0], run=run).to_html()


def test_follow_up_gives_the_horizon_and_earlier_risks(followed_run):
    middling = Run.open(followed_run).scores().filter(pl.col("risk").is_between(0.3, 0.7)).collect()
    page = explain(middling["patient_id"][0], run=followed_run)
    assert "within 1 year" in page.headline
    assert f"{percent(page.earlier[91])} within 3 months" in page.sooner
    assert page.earlier[91] < page.risk


def test_an_unknown_sex_or_age_is_owned_up_to(planted, run, highest):
    record = planted.cohort.filter(patient_id=highest["patient_id"])
    page = explain(highest["patient_id"], run=run, cohort=record.with_columns(sex=pl.lit("U"), age=None))
    assert [warning.split()[0] for warning in page.warnings[:2]] == ["Age", "Sex"]


def test_an_old_eras_code_stays_as_it_was_recorded(planted, run):
    shown = Run.open(run).scores().explode("rationale").filter(pl.col("rationale").struct["code"] == "H53.60")
    patient, is_cause = shown.collect()["patient_id"][0], pl.col("code") == "H53.60"
    record = planted.cohort.filter(patient_id=patient).with_columns(
        code=pl.when(is_cause).then(pl.lit("368.60")).otherwise("code"),
        code_system=pl.when(is_cause).then(pl.lit("ICD9CM")).otherwise(pl.lit("ICD10CM")),
    )
    (reason,) = [one for one in explain(patient, run=run, cohort=record).rationale if one.code_system == "ICD9CM"]
    assert reason.line.startswith("368.60 Night blindness")
    assert reason.patients > 100


def test_a_model_of_noise_says_so_on_every_page(shared_run):
    noise = simulate(400, events=10, signal=0)
    run = shared_run("noise", noise.cohort, encoder="none", audit=False)
    pages = [explain(patient, run=run) for patient in noise.patients["patient_id"][:3]]
    assert all(NO_BETTER_THAN_CHANCE in page.to_html() and "average" not in page.comparison for page in pages)
    assert NO_BETTER_THAN_CHANCE in report("report.html", run=run).read_text()


def test_someone_outside_the_study_gets_a_warning(small):
    run = train(small.cohort, min_age=65, encoder="none", audit=False)
    patient = small.cohort.filter(pl.col("age") < 65)["patient_id"][0]
    assert "younger than 65" in explain(patient, run=run, cohort=small.cohort).warnings[0]


def test_why_answers_for_a_code_shown_left_out_or_absent(run, highest):
    page = explain(highest["patient_id"], run=run)
    asked = [page.rationale[0].code, page.left_out[0].code, "ebola"]
    shown, left_out, absent = explain(highest["patient_id"], run=run, why=asked).answers
    assert shown.endswith("is among the reasons.")
    assert left_out.endswith(f"was left out: {page.left_out[0].why}.")
    assert absent.startswith("Nothing like ebola")


def test_a_fact_left_out_for_a_low_risk_is_shown_at_a_higher_one(measured, measured_run):
    run = Run.open(measured_run)
    pages = pages_of(run, run.cohort.where(pl.col("example") < 300), run.predictions().head(300).collect())
    patient, entry = next((p.patient_id, e) for p in pages for e in p.left_out if "so low a risk" in e.why)
    record = measured.cohort.filter(patient_id=patient)
    last = record.filter(pl.col("value").is_null()).sort("date").tail(1)
    causes = [last.with_columns(code=pl.lit(code)) for code in ("H35.3132", "H53.60", "H35.3231")]
    page = explain(patient, run=run, cohort=pl.concat([record, *causes]), allow_unfamiliar=True)
    assert entry.code in [one.code for one in page.rationale]


def test_a_page_marks_as_confirmed_what_drivers_does(run, highest, ehr_rat):
    confirmed = dict(drivers(run).select("code", "confirmed").iter_rows())
    reasons = explain(highest["patient_id"], run=run).rationale
    assert [reason.confirmed for reason in reasons] == [confirmed.get(reason.code, False) for reason in reasons]
    assert f"{reasons[0].evidence} ✓" in ehr_rat(f"explain {highest['patient_id']} --run {run}").stdout


def test_an_empty_history_has_a_page(planted, run, highest):
    record = planted.cohort.filter(patient_id=highest["patient_id"]).head(1)
    page = explain(highest["patient_id"], run=run, cohort=record, without=record["code"][0], allow_unfamiliar=True)
    assert page.risk == page.baseline
    assert "There are no codes" in page.to_html()


@pytest.mark.parametrize("name", ["causal", "paper", "full", "study"])
def test_format_1_runs_give_pages(name, ehr_rat):
    run = FORMAT_1 / name
    highest = Run.open(run).scores().sort("risk").collect().row(-1, named=True)
    page = ehr_rat(f"explain {highest['patient_id']} --run {run} --all --technical --out page.html").stdout
    assert percent(highest["risk"]) in page
    assert all(reason["code"] in page for reason in highest["rationale"])


def test_options_list_what_was_left_out_and_add_cpns(run, highest, ehr_rat):
    page = ehr_rat(f"explain {highest['patient_id']} --run {run} --all --technical").stdout
    assert "CPNS" in page
    assert all(entry.code in page for entry in explain(highest["patient_id"], run=run).left_out)


def test_a_training_patient_gets_a_warning(planted, run):
    patient = planted.patients.filter(split="train")["patient_id"][0]
    assert any("trained on this patient" in warning for warning in explain(patient, run=run).warnings)


def test_without_is_the_model_run_again_on_less_history(planted, run, highest):
    patient, code = highest["patient_id"], highest["rationale"][0]["code"]
    page = explain(patient, run=run, without=code.lower().replace(".", ""))
    rest = planted.cohort.filter(pl.col("code") != code, patient_id=patient)
    assert page.risk == pytest.approx(predict(rest, run=run)["risk"][0], abs=1e-5)
    assert page.risk < page.risk_with


def test_the_worklist_is_in_order_of_risk_with_reasons(run):
    found = worklist(run, top=5)
    assert found["risk"].is_sorted(descending=True)
    assert found["reason_1"][0].startswith(explain(found["patient_id"][0], run=run).rationale[0].code)


def test_users_text_stays_text(small, ehr_rat):
    cause = pl.col("code") == "H35.3132"
    patient = small.cohort.filter(cause)["patient_id"][0]
    cohort = small.cohort.with_columns(
        pl.col("patient_id").replace(patient, HOSTILE),
        code=pl.when(cause).then(pl.lit(HOSTILE)).otherwise("code"),
        code_system=pl.when(cause).then(pl.lit("local")).otherwise(pl.lit("ICD10CM")),
    )
    run = train(cohort, encoder="none", audit=False, always_consider=[HOSTILE])
    shown = HOSTILE.replace("\x1b", "\\x1b")
    assert ehr_rat("explain --all", HOSTILE).stdout.count(shown) >= 2
    assert json.loads(ehr_rat("explain --json", HOSTILE).stdout)["patient_id"] == HOSTILE
    for line in ("drivers --out drivers.csv", "worklist --top 999 --out worklist.csv"):
        terminal = ehr_rat(line, COLUMNS="200").stdout
        assert shown in terminal
        assert "\x1b" not in terminal
        with Path(line.split()[-1]).open() as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert "<script" not in report("report.html", run=run, include=[HOSTILE]).read_text().lower()
