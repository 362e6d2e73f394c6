"""Seeded extracts and scorecards that are as awkward as can be: few codes, days and weights, so that much is tied."""

import datetime as dt
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from ehr_rationale.api.inputs import Claims
from ehr_rationale.facts.courses import DAY, HOUR, Course, Kind, Side
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import ANY_CODE
from ehr_rationale.model.card import Card
from ehr_rationale.model.fitted import Model
from ehr_rationale.risk.outcome import Outcome
from ehr_rationale.runs.models import save_model
from ehr_rationale.scorecard.curves import baseline_curves, curves_for
from ehr_rationale.scorecard.interactions import Interactions
from ehr_rationale.scorecard.scorecard import Rule, Scorecard
from ehr_rationale.settings import resolve
from ehr_rationale.study.flow import Flow
from ehr_rationale.tokens.examples import CONTEXT

ODD = "O'Neil \"x\" \\' ${spark.app.name} $(y) -- /* % {0} é"
TRAINED = {
    "ICD10CM": ["I50.32", "I50.9", "I10", "E11.9", "E11.65", "N18.4", "J45.909", "Z09"],
    "ICD9CM": ["428.0", "428.32", "401.9"],
    "ICD10PCS": ["0DTJ4ZZ"],
    "ATC": ["C09AA02", "C09CA01", "B01AA03"],
    "HCPCS": ["99213", "99214"],
    "DRUG": ["aspirin", "Zinc", ODD],
}
# Siblings, children, other eras, codes that no table lists, and strangers.
NEW = {
    "ICD10CM": ["I50", "I50.810", "I51.7", "E11.99", "E13.9", "N18.41", "C34.90"],
    "ICD9CM": ["428.9", "428.01", "250.00", "585.4", "E849.0", "V67.9"],
    "ICD10PCS": ["0DTJ0ZZ"],
    "ATC": ["C09DA01"],
    "HCPCS": ["99215"],
    "DRUG": ["unheard of"],
}
READINGS = [("LAB", "K", "mmol/L"), ("LAB", "Glucose", "mg/dL"), ("LAB", "Glucose", "mmol/L"), ("LAB", "GCS", None)]
READINGS += [("LAB", "Sugar", "mg/dL"), ("COST", "paid", None)]
NEW_READINGS = [("LAB", "K", None), ("LAB", "K", "mEq/L"), ("LAB", "Glucose", None), ("LAB", "GCS", "points")]
REVIEW = {
    "concepts": {f"Heart {ODD}": ["I50", "428"], "ACE": ["ATC:C09"], "sugar": ["LAB:Glucose", "LAB:Sugar"]},
    "exclude_codes": ["E11.6", "HCPCS:99214-99215"],
}
# What the extract has, and the study's settings.
SHAPES = {
    "claims": ({"date", "index_date", "age"}, {"lookback": 30, "gap": 2}),
    "labs": ({"date", "index_date", "age", "value", "covariates"}, {"covariates": ["frailty", "home life"], **REVIEW}),
    "stays": ({"date", "time", "index_date", "value"}, {"lookback": "36h", "gap": "1h"}),
    "meds": ({"date", "time", "prediction_time", "age"}, {"lookback": 2}),
    "no index": ({"date"}, {"index_date": "none"}),
    "undated": ({"age"}, {"budget": 0.3, "share_eras": False}),
}


