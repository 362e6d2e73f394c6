import datetime as dt
import html
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ehr_rationale import InputError, evaluate, recalibrate, report, simulate, train
from ehr_rationale.api.drivers import drivers_of
from ehr_rationale.api.evaluating import scored_patients
from ehr_rationale.reports import characteristics
from ehr_rationale.reports.value_curves import value_curves
from ehr_rationale.runs.run import Run
from ehr_rationale.settings.design import Design
from ehr_rationale.tokens import sampling

FORMAT_1 = Path(__file__).parents[1] / "product" / "fixtures" / "format-1-methods"


def words(path):
    """The text that a reader sees, outside the charts."""
    body = re.sub(r"<(style|svg).*?</\1>", "", path.read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", body)).split())


def people(**groups):
    """`people(train=(cases, controls))`, or with sexes in place of splits."""
    column = "split" if "train" in groups else "sex"
    rows = [(name, label) for name, sizes in groups.items() for label in (1, 0) for _ in range(sizes[1 - label])]
    frame = pl.DataFrame(rows, schema=[column, "label"], orient="row").with_row_index("patient_id")
    blank = {"split": pl.lit("train"), "sex": pl.lit(None, pl.String), "age": pl.lit(None, pl.Int32)}
    del blank[column]
    return characteristics.people_of(frame.with_columns(**blank, index_date=dt.date(2020, 1, 1)), Design())


@pytest.fixture(scope="module")
def written(run, tmp_path_factory):
    return report(tmp_path_factory.mktemp("report") / "report.html", run=run)


def test_the_report_is_offline_and_names_no_patient(written):
    assert not re.search(r"P\d{6}|<script|(src|href)=\"[^#]", written.read_text())


def test_the_summary_and_curves_come_first_and_open_items_are_folded(run, written):
    page = written.read_text()
    opening = page.partition("<h2>")[0]
    assert f"AUC {evaluate(run)['auc']:.3f}" in opening
    assert opening.count("<figure>") == 4
    assert not re.search(r"<details[^>]* open[ >]", page)


def test_every_item_of_the_checklist_is_filled_or_open_in_its_section(written):
    sections = dict(re.findall(r"<h2>(\w+).*?</h2>(.*?)(?=<h2>)", written.read_text(), re.DOTALL))
    wanted = {"Title": (1, 4), "Methods": (5, 17), "Open": (18, 19), "Results": (20, 24), "Discussion": (25, 27)}
    for section, (first, last) in wanted.items():
        headings = " ".join(re.findall(r"(?:<small>item|<b>Item)([^<]+)", sections[section]))
        assert {int(number) for number in re.findall(r"\d+", headings)} == set(range(first, last + 1))


def test_the_report_says_whether_controls_were_sampled(run, written, monkeypatch):
    assert "without sampling either class" in words(written)
    monkeypatch.setattr(sampling, "MOST_EXAMPLES", 1000)
    text = words(report("report.html", run=run, include="P000003"))
    assert "the regression was fitted to a sample of 1,000" in text
    assert "Patient P000003" in text


def test_an_external_cohort_needs_only_the_model(run, ehr_rat):
    other = simulate(500, events=40, signal=1.5, seed=3)
    other.cohort.with_columns(patient_id="X" + pl.col("patient_id")).write_parquet("other.parquet")
    shutil.copytree(run / "model", "model")
    ehr_rat("report --run model --cohort other.parquet --out report.html --include XP000003")
    text, cases = words(Path("report.html")), other.patients["label"].sum()
    assert f"{evaluate('model', cohort='other.parquet')['auc']:.3f}" in text
    for expected in ("500 external patients", f"Patients {cases} {500 - cases}", "Outcome rate", "Patient XP000003"):
        assert expected in text
    with pytest.raises(InputError, match="lacks cases or controls"):
        report("report.html", run=run, cohort=other.cohort.filter(label=0))


def test_a_recalibration_is_among_the_results(run, planted):
    local = planted.cohort.filter(split="test").drop("split")
    text = words(report("report.html", run=recalibrate(local, run=run, out="local")))
    assert "Recalibrated on" in text.partition("Model updating item 24")[2]
    assert "has not been updated" not in text


def test_sites_get_their_accuracy_and_shortcuts_are_listed(sited_run):
    text, figures = words(report("report.html", run=sited_run)), evaluate(sited_run)
    (site,) = [group for group in figures["subgroups"] if group["group"] == "site"]
    assert f"{site['value']} {site['patients']:,} {site['auc']:.2f}" in text
    assert figures["dropped"]
    assert all(fact["code"] in text.partition("Dropped, because")[2] for fact in figures["dropped"])


def test_those_who_left_early_are_not_controls(followed_run):
    text, examples = words(report("report.html", run=followed_run)), Run.open(followed_run).cohort.examples
    controls = examples.filter((pl.col("event") > 0) | (pl.col("followup_days") >= 364), label=0)
    assert f"Patients {examples['label'].sum():,} {len(controls):,} " in text
    assert "count for the time they were seen" in text


def test_a_u_shape_and_a_trend_are_drawn_as_such(measured_run):
    run = Run.open(measured_run)
    scored = scored_patients(run)
    curves = {c.title: c for c in value_curves(scored, run.tokenizer, drivers_of(run, scored).to_dicts(), 11)}
    points = curves["sodium"].groups["points"].to_numpy()
    assert min(points[0], points[-1]) > points.min() + 0.1
    assert curves["creatinine"].axis == "Change from first to last, mg/dL"
    assert np.diff(curves["creatinine"].groups["risk"][[0, -1]]) > 0.2


def test_the_study_is_stated_and_a_few_cases_are_never_counted(small):
    claims = small.cohort.drop("label", "index_date", "split")
    few = claims.unique("patient_id", maintain_order=True).head(30)
    onsets = few.with_columns(code=pl.lit("I50.9"), date=dt.date(2023, 3, 1))
    study = {"outcome": "I50", "index_date": "2023-01-01", "horizon": 90, "min_age": 50}
    run = train(pl.concat([claims, onsets]), **study, epochs=1, audit=False, allow_leak=True)
    written = report("report.html", run=run)
    for expected in ("Patients are 50 or older", "a code under I50 within 90 days", "outcome hidden hidden hidden"):
        assert expected in words(written)
    assert "<figure>" not in written.read_text()
    assert not re.search(r"\d cases\)|Observed rate", words(written))


@pytest.mark.parametrize("name", ["causal", "paper", "study"])
def test_format_1_runs_give_reports(name):
    text = words(report("report.html", run=FORMAT_1 / name))
    assert f"AUC {evaluate(FORMAT_1 / name)['auc']:.3f}" in text
    assert "spike-and-slab" not in text


def test_one_persons_index_dates_are_one_patient():
    others = people(a=(20, 40), b=(20, 40)).drop("status", "dates")
    returning = pl.concat([others.head(1).with_columns(sex=pl.lit("x"), patient_id=pl.lit(999, pl.UInt32))] * 12)
    counted = characteristics.people_of(pl.concat([others, returning]), Design())
    assert characteristics.by_split(counted, 11).rows[:2] == [["Patients", "121"], ["Their index dates", "132"]]
    described = characteristics.cases_against_controls(counted, [], 11)
    assert [row[0] for row in described.rows] == ["Patients", "Sex: b", "Sex: a, other"]


def test_a_small_group_is_pooled_until_no_subtraction_finds_it():
    table = characteristics.cases_against_controls(people(x=(3, 40), y=(20, 30), z=(50, 60)), [], 11)
    assert table.rows == [
        ["Patients", "73", "130"],
        ["Sex: z", "50 (68%)", "60 (46%)"],
        ["Sex: x, y", "23 (32%)", "70 (54%)"],
    ]


def test_a_split_with_few_cases_hides_every_count_that_would_give_them():
    table = characteristics.by_split(people(train=(40, 99), val=(5, 30), test=(12, 30)), 11)
    assert table.rows[-1] == ["Patients with the outcome", "hidden", "hidden", "12"]
    table = characteristics.cases_against_controls(people(train=(5, 99), test=(12, 30)), [], 11)
    assert table.header == ["", "Everyone"]


def test_the_methods_describe_only_what_the_cohort_has(measured):
    labs = measured.cohort.filter(pl.col("code_system") == "LAB", pl.col("patient_id") < "P000600")
    review = {"raises": ["creatinine"], "concepts": {"Sugar": ["hba1c"]}}
    text = words(report("report.html", run=train(labs, encoder="none", **review)))
    assert not re.findall("(?i)ICD|enrol|disease|selector|encoder was|broader categ|Cochran", text)
    for expected in ("lets creatinine only raise", 'hba1c as one fact, "Sugar"', "taken to be the outcome's true rate"):
        assert expected in text
