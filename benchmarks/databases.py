"""`prepare` from a database against Parquet, and the exported query against `predict`, on a simulated cohort."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.results import Results
from benchmarks.scale import Cost, command, cost

TO_DUCKDB = """
import sys, duckdb
duckdb.connect(sys.argv[2]).execute("CREATE TABLE claims AS FROM read_parquet(?)", [sys.argv[1]])
"""
TO_POSTGRES = """
import sys, pyarrow.dataset
from adbc_driver_postgresql import dbapi
with dbapi.connect(sys.argv[2], autocommit=True) as connection, connection.cursor() as cursor:
    cursor.adbc_ingest("claims", pyarrow.dataset.dataset(sys.argv[1]), mode="create")
"""
SCORE = """
import sys, pathlib, duckdb
connection = duckdb.connect(sys.argv[1], config={"memory_limit": "2GB"})
connection.read_parquet(sys.argv[2]).create_view("cohort")
connection.sql(pathlib.Path(sys.argv[3]).read_text("utf-8")).write_parquet(sys.argv[4])
"""
TRAINING_PATIENTS = 20_000


def report(results: Results, step: str, spent: Cost, against: Cost) -> None:
    cells = {"Seconds": spent.seconds, "CPU seconds": spent.cpu_seconds, "Peak GB": spent.gigabytes}
    cells["CPU ratio"] = spent.cpu_seconds / against.cpu_seconds
    results.add({"Step": step} | {name: f"{value:.2f}" for name, value in cells.items()})


def compare_sources(claims: Path, postgres: str | None, results: Results) -> None:
    def prepare(source: object) -> Cost:
        return command("prepare", "--cohort", source, "--out", claims.with_name("cohort.parquet"))

    from_parquet, database = prepare(claims), claims.with_suffix(".duckdb")
    report(results, "prepare from Parquet", from_parquet, from_parquet)
    cost("-c", TO_DUCKDB, claims, database)
    report(results, "prepare from DuckDB", prepare(database), from_parquet)
    if postgres:
        cost("-c", TO_POSTGRES, claims, postgres)
        report(results, "prepare from PostgreSQL", prepare(f"{postgres}/claims"), from_parquet)


def compare_scoring(folder: Path, results: Results) -> None:
    """On the cohort that `compare_sources` prepared."""
    cohort, training, run = folder / "cohort.parquet", folder / "training.parquet", folder / "run"
    predicted, queried, query = folder / "predicted.parquet", folder / "queried.parquet", folder / "score.sql"
    command("simulate", "--patients", TRAINING_PATIENTS, "--out", training)
    command("train", "--cohort", training, "--encoder", "none", "--out", run)
    command("export", "--run", run, "--dialect", "duckdb", "--out", query)
    by_predict = command("predict", "--run", run, "--cohort", cohort, "--out", predicted)
    report(results, "predict", by_predict, by_predict)
    report(
        results, "the query in DuckDB", cost("-c", SCORE, folder / "score.duckdb", cohort, query, queried), by_predict
    )
    codes = pl.col("rationale").list.eval(pl.element().struct.field("code")).list.join("; ")
    both = pl.scan_parquet(predicted).select("patient_id", wanted="risk", codes=codes)
    both = both.join(pl.scan_parquet(queried), on="patient_id", how="left")
    is_same = ((pl.col("risk") - pl.col("wanted")).abs() < 1e-5) & (pl.col("codes") == pl.col("reason_codes"))
    same, patients = both.select(is_same.sum(), pl.len()).collect().row(0)
    print(f"\nThe risk and the reasons are the same for {same:,} of {patients:,} patients.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", type=int, nargs="?", default=400_000, help="[default: 400000, for 46M events]")
    parser.add_argument("--postgres", metavar="URI", help="an empty database, in which a table `claims` is made")
    args, results = parser.parse_args(), Results()
    with tempfile.TemporaryDirectory() as folder:
        claims = Path(folder, "claims.parquet")
        command("simulate", "--patients", args.patients, "--out", claims)
        compare_sources(claims, args.postgres, results)
        compare_scoring(Path(folder), results)


if __name__ == "__main__":
    main()
