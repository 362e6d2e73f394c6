"""Definitions, eligibility and follow-up on seeded random extracts, against a slow, plain loop.

Everything happens within a few weeks, so that most boundary days are hit.
"""

import datetime as dt
import random
from itertools import combinations, pairwise

import polars as pl
import pytest

from ehr_rationale import prepare
from ehr_rationale.study import building

LAST = 40
DEFINITIONS = {
    "stay": [{"codes": ["*"], "setting": "inpatient"}],
    "failure": [
        {"codes": ["I50"], "setting": "inpatient", "position": "principal"},
        {"codes": ["I50"], "setting": "outpatient", "count": 2, "apart": 4},
    ],
    "diabetes": [{"codes": ["E10-E13"], "count": 3, "apart": 2}, {"codes": ["hba1c"], "above": 6.5, "unit": "%"}],
    "pressure": [{"codes": ["I10"], "count": 2, "apart": 2, "within": 9}, {"codes": ["hba1c"], "at_least": 7}],
    "normal": [{"codes": ["hba1c"], "at_most": 4}],
    "low": [{"codes": ["hba1c"], "below": 5, "unit": "%", "count": 2}],
    "either": [{"codes": ["@failure", "@death"]}],
}
PREFIXES = {"*": "", "E10-E13": ("E10", "E11", "E12", "E13")}


def day(number):
    return None if number is None else dt.date(2020, 6, 1) + dt.timedelta(number)


def random_person(rng):
    claims = []
    for _ in range(rng.randint(1, 14)):
        code, date = rng.choice(["I50.9", "I50.1", "E11.9", "E13.9", "I10", "hba1c"]), rng.randint(0, LAST)
        setting = rng.choice(["inpatient", "outpatient", "outpatient", "emergency"])
        claim = {"code": code, "date": date, "setting": setting, "position": rng.randint(1, 2), "value": None}
        claim["start"] = date - rng.randint(0, 6) if setting == "inpatient" else None
        if code == "hba1c":
            claim["value"] = rng.choice([4.0, 5.0, 6.5, 7.0])
        claims.append(claim)
    return {
        "claims": claims,
        "age": rng.choice([64, 65, 70, 70, 70, 80, 81]),
        "death": rng.choice([None, None, rng.randint(10, LAST + 5)]),
        "enrolled": (rng.choice([-20, -20, rng.randint(0, 15)]), rng.choice([60, rng.randint(15, LAST)])),
    }


def meeting(person, item, as_outcome):
    """The first and last day of each claim that meets the item, the first being the last unless `as_outcome`."""
    if item == "@death":
        return [] if person["death"] is None else [(person["death"], person["death"], {})]
    if not item.startswith("@"):
        claims = [claim for claim in person["claims"] if claim["code"].startswith(PREFIXES.get(item, item))]
        return [(c["start"] if as_outcome and c["start"] is not None else c["date"], c["date"], c) for c in claims]
    met = []
    for rule in DEFINITIONS[item[1:]]:
        fitting = [found for code in rule["codes"] for found in meeting(person, code, as_outcome)]
        fitting = [found for found in fitting if fits(found[2], rule)]
        for chain in combinations(sorted({found[0] for found in fitting}), rule.get("count", 1)):
            is_close = chain[-1] - chain[0] <= rule.get("within", 1000)
            if is_close and all(later - earlier >= rule.get("apart", 0) for earlier, later in pairwise(chain)):
                met += [found for found in fitting if found[0] == chain[-1]]
    return met


def fits(claim, rule):
    return (
        ("setting" not in rule or claim["setting"] == rule["setting"])
        and ("position" not in rule or claim["position"] == 1)
        and ("above" not in rule or claim["value"] > rule["above"])
        and ("at_least" not in rule or claim["value"] >= rule["at_least"])
        and ("at_most" not in rule or claim["value"] <= rule["at_most"])
        and ("below" not in rule or claim["value"] < rule["below"])
    )


def days_met(person, item, as_outcome=False):
    return sorted({(first, last) for first, last, _ in meeting(person, item, as_outcome)})