def extract(rng, has, patients, is_new=False):
    known = [(system, code, None) for codes in (TRAINED, *[NEW] * is_new) for system in codes for code in codes[system]]
    measured = READINGS + NEW_READINGS * is_new if "value" in has else []
    facts = pl.DataFrame(known + measured * 3, dict.fromkeys(["code_system", "code", "unit"], pl.String), orient="row")
    hours = 6 if "time" in has else 24 * 4
    people = pl.DataFrame({"patient_id": [f"p{n}" for n in range(patients)], "label": rng.integers(2, size=patients)})
    people = people.with_columns(
        age=pl.Series(rng.integers(1, 95, patients)).set(pl.Series(rng.random(patients) < 0.05), None),
        sex=pl.Series(rng.choice(["female", "male", ""], patients, p=[0.5, 0.45, 0.05])).replace("", None),
        frailty=pl.Series(rng.integers(9, size=patients) / 2).replace(0, None),
        **{"home life": rng.choice(["alone", "it's shared"], patients)},
    )
    start = dt.datetime(2021, 3, 14)
    indexes = pl.DataFrame({"index_date": [start, start + dt.timedelta(hours=3 * hours)]})
    people = people.join(indexes.head(2 if has & {"index_date", "prediction_time"} else 1), how="cross")
    owners = np.repeat(np.arange(len(people)), rng.integers(30, size=len(people)) * (rng.random(len(people)) > 0.05))
    rows = people[owners].hstack(facts[rng.integers(len(facts), size=len(owners))])
    when = pl.lit(start) + pl.duration(hours=pl.Series(rng.integers(-16, 8, len(rows)) * hours // 2))
    values = pl.Series(rng.choice([*range(3, 12), 7.5, 1e5 if is_new else 4], len(rows)))
    has_time, has_value = (pl.Series(rng.random(len(rows)) < share) for share in (0.8, 0.9))
    rows = rows.with_columns(
        date=when.dt.date(),
        time=pl.when(has_time).then(when.dt.time()),
        value=pl.when(has_value, pl.col("code_system").is_in(["LAB", "COST"])).then(values),
    )
    eventless = people.join(rows, on=["patient_id", "index_date"], how="anti")
    # In order of value, which is the order that a query takes where readings have no time.
    rows = pl.concat([rows, eventless], how="diagonal").sort("value")
    if "time" not in has:
        rows = rows.with_columns(pl.col("index_date").dt.date())
    beside = {
        "value": ["unit"],
        "age": ["sex"],
        "prediction_time": ["index_date"],
        "covariates": ["frailty", "home life"],
    }
    wanted = {
        "patient_id",
        "code_system",
        "code",
        "label",
        *has,
        *(name for one in has for name in beside.get(one, ())),
    }
    rows = rows.with_columns(prediction_time="index_date")
    return rows.select(name for name in rows.columns if name in wanted)


def _courses(rng, tokenizer):
    lineage, size = tokenizer.vocabulary.lineage(), len(tokenizer.vocabulary)
    unit = 3 * HOUR if tokenizer.spec.grain == "time" else 2 * DAY

    def side():
        node = int(rng.choice([*range(ANY_CODE + 1, size), *list(tokenizer.vocabulary.scales) * 4]))
        level = int(rng.integers(-1, 2)) * (node in tokenizer.vocabulary.scales)
        return Side(node=node, tokens=np.flatnonzero((lineage == node).any(1)).tolist(), level=level)

    courses = []
    for kind in get_args(Kind) * 2:
        is_alone = kind in ("burst", "return")
        window = unit * int(rng.integers(1, 6)) if is_alone or rng.random() < 0.7 else None
        sides = {"first": side(), "then": None if is_alone else side()}
        courses.append(Course(kind=kind, **sides, window=window, times=int(rng.integers(2, 4)), weight=rng.random()))
    # As in training, a follow-up never wants one itself.
    wanting = {token for course in courses if course.kind == "unfollowed" for token in course.first.tokens}
    courses = [course for course in courses if course.kind != "unfollowed" or wanting.isdisjoint(course.then.tokens)]
    return tuple(sorted(courses, key=lambda course: -course.weight))


def scorecard(rng, tokenizer, budget):
    size, is_measured = len(tokenizer.vocabulary), tokenizer.space.is_measured

    def sparse(*shape, share=0.3):
        return (rng.choice([-0.31, 0.23, 0.47, 0.71], shape) * (rng.random(shape) < share)).astype(np.float32)

    curves = curves_for(2 if tokenizer.spec.grain == "time" else 365, is_measured.any())
    weights = sparse(size, len(curves), share=0.15)[tokenizer.vocabulary.lineage()].sum(1)
    weights[:, [not curve.is_occurrence for curve in curves]] *= is_measured[:, None] / 2
    weights[(rng.random(size) < 0.2) | (np.arange(size) <= ANY_CODE)] = 0
    pairs = sparse(4, 4) - 0.02
    return Scorecard(
        curves=curves,
        weights=weights,
        variances=np.zeros(size, np.float32),
        signs=rng.integers(-1, 2, size).astype(np.int8),
        limits=np.where(is_measured[:, None], rng.choice([0.5, 1, np.inf], (size, 4)), -np.inf).astype(np.float32),
        marked=rng.random(size) < 0.1,
        considered=rng.random(size) < 0.1,
        read_as=np.arange(size, dtype=np.int32),
        baseline=np.r_[sparse(baseline_curves(np.zeros((1, CONTEXT))).shape[1], share=0.8), np.float32(-3)],
        interactions=Interactions(rng.integers(4, size=size), pairs + pairs.T, sparse(4, CONTEXT + 1)),
        courses=_courses(rng, tokenizer) if tokenizer.spec.timing != "none" else (),
        rule=Rule(threshold=0.2123, focus=0.25, budget=budget, raising_only=bool(rng.random() < 0.2)),
    )


def saved_model(shape, seed, folder=Path("model"), **more):
    """A model folder, and a new extract for it. The extract is no prepared one: it has repeats and later events."""
    rng, (has, options) = np.random.default_rng(seed), SHAPES[shape]
    settings = resolve({"encoder": "none", "budget": 4} | options | more)
    cohort = Claims(extract(rng, has, 250)).read(settings, Flow())
    tokenizer = CodeTokenizer.fit(cohort, settings.training)
    if seed % 2:
        known = tokenizer.spec.demographics.model_copy(update={"usual_age": None, "sex_shares": None})
        tokenizer = replace(tokenizer, spec=tokenizer.spec.model_copy(update={"demographics": known}))
    made = scorecard(rng, tokenizer, settings.training.budget)
    outcome = Outcome(slope=0.9, intercept=-0.2)
    card = Card(kind="codes", settings=settings, spec=tokenizer.spec, network="none", outcome=outcome)
    folder.mkdir()
    save_model(Model(card, tokenizer, made, made), folder)
    return folder, extract(rng, has, 150, is_new=True)
