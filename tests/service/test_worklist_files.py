"""The worklist as a nurse gets it: a page in a real browser, and a spreadsheet."""

import html
import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import polars as pl
import pytest

from ehr_rationale import worklist
from tests.service.conftest import first

HOSTILE = ["=1+1", "{=A1}", "<r>x</r>", "</template><script>document.title='run'</script>", "<img src=x>", "007"]
# The list is opened as it was written, in a frame, and worked from outside.
USER = """<iframe src="list.html"></iframe><pre></pre><script>
onload = async () => {
  const view = frames[0], page = view.document, seen = {}, pause = () => new Promise((go) => setTimeout(go, 50));
  const rows = () => [...page.querySelectorAll("#list tbody tr")].filter((row) => row.checkVisibility());
  const column = (number) => rows().map((row) => row.cells[number].innerText);
  const press = (name) => [...page.querySelectorAll("button")].find((one) => one.innerText == name).click();
  seen.ids = column(1);
  press("Age");
  seen.ages = column(2);
  press("Age");
  seen.ages_down = column(2);
  page.querySelector("#search").value = "HBA1C typical";
  page.querySelector("#search").dispatchEvent(new view.Event("input"));
  seen.found = column(1);
  rows()[0].querySelector("button").click();
  await pause();
  seen.page = page.body.innerText;
  press("Back to the list");
  await pause();
  seen.after = column(1);
  seen.title = page.title;
  seen.strangers = page.querySelectorAll("img").length + page.scripts.length - 1;
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture(scope="module")
def people(month):
    some = first(month, 25)
    renamed = dict(zip(some["patient_id"].unique().sort(), HOSTILE, strict=False))
    return some.with_columns(pl.col("patient_id").replace(renamed))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_is_searched_sorted_and_opened_in_a_browser(people, model):
    listed = worklist(model, cohort=people, top=25, out="list.html")
    Path("user.html").write_text(USER)
    flags = "--headless --no-sandbox --allow-file-access-from-files --user-data-dir=profile --virtual-time-budget=5000"
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *flags.split(), *offline, "--dump-dom", Path("user.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))
    assert seen["ids"] == listed["patient_id"].to_list()
    assert set(HOSTILE) <= set(seen["ids"])
    assert (seen["strangers"], "geographic atrophy" in seen["title"]) == (0, True)
    assert seen["ages"] == sorted(seen["ages"], key=int) == seen["ages_down"][::-1]
    with_hba1c = listed.filter(pl.any_horizontal(pl.col("^reason.*$").str.contains("(?i)hba1c")))["patient_id"]
    assert 0 < len(with_hba1c) < 25
    assert set(seen["found"]) == set(with_hba1c)
    assert f"Patient {seen['found'][0]}" in seen["page"]
    assert "Top reasons" not in seen["page"]
    assert seen["after"] == seen["found"]


def test_the_spreadsheet_is_the_same_list_and_its_text_is_text(people, model):
    listed = worklist(model, cohort=people, top=25, out="list.xlsx")
    sheet = pl.read_excel("list.xlsx")
    assert sheet["Patient"].str.strip_chars().to_list() == listed["patient_id"].to_list()
    assert sheet["Reason 1"].to_list() == listed["reason_1"].fill_null("No fact raises the risk").to_list()
    assert (sheet["Risk"] - listed["risk"]).abs().max() <= 0.01
    assert sheet["Risk"].round(3).equals(sheet["Risk"])
    assert sheet["Age"].min() > 50
    assert sheet["Sex"].n_unique() == 2
    assert b"<f" not in zipfile.ZipFile("list.xlsx").read("xl/worksheets/sheet1.xml")
    assert Path("list.xlsx").stat().st_mode & 0o077 == 0