def is_eligible(person, index, design):
    lookback = range(index - design["lookback"], index)
    start, end = person["enrolled"]
    if start > lookback[0] or end < index or (person["death"] is not None and person["death"] < index):
        return False
    if not design["min_age"] <= person["age"] <= design["max_age"]:
        return False
    has = {
        item: any(n in lookback for n, _ in days_met(person, item)) for item in design["include"] + design["exclude"]
    }
    if not all(has[item] for item in design["include"]) or any(has[item] for item in design["exclude"]):
        return False
    ever = design["include_ever"] + design["exclude_ever"]
    if [item for item in ever if any(n < index for n, _ in days_met(person, item))] != design["include_ever"]:
        return False
    earlier, washout = days_met(person, design["outcome"], as_outcome=True), design["washout"]
    if any(first < index <= last for first, last in earlier):
        return False
    if design.get("index_codes") == "@stay" and design["index_every"]:
        earlier, washout = [(first, last) for first, last in earlier if last < index - 1], washout or 0
    return not any(first < index and (washout is None or index - first <= washout) for first, _ in earlier)


def follow(person, index, design):
    """The label, days and event, or None for someone who is left out."""
    outcomes = [first for first, _ in days_met(person, design["outcome"], as_outcome=True)]
    last_seen = min(LAST, person["enrolled"][1])
    for today in range(index, last_seen + 1):
        if today in outcomes:
            return int(today - index < design["horizon"]), today - index, 1
        if today == person["death"]:
            return 0, today - index, 2
    label = 0 if last_seen + 1 >= index + design["horizon"] else None
    return (label, last_seen - index, 0) if last_seen >= index else None


def slowly(person, design):
    indexes = [20]
    if "index_codes" in design:
        indexes = [number + 1 for number, _ in days_met(person, design["index_codes"])]
        indexes = indexes if design["index_every"] else indexes[:1]
    for index in indexes:
        if is_eligible(person, index, design) and (result := follow(person, index, design)):
            window = range(index - design["lookback"], index - design["gap"])
            yield day(index), (result, {(day(c["date"]), c["code"]) for c in person["claims"] if c["date"] in window})


def random_design(rng):
    index = rng.choice(["@stay", "@stay", "@diabetes", "@pressure", None])
    return {
        **({"index_codes": index, "index_every": rng.random() < 0.7} if index else {"index_date": day(20)}),
        "outcome": rng.choice(["@failure", "@failure", "@either", "@death", "I50.1"]),
        "include": rng.choice([[], [], ["@diabetes"], ["@diabetes", "I10"]]),
        "exclude": rng.choice([[], ["@low"]]),
        "include_ever": rng.choice([[], [], ["@pressure"]]),
        "exclude_ever": rng.choice([[], ["@normal"]]),
        "min_age": rng.choice([0, 65]),
        "max_age": rng.choice([80, 100]),
        "lookback": rng.randint(8, 16),
        "gap": rng.randint(0, 2),
        "horizon": rng.randint(1, 12),
        "washout": rng.choice([None, 0, 5]),
    }


def frames(everyone):
    claims = pl.DataFrame(
        [
            {"patient_id": who, **c, "date": day(c["date"]), "start": day(c["start"])}
            for who, p in everyone.items()
            for c in p["claims"]
        ],
        infer_schema_length=None,
    )
    is_lab = pl.col("value").is_not_null()
    claims = claims.rename({"start": "start_date"}).with_columns(
        unit=pl.when(is_lab).then(pl.lit("%")),
        code_system=pl.when(is_lab).then(pl.lit("LAB")).otherwise(pl.lit("ICD10CM")),
    )
    patients = [{"patient_id": who, "age": p["age"], "death_date": day(p["death"])} for who, p in everyone.items()]
    spans = [(who, *map(day, p["enrolled"])) for who, p in everyone.items()]
    spans = pl.DataFrame(spans, schema=["patient_id", "start_date", "end_date"], orient="row")
    return {"cohort": claims, "patients": pl.DataFrame(patients), "enrolment": spans}


@pytest.mark.parametrize("seed", range(20))
def test_a_study_agrees_with_a_plain_loop(seed, monkeypatch):
    monkeypatch.setattr(building, "SHARD_ENTRIES", 900 if seed % 4 == 0 else 10**6)
    rng = random.Random(seed)
    everyone, design = {f"p{number}": random_person(rng) for number in range(300)}, random_design(rng)
    found = prepare(**frames(everyone), definitions=DEFINITIONS, data_end=day(LAST), **design)
    result = ["label", "followup_days", "event"]
    actual = {
        key: (rows.select(result).row(0), set(rows.drop_nulls("code").select("date", "code").rows()))
        for key, rows in found.cohort.partition_by("patient_id", "index_date", as_dict=True).items()
    }
    assert actual == {(who, index): kept for who, p in everyone.items() for index, kept in slowly(p, design)}
    kept = dict(found.flow.filter(pl.col("step").str.ends_with("kept")).select("unit", "count").rows())
    assert kept == {"events": found.cohort["code"].count(), "patients": len(actual)}
