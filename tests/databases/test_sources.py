"""A database gives the same cohort as its export, is never changed, and never gives its password away."""

import datetime as dt
import json
import socket
import traceback
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ehr_rationale import InputError, plan, prepare, train
from ehr_rationale.reading.sources import drivers
from ehr_rationale.reading.sources.addresses import located
from ehr_rationale.reading.sources.frames import remembered
from tests.databases.engines import PASSWORD, on

OMOP = {
    "person": "person_id,year_of_birth,month_of_birth,gender_concept_id 1,1950,3,8507 2,1941,,8532 3,1960,7,8532",
    "observation_period": "person_id,observation_period_start_date,observation_period_end_date "
    "1,2019-01-01,2023-01-01 2,2019-01-01,2023-01-01 3,2019-01-01,2023-01-01",
    "CONDITION_OCCURRENCE": "person_id,condition_concept_id,condition_start_date,condition_source_value,stop_reason "
    "1,20,2020-01-14,I10,x 2,20,2020-02-15,I10, 3,0,2020-03-01,E11.9, 1,11,2021-03-01,K92.2, 3,20,,I10,",
    "measurement": "person_id,measurement_concept_id,measurement_date,measurement_datetime,value_as_number "
    "1,30,2020-01-14,2020-01-14T09:30:00,1.5 2,30,2020-01-15,,0.1",
    "concept": "concept_id,concept_name,vocabulary_id,concept_code 10,Bleeding,SNOMED,100003 11,Ulcer,SNOMED,110003 "
    "20,Hypertension,SNOMED,200003 30,Protein,LOINC,2888-6",
    "concept_ancestor": "ancestor_concept_id,descendant_concept_id,min_levels_of_separation 10,11,1",
    "note": "person_id,note_date,note_text 1,2020-01-14,Well",
}
STUDY = {"outcome": "OMOP:10", "index_date": "2021-01-01", "horizon": 365, "data_end": "2023-01-01"}
CLAIMS = pl.DataFrame(
    {"patient_id": ["007", "8"], "code": ["0389", "4019"], "date": [dt.date(2012, 1, 20)] * 2, "remark": ["a", "b"]}
)
everywhere, with_schemas = on("duckdb", "sqlite", "postgres"), on("duckdb", "postgres")


def codes(source, **options):
    return prepare(source, **options).cohort["code"].to_list()


@everywhere
def test_an_omop_database_gives_the_cohort_of_its_export(engine, write):
    for name, rows in OMOP.items():
        engine.load(name, pl.read_csv(write(rows, f"export/{name}.csv"), try_parse_dates=True))
    exported, found = prepare("export", **STUDY), prepare(engine.source, **STUDY)
    assert dict(found.cohort.select("patient_id", "label").rows()) == {"1": 1, "2": 0, "3": 0}
    assert_frame_equal(found.cohort, exported.cohort)
    assert_frame_equal(found.flow, exported.flow)
    # A table that is named finds the vocabulary beside it, as a file does.
    assert codes(f"{engine.source}/condition_occurrence") == codes("export/CONDITION_OCCURRENCE.csv")
    engine.load("cohort", prepare(CLAIMS).cohort)
    assert_frame_equal(prepare(engine.source, **STUDY).cohort, exported.cohort)


@everywhere
def test_claims_patients_and_enrolment_are_named_tables(engine, ehr_rat):
    engine.load("My claims.2012", CLAIMS)
    engine.load("people", pl.DataFrame({"patient_id": ["007", "8"], "label": [True, False]}))
    engine.load("spans", pl.DataFrame({"patient_id": ["007"], "start_date": "2010-01-01", "end_date": "2014-01-01"}))
    tables = {"--cohort": "My claims.2012", "--patients": "PEOPLE", "--enrolment": "spans"}
    named = [word for option, table in tables.items() for word in (option, f"{engine.source}/{table}")]
    ehr_rat("prepare --index-date 2013-01-01 --lookback 365 --out c.parquet", *named)
    assert pl.read_parquet("c.parquet").select("patient_id", "code", "label").rows() == [("007", "038.9", 1)]
    with pytest.raises(InputError, match=r"no schema or table 'claim'\. It has .*people"):
        prepare(f"{engine.source}/claim")


@with_schemas
def test_two_releases_in_two_schemas_are_never_mixed(engine):
    for schema, code in {"old": "I10", "new": "J45"}.items():
        engine.run(f'CREATE SCHEMA "{schema}"')
        engine.run(f"""CREATE VIEW "{schema}".claims AS SELECT 'a' AS patient_id, '{code}' AS code""")
    with pytest.raises(InputError, match="several schemas: new, old"):
        prepare(engine.source)
    assert [codes(f"{engine.source}/{place}") for place in ("old", "new/claims", "new.claims")] == [
        ["I10"], ["J45"], ["J45"],
    ]  # fmt: skip


@with_schemas
def test_every_type_of_column_keeps_its_value(engine):
    engine.run(
        """CREATE TABLE labs AS SELECT CAST(12345678901234567891 AS NUMERIC(20, 0)) AS patient_id, 'K' AS code,
        CAST('2020-01-14 23:30' AS TIMESTAMPTZ) AS date, CAST(1.5 AS NUMERIC(8, 3)) AS value, CAST(0.1 AS REAL) AS age,
        CAST('infinity' AS DATE) AS death_date, gen_random_uuid() AS "odd ""name", ARRAY[1, 2] AS others"""
    )
    found = prepare(engine.source).cohort.select("patient_id", "date", "value", "age")
    assert found.rows() == [("12345678901234567891", dt.date(2020, 1, 14), 1.5, 0.1)]


