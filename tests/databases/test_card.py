"""A points card is what its page says: whoever adds up the printed points gets the printed figures."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from ehr_rationale import InputError, RunError, export, simulate, train
from ehr_rationale.exporting.points import MAX_LINES


def lines_of(page):
    body = page.partition("<tbody>")[2].partition("</tbody>")[0]
    for row in body.split("<tr>")[1:]:
        name, detail = map(html.unescape, re.search("<strong>(.*)</strong> <small>(.*)</small>", row).groups())
        yield name, detail, [(words, int(points)) for points, words in re.findall("<b>(.*?)</b> (.*?)</span>", row)]


def rows_of(page, kind):
    tables = re.findall(f'<table class="{kind}">(.*?)</table>', page, re.DOTALL)
    return [re.findall("<t[hd].*?>(.*?)</t[hd]>", row) for table in tables for row in table.split("<tr>")[1:]]


def number_for(name, detail):
    """What a reader would look up in one patient's rows."""
    column, _, level = name.lower().partition(" is ")
    if column in ("age", "sex", "frailty", "housing"):
        return (pl.col(column).first() == level).cast(pl.Int8) if level else pl.col(column).first()
    code = detail.split()[-1] if re.search(r"[A-Z\d]{3,} \S+$", detail) else name
    first, _, last = code.partition("-") if "ICD" in detail else (code, "", "")
    is_it = pl.col("code").str.head(len(first)).is_between(pl.lit(first), pl.lit(last or first))
    if " reading" in detail:
        values = pl.col("value").filter(is_it).drop_nulls()
        if "minus the first" in detail:
            return (values.last() - values.first()).round(9)
        return {"last": values.last(), "lowest": values.min(), "highest": values.max()}[detail.split()[0]]
    if "latest record" in detail:
        return (pl.col("index_date") - pl.col("date")).filter(is_it).min().dt.total_days()
    return pl.col("date").filter(is_it).n_unique()


def applies(words, number):
    ends = [float(text.replace(",", "")) for text in re.findall(r"-?\d[\d,.]*", words)] or [1]
    if words == "yes" or "or more" in words:
        return number >= ends[0]
    if "under" in words:
        return (number < ends[-1]) & ((number >= ends[0]) | (len(ends) == 1))
    return number <= ends[0] if "or less" in words else number.is_between(ends[0], ends[-1])


def added_up(page, cohort):
    """Each test patient's `label`, `total` and `risk`, from the page alone."""
    points = [
        applies(words, number_for(name, detail)).fill_null(False) * worth
        for name, detail, bands in lines_of(page)
        for words, worth in bands
    ]
    tested = cohort.filter(split="test").sort("date", maintain_order=True).group_by("patient_id")
    people = tested.agg(pl.first("label"), total=pl.sum_horizontal(points))
    rows = rows_of(page, "totals")
    table = [
        cell for totals, risks in zip(rows[::2], rows[1::2], strict=True) for cell in zip(totals, risks, strict=True)
    ]
    risks = [applies(words, pl.col("total")) * float(risk[:-1]) / 100 for words, risk in table if risk.endswith("%")]
    return people.with_columns(risk=pl.sum_horizontal(risks))


@pytest.fixture(scope="module")
def page(measured_run, tmp_path_factory):
    return export(tmp_path_factory.mktemp("card") / "card.html", run=measured_run).read_text("utf-8")


def test_the_printed_points_give_the_printed_figures(page, measured):
    lines, people = list(lines_of(page)), added_up(page, measured.cohort)
    assert 5 <= len(lines) <= MAX_LINES == 12
    assert any("reading" in detail for _, detail, _ in lines)
    _, (_, auc, mean_risk, observed, _), (_, models_auc, *_) = rows_of(page, "figures")
    assert auc.split()[0] == f"{roc_auc_score(people['label'], people['total']):.3f}"
    assert (mean_risk, observed) == (f"{people['risk'].mean():.1%}", f"{people['label'].mean():.1%}")
    assert float(auc.split()[0]) > float(models_auc.split()[0]) - 0.06


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_card_prints_on_one_page(page, tmp_path):
    Path("card.html").write_text(page, "utf-8")
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    quiet += ["--disable-component-update", *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={tmp_path}/user"]
    command = ["chromium", "--headless", *quiet, "--print-to-pdf=card.pdf", "card.html"]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    assert len(re.findall(rb"/Type\s*/Page\b", Path("card.pdf").read_bytes())) == 1


def test_courses_and_concepts_have_lines_and_users_text_stays_text():
    sample, name = simulate(5000, events=10, signal=1.5, courses=True), "<b>Eye</b> & co"
    commonest = sample.causes.group_by("code").len().sort("len", "code")["code"][-1]
    run = train(sample.cohort, encoder="none", outcome_name=name, concepts={name: [commonest]})
    page = export("card.html", run=run).read_text("utf-8")
    lines = list(lines_of(page))
    assert name not in page
    assert any(f"any of {commonest}" in detail for _, detail, _ in lines)
    assert any(re.search("after|within|times", name) and bands[0][1] > 0 for name, _, bands in lines)


def test_a_card_needs_test_patients(small_run):
    with pytest.raises(InputError, match="needs 11 test cases"):
        export("card.html", run=train(simulate(200, events=10, signal=2, case_rate=0.15).cohort, encoder="none"))
    with pytest.raises(RunError, match="whole run"):
        export("card.html", run=small_run / "model")
