"""Each engine can `load` a frame as a table and `run` a statement. `source` is what --cohort takes."""

import os
import sqlite3
import uuid
from contextlib import closing
from urllib.parse import quote

import duckdb
import polars as pl
import pytest
from adbc_driver_postgresql import dbapi

PASSWORD = "s3cr@t/#?:w0rd"
MARKS = {"postgres": pytest.mark.engines, "spark": pytest.mark.engines}


def on(*names):
    """Runs a test once on each of these, as the fixture `engine`."""
    return pytest.mark.parametrize("engine", [pytest.param(n, marks=MARKS.get(n, ())) for n in names], indirect=True)


class DuckDB:
    dialect = "duckdb"

    def __init__(self, path):
        self.source = str(path)

    def load(self, name, frame):
        with duckdb.connect(self.source) as connection:
            connection.register("loaded", frame)
            connection.execute(f'CREATE OR REPLACE TABLE "{name}" AS FROM loaded')

    def run(self, sql):
        with duckdb.connect(self.source) as connection:
            result = connection.sql(sql)
            return None if result is None else result.pl()


class SQLite:
    dialect = "sqlite"

    def __init__(self, path):
        self.source = str(path)

    def load(self, name, frame):
        rows = frame.with_columns(pl.selectors.temporal().cast(pl.String)).rows()
        with closing(sqlite3.connect(self.source)) as connection, connection:
            connection.execute(f'DROP TABLE IF EXISTS "{name}"')
            connection.execute(f'CREATE TABLE "{name}" ({", ".join(f"[{column}]" for column in frame.columns)})')
            connection.executemany(f'INSERT INTO "{name}" VALUES ({", ".join("?" * frame.width)})', rows)

    def run(self, sql):
        with closing(sqlite3.connect(self.source)) as connection:
            cursor = connection.execute(sql)
            names = [column[0] for column in cursor.description]
            return pl.DataFrame(cursor.fetchall(), names, orient="row", infer_schema_length=None)


class Postgres:
    """A new database on the tests' server."""

    dialect = "postgres"

    def __init__(self, port):
        self.server = f"postgresql://analyst:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"
        self.source, name = f"{self.server}/postgres", f"d{uuid.uuid4().hex}"
        self.run(f"CREATE DATABASE {name}")
        self.source = f"{self.server}/{name}"

    def load(self, name, frame):
        signed = frame.with_columns(pl.selectors.unsigned_integer().cast(pl.Int64), pl.col(pl.Enum).cast(pl.String))
        with dbapi.connect(self.source, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(name, signed.to_arrow(), mode="replace")
        self.run(f'ANALYZE "{name}"')

    def run(self, sql):
        with dbapi.connect(self.source, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return pl.DataFrame(cursor.fetch_arrow_table())


class Spark:
    dialect = "spark"

    def __init__(self, folder):
        from pyspark.sql import SparkSession

        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "4g",  # to plan the query, which Spark unfolds at every use of a step
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": str(folder),
            "spark.local.dir": str(folder),
        }
        self.folder, self.session = folder, SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()

    def load(self, name, frame):
        path = self.folder / f"{uuid.uuid4().hex}.parquet"
        frame.with_columns(pl.col(pl.Time).cast(pl.String)).write_parquet(path)  # Spark has no type for a time of day
        self.session.read.parquet(str(path)).createOrReplaceTempView(name)

    def run(self, sql):
        return pl.DataFrame(self.session.sql(sql).toArrow())
