"""Nothing of one unusual person, or of a few, is in what a run shares: model/, summary.json and the report."""

import datetime as dt
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file

from ehr_rationale import report, simulate, train
from ehr_rationale.monitoring.distributions import Distribution
from ehr_rationale.privacy import MIN_PEOPLE, floored_flow

RARE_CODES = ["B55.0", "A80.9", "Q99.2"]


def with_unusual_person(seed):
    """A cohort, the words that only they or a few others have, and their numbers."""
    rng = np.random.default_rng(seed)
    cohort = simulate(700, events=12, signal=2, measurements=True, seed=seed).cohort.drop("split")
    number = pl.col("patient_id").str.slice(1).cast(pl.Int32)
    cohort = cohort.with_columns(
        split=pl.when(number % 5 == 0).then(pl.lit("test")).when(number % 5 == 1).then(pl.lit("val")),
        town=pl.format("town{}", number % 2),
        frailty=(number % 9).cast(pl.Float64),
    ).with_columns(pl.col("split").fill_null("train"))
    words = {name: f"{name}{rng.integers(10**6)}z" for name in ("id", "note", "shared", "test", "town", "sex")}
    creatinine, frailty, result = (round(rng.uniform(low, 1.2 * low), 3) for low in (13, 77, 431))
    codes = [(RARE_CODES[seed], "ICD10CM", None, None), (words["note"], "LOCAL", None, None)]
    codes += [("creatinine", "LAB", creatinine, "mg/dL"), (words["test"], "LAB", result, "u")]
    # More index dates and readings than the floor, so that counting either in place of people would show them.
    rows = [
        (*code, dt.date(2011, 1, 1) + dt.timedelta(day), dt.date(2011, 3, 1) + dt.timedelta(index))
        for index in range(2 * MIN_PEOPLE)
        for day in range(15)
        for code in codes
    ]
    person = pl.DataFrame(rows, ["code", "code_system", "value", "unit", "date", "index_date"], orient="row")
    traits = {"patient_id": words["id"], "town": words["town"], "sex": words["sex"], "frailty": frailty, "age": 117}
    traits |= {"label": 1, "split": ["train", "test", "val"][seed]}
    person = person.with_columns(**{name: pl.lit(value) for name, value in traits.items()})
    few = cohort.filter(split="train", label=1).unique("patient_id", maintain_order=True).head(rng.integers(5, 11))
    few = few.with_columns(code=pl.lit(words["shared"]), code_system=pl.lit("LOCAL"), value=None, unit=None)
    cohort = cohort.with_columns(label=pl.when(number > 3).then("label"))
    everyone = pl.concat([cohort, person, few.filter(number > 3)], how="diagonal_relaxed")
    return everyone, [*words.values(), RARE_CODES[seed], "2011-0", "March 2011"], [creatinine, frailty, result]


def text_of(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path).write_json()
    if path.suffix == ".safetensors":
        return json.dumps({name: np.unique(values).tolist() for name, values in load_file(path).items()})
    # Drawings hold places on a page, which may be any number.
    return re.sub(r' (d|x|y|points|transform)="[^"]*"', "", path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("seed", range(3))
def test_an_unusual_person_is_nowhere_in_what_is_shared(seed):
    cohort, words, values = with_unusual_person(seed)
    run = train(cohort, covariates=["town", "frailty"], groups=["town"], encoder="none", allow_leak=True)
    shared = [*(run / "model").iterdir(), run / "summary.json", report("report.html", run=run)]
    for path in shared:
        text = text_of(path)
        assert not [word for word in words if word.lower() in text.lower()], path.name
        numbers = np.array(re.findall(r"\d+\.\d{2,}", text), float)
        assert not [value for value in values if (np.abs(numbers - value) < 0.0006).any()], path.name
    profile = json.loads((run / "model/profile.json").read_text())
    counts = pl.read_parquet(run / "model/vocabulary.parquet")["patients"].drop_nulls().to_list()
    counts += [step["count"] or 0 for step in json.loads(shared[-2].read_text())["flow"] if step["unit"] == "patients"]
    for found in (one for topic in profile["distributions"].values() for one in topic.values()):
        counts += (-np.diff([found["patients"], *found["above"], 0])).tolist()
    assert not [count for count in counts if 0 < count < MIN_PEOPLE]
    assert profile["ages"][1] < 117
    assert "under 11" in Path("report.html").read_text()


@pytest.mark.parametrize("size", [11, 12, 21, 40, 500])
def test_a_distribution_holds_nobodys_own_value_and_no_small_count(size):
    rng = np.random.default_rng(size)
    for _ in range(20):
        values = rng.lognormal(0, 2, size)
        found = Distribution.of(values)
        assert np.isclose(np.array([*found.cuts, found.median])[:, None], values, rtol=1e-9).sum() == 0
        for one in (found, Distribution.of(values > rng.choice(values)), Distribution.of(values.round())):
            assert all(count == 0 or count >= MIN_PEOPLE for count in -np.diff([size, *one.above, 0]))


def test_a_few_people_left_out_cannot_be_counted_from_the_flow():
    lines = [("Patients found", 253, False), ("died", 3, True), ("too young", 50, True), ("Patients kept", 200, False)]
    steps = floored_flow([{"unit": "patients", "step": step, "count": n, "lost": lost} for step, n, lost in lines])
    assert [step["count"] or step["between"] for step in steps] == [[251, 260], [1, 10], 50, 200]
    assert floored_flow(steps) == steps
