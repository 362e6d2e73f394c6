"""Time and peak memory of whole commands on simulated cohorts of growing size, each in a process of its own."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.results import Results

BARE_POLARS = """
import sys, polars as pl
pl.read_parquet(sys.argv[1]).sort("patient_id", "date").group_by("patient_id").agg("code", "date")
"""
STUDY = """
outcome = ["@admission"]
index_codes = ["@admission"]
index_every = true
exclude = ["@smoker"]
min_age = 60
lookback = 365
horizon = 30

[definitions]
admission = [{ codes = ["*"], setting = "inpatient" }]
smoker = [
    { codes = ["F17"], setting = "inpatient", position = "principal" },
    { codes = ["F17"], setting = "outpatient", count = 2, apart = 30 },
]
"""
DAYS_PER_STAY = 40  # of days with a claim
READINGS_PER_DAY = 8  # which gives a patient about as many readings as a stay in intensive care


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def cost(*arguments: object) -> Cost:
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    # Linux gives kilobytes.
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def command(*arguments: object) -> Cost:
    return cost("-m", "ehr_rationale", *arguments)


class Trial:
    """The steps timed on one file."""

    def __init__(self, cohort: Path, patients: int, results: Results) -> None:
        self._cohort, self._results = cohort, results
        events = pl.scan_parquet(cohort).select(pl.len()).collect().item()
        self._size = {"Patients": f"{patients:,}", "Events": f"{events / 1e6:.1f}M"}

    def report(self, name: str, seconds: float, cpu: float | None = None, gigabytes: float | None = None) -> None:
        cells = {"Seconds": f"{seconds:.1f}", "CPU seconds": f"{cpu:.1f}" if cpu else ""}
        self._results.add({**self._size, "Step": name, **cells, "Peak GB": f"{gigabytes:.2f}" if gigabytes else ""})

    def prepare(self, name: str, *options: object) -> None:
        out = self._cohort.with_name("prepared.parquet")
        self.report(name, *command("prepare", "--cohort", self._cohort, *options, "--out", out))

    def bare_polars(self) -> None:
        self.report("bare Polars read, sort and group", *cost("-c", BARE_POLARS, self._cohort))

    def train_and_predict(self) -> None:
        cohort, run = self._cohort, self._cohort.with_name("run")
        self.report("train, one epoch a stage", *command("train", "--cohort", cohort, "--epochs", 1, "--out", run))
        for epoch in json.loads((run / "summary.json").read_text())["history"][:1]:
            self.report("of which the first epoch", epoch["seconds"])
        risks = cohort.with_name("risks.parquet")
        self.report("predict", *command("predict", "--run", run, "--cohort", cohort, "--out", risks))


def add_stays(source: Path, target: Path) -> None:
    """Unlabelled claims, in which some days with a claim end a stay of up to a week."""
    day = pl.col("date").cast(pl.Int64)
    is_stay = (pl.col("patient_id").str.slice(1).cast(pl.Int64) * 7 + day) % DAYS_PER_STAY == 0
    claims = (
        pl.scan_parquet(source)
        .with_row_index()
        .with_columns(
            setting=pl.when(is_stay).then(pl.lit("inpatient")).otherwise(pl.lit("outpatient")),
            position=1 + pl.col("index") % 3,
            start_date=pl.when(is_stay).then(day - day % 7).cast(pl.Date),
        )
    )
    claims.drop("index", "label", "index_date").sink_parquet(target)


def add_times(source: Path, target: Path) -> None:
    """Each day's reading becomes several, three hours apart and a little different."""
    hours = pl.LazyFrame({"hour": range(1, 24, 24 // READINGS_PER_DAY)})
    readings = pl.scan_parquet(source).drop_nulls("value").join(hours, how="cross")
    readings = readings.with_columns(
        date=pl.col("date").cast(pl.Datetime) + pl.duration(hours="hour"),
        value=pl.col("value") * (1 + 0.002 * pl.col("hour").sin()),
    )
    readings.drop("hour").sink_parquet(target)


def derived(source: Path, change: Callable[[Path, Path], None]) -> Path:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    target = source.with_name("derived.parquet")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        worker.submit(change, source, target).result()
    return target


def measure(patients: int, folder: Path, args: argparse.Namespace, results: Results) -> None:
    cohort = folder / "cohort.parquet"
    labs = ["--measurements", "--events", 10] if args.readings else []
    command("simulate", "--patients", patients, *labs, "--out", cohort)
    trial = Trial(derived(cohort, add_times) if args.readings else cohort, patients, results)
    trial.prepare("prepare")
    if not args.prepare_only:
        trial.bare_polars()
    if args.study:
        (folder / "study.toml").write_text(STUDY)
        trial = Trial(derived(cohort, add_stays), patients, results)
        trial.prepare("prepare, with settings and stays")
        trial.prepare("prepare, with definitions and every discharge", "--config", folder / "study.toml")
    elif not args.prepare_only:
        trial.train_and_predict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", type=int, nargs="*", help="[default: 40000 400000; with --readings, 12000 120000]")
    parser.add_argument("--prepare-only", action="store_true", help="for sizes that bare Polars cannot hold")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--study", action="store_true", help="in place of training, prepare a readmission study")
    kinds.add_argument("--readings", action="store_true", help="timed lab readings in place of diagnoses")
    args, results = parser.parse_args(), Results()
    for patients in args.patients or ([12_000, 120_000] if args.readings else [40_000, 400_000]):
        with tempfile.TemporaryDirectory() as folder:
            measure(patients, Path(folder), args, results)


if __name__ == "__main__":
    main()
