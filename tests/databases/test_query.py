"""An exported query is the same model as `predict`, on every engine."""

import itertools
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import sqlglot

from ehr_rationale import InputError, export, predict, prepare, train
from ehr_rationale.exporting.dialects import UNTESTED
from ehr_rationale.runs.run import Run
from tests.databases.comparing import assert_same
from tests.databases.engines import MARKS, DuckDB, on
from tests.databases.random_models import SHAPES, saved_model

SEEDS = itertools.count()


def queried(engine, table, run, **options):
    engine.load("cohort", table)
    return engine.run(export("score.sql", run=run, dialect=engine.dialect, **options).read_text("utf-8"))


def trials(engine, *shapes):
    return [pytest.param(engine, shape, next(SEEDS), marks=MARKS.get(engine, ())) for shape in shapes]


@pytest.mark.parametrize(
    ("engine", "shape", "seed"),
    [
        *trials("duckdb", *SHAPES),
        *trials("sqlite", "labs", "meds"),
        *trials("postgres", *SHAPES),
        *trials("spark", "labs", "meds"),
    ],
    indirect=["engine"],
)
def test_a_random_model_on_a_random_extract(engine, shape, seed):
    model, table = saved_model(shape, seed)
    # Only an extract can show that there will be prediction times, or name each of the codes that a share counts.
    known = {"cohort": table, "allow_unfamiliar": True} if shape in ("meds", "undated") else {}
    predicted = predict(table, run=model, allow_unfamiliar=True)
    assert_same(predicted, queried(engine, table, model, **known))
    sizes = predicted["rationale"].list.len()
    assert sizes.min() == 0
    assert sizes.max() >= 4


@on("duckdb", "postgres")
def test_a_trained_model_gives_its_saved_risks(engine, measured, measured_run):
    table = prepare(measured.cohort, covariates=["frailty", "housing"]).cohort
    assert_same(pl.read_parquet(measured_run / "predictions.parquet"), queried(engine, table, measured_run))
    header = " ".join(Path("score.sql").read_text("utf-8").partition("WITH")[0].replace("--", "").split())
    assert header.startswith("The risk of geographic atrophy")
    assert "frailty: a number" in header
    assert "cannot make these checks of predict" in header


@pytest.mark.engines
def test_spark_never_gathers_the_patients_in_one_place(spark):
    model, table = saved_model("labs", 1)
    spark.load("cohort", table)
    plan = spark.run(f"EXPLAIN {export('score.sql', run=model, dialect='spark').read_text('utf-8')}").item()
    assert "hashpartitioning(patient_id" in plan
    assert not re.search("SinglePartition|rangepartitioning", plan)


def test_the_untested_dialects_are_their_own_and_say_so():
    model, _ = saved_model("stays", 2, share_eras=False)
    for dialect in UNTESTED:
        sql = export("score.sql", run=model, dialect=dialect).read_text("utf-8")
        tree = sqlglot.parse_one(sql, dialect)
        assert tree.named_selects == ["patient_id", "index_date", "risk", "reasons", "reason_codes"]
        assert "This dialect is untested" in sql
        assert not re.search(r"\b(MILLIS|CLOCK|BYTEWISE|PLAIN|LISTED)\(", sql)


def test_users_text_cannot_leave_the_header(duckdb):
    name = "x\nDROP TABLE cohort; ${env:HOME} */\r'"
    model, table = saved_model("no index", 4, outcome_name=name)
    assert len(queried(duckdb, table, model)) == table["patient_id"].n_unique()
    assert "${" not in Path("score.sql").read_text("utf-8")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"network": "encoder", "encoder_gain": 0.0234}, "--dialect duckdb", "--encoder none.* cost 0.023 of AUC"),
        ({"network": "method"}, "--dialect duckdb", "neural network"),
        ({}, "--dialect oracle", "--dialect: duckdb, postgres"),
        ({}, "", "--dialect: duckdb, postgres"),
    ],
)
def test_what_cannot_be_exported_leaves_no_file(ehr_rat, small_run, monkeypatch, changes, options, message):
    monkeypatch.setattr(Run, "card", Run.open(small_run).card.model_copy(update=changes))
    result = ehr_rat(f"export --out score.sql {options} --run", small_run, fails=True)
    assert re.search(message, " ".join(result.output.split()))
    assert not list(Path().iterdir())


def test_a_concept_whose_codes_cannot_be_listed_needs_the_records(duckdb):
    rng = np.random.default_rng(0)
    codes = rng.choice(["A_ORAL", "A_CREAM", "B_CREAM"], 1500)
    labels = rng.random(len(codes)) < np.where(codes == "A_ORAL", 0.5, 0.1)
    table = pl.DataFrame({"code": codes, "code_system": "DRUG", "label": labels})
    table = table.with_columns(patient_id=pl.format("p{}", pl.row_index()))
    run = train(table, encoder="none", concepts={"Tablets": ["DRUG:*ORAL"]})
    with pytest.raises(InputError, match=r"such as A_ORAL.*Give --cohort"):
        export("score.sql", run=run, dialect="duckdb")
    found = queried(duckdb, table, run, cohort=table)
    assert_same(predict(table, run=run), found)
    assert found["reasons"].str.contains("Tablets").any()


def test_the_manuals_recipe_for_omop(ehr_rat):
    rng, people = np.random.default_rng(0), np.arange(1500)
    # Concept 20 has a common kind, 21, and some that are too rare for the model to know.
    kinds = rng.choice([21, *range(100, 160)], len(people), p=[0.7, *[0.005] * 60])
    is_ill = rng.random(len(people)) < 0.3
    is_case = rng.random(len(people)) < np.where(is_ill, 0.5, 0.05)
    rows = [(person, 30, "2021-11-01") for person in people] + [(person, 30, "2023-11-01") for person in people]
    rows += [(person, kinds[person], "2021-06-01") for person in people[is_ill]]
    rows += [(person, 316139, "2022-06-01") for person in people[is_case]]
    rows = [row for row in rows if row[0] != 0]  # who is scored all the same, while the next has left
    concepts = [20, 21, 30, 316139, *range(100, 160)]
    tables = {
        "person": {"person_id": people, "year_of_birth": 1940 + people % 40, "gender_concept_id": 8507},
        "condition_occurrence": dict(
            zip(["person_id", "condition_concept_id", "condition_start_date"], zip(*rows, strict=True), strict=True)
        ),
        "observation_period": {
            "person_id": people,
            "observation_period_start_date": "2020-01-01",
            "observation_period_end_date": np.where(people == 1, "2023-06-01", "2024-01-01"),
        },
        "concept": {
            "concept_id": concepts,
            "concept_name": [f"Disease {number}" for number in concepts],
            "vocabulary_id": "SNOMED",
            "concept_code": [f"{number}0003" for number in concepts],
        },
        "concept_ancestor": {
            "descendant_concept_id": [21, *range(100, 160)],
            "ancestor_concept_id": 20,
            "min_levels_of_separation": 1,
        },
    }
    database = DuckDB("omop.duckdb")
    for name, columns in tables.items():
        database.load(name, pl.DataFrame(columns))
    manual = (Path(__file__).parents[2] / "docs/databases.md").read_text("utf-8")
    commands, view = (re.search(f"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("sh", "sql"))
    for command in commands.splitlines():
        ehr_rat(command.removeprefix("ehr-rat "))
    found = database.run(view + Path("score.sql").read_text("utf-8"))
    assert_same(predict("omop.duckdb", index_date="2024-01-01"), found)
    assert set(found["patient_id"]) & {"0", "1"} == {"0"}
    assert found["reasons"].str.contains(r"Disease 1\d\d").any()