def test_only_the_columns_in_use_are_fetched_and_the_file_is_unchanged(duckdb, monkeypatch):
    duckdb.load("claims", CLAIMS)
    before, queries, driver = Path(duckdb.source).read_bytes(), [], drivers.from_duckdb
    monkeypatch.setattr(drivers, "from_duckdb", lambda path, query: queries.append(query) or driver(path, query))
    assert codes(f"duckdb:///{duckdb.source}") == ["038.9", "401.9"]
    (whole,) = [query for query in queries[1:] if "LIMIT" not in query]
    assert '"code"' in whole
    assert "remark" not in whole
    assert Path(duckdb.source).read_bytes() == before


@everywhere
def test_rows_are_numbered_on_from_batch_to_batch(engine, monkeypatch):
    monkeypatch.setattr(drivers, "BATCH_ROWS", 2)
    engine.load("claims", pl.DataFrame({"patient_id": list("abcde"), "code": ["I10"] * 4 + [None]}))
    assert prepare(engine.source).lost_rows.select("row", "reason").rows() == [(5, "no code")]


def test_a_duckdb_file_that_the_caller_has_open():
    with duckdb.connect("open.db") as connection:
        connection.execute("CREATE TABLE claims AS SELECT 'a' AS patient_id, 'I10' AS code")
        assert codes("open.db") == ["I10"]


@on("duckdb", "sqlite")
@pytest.mark.parametrize("kept", [0, 10, 5000])
def test_a_damaged_file_is_named(engine, kept):
    engine.load("claims", pl.concat([CLAIMS] * 500))
    Path(engine.source).write_bytes(Path(engine.source).read_bytes()[:kept])
    with pytest.raises(InputError, match=r"records\.\w+.* Check th"):
        prepare(engine.source)


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://me:{}@127.0.0.1:{}/db",
        "postgres://me:{}@127.0.0.1:{}/db/cdm?sslmode=disable",
        "postgresql+psycopg://me:{}@127.0.0.1:{}/db",
        "jdbc:postgresql://127.0.0.1:{1}/db?user=me&password={0}",
        "postgresql://me:{}@127.0.0.1:{}x/db",
        "postgresql://me:{}@127.0.0.1:{}/db?no_such_option=1",
        "postgresql:/me:{}@127.0.0.1:{}/db",
        "mysql://me:{}@127.0.0.1:{}/db",
        "host=127.0.0.1 port={1} password={0}",
    ],
)
def test_no_error_shows_a_password(uri, ehr_rat):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = uri.format(PASSWORD, closed.getsockname()[1])
        with pytest.raises(InputError, match=r"Cannot read|no database URI") as caught:
            prepare(CLAIMS, patients=uri)
        shown = ehr_rat("prepare --out c.parquet --cohort", uri, fails=True).output
    shown += "".join(traceback.format_exception(caught.value))
    assert "s3cr" not in shown
    assert "w0rd" not in shown
    assert not list(Path().iterdir())


def test_what_is_remembered_of_a_uri_finds_the_same_tables():
    uri = f"postgresql://me:{PASSWORD}@127.0.0.1/db?currentSchema=cdm&sslmode=require"
    assert located(uri).options["password"] == PASSWORD
    assert remembered([uri]) == ["postgresql://127.0.0.1/db/cdm?user=me&sslmode=require"]


@pytest.mark.engines
def test_a_wrong_password(postgres):
    with pytest.raises(InputError, match="password authentication failed"):
        prepare(postgres.source.replace("s3cr", "other"))


@pytest.mark.engines
def test_no_password_in_a_run_a_plan_or_a_log(postgres, small, caplog):
    postgres.load("claims", small.cohort)
    with caplog.at_level("DEBUG"):
        run = train(postgres.source)
    saved = [path.read_bytes() for path in run.rglob("*") if path.is_file()]
    assert not any(
        b"s3cr" in text for text in [*saved, caplog.text.encode(), json.dumps(plan(postgres.source)).encode()]
    )


@pytest.mark.engines
def test_the_connection_cannot_write(postgres):
    postgres.run("CREATE SEQUENCE numbers")
    postgres.run("CREATE VIEW claims AS SELECT nextval('numbers') AS patient_id, 'I10' AS code")
    with pytest.raises(InputError, match="read-only transaction"):
        prepare(postgres.source)


@pytest.mark.engines
def test_a_connection_lost_midway_leaves_nothing(postgres, ehr_rat):
    postgres.run(
        """CREATE VIEW claims AS SELECT n AS patient_id, CASE WHEN n < 900000 THEN 'I10'
        WHEN pg_terminate_backend(pg_backend_pid()) THEN 'J45' END AS code FROM generate_series(1, 1000000) AS n"""
    )
    assert "Check that the server is up" in ehr_rat("prepare --out c.csv --cohort", postgres.source, fails=True).output
    assert not list(Path().iterdir())
