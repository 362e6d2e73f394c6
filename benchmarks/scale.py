"""Time and peak memory of whole commands on simulated cohorts of growing size, each in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.results import Results

BARE_POLARS = """
import sys, polars as pl
pl.read_parquet(sys.argv[1]).sort("patient_id", "date").group_by("patient_id").agg("code", "date")
"""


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


def measure(patients: int, folder: Path, prepare_only: bool, results: Results) -> None:
    cohort, run = folder / "cohort.parquet", folder / "run"
    command("simulate", "--patients", patients, "--out", cohort)
    events = pl.scan_parquet(cohort).select(pl.len()).collect().item()

    def report(name: str, seconds: float, cpu: float | None = None, gigabytes: float | None = None) -> None:
        cells = {"Seconds": f"{seconds:.1f}", "CPU seconds": f"{cpu:.1f}" if cpu else ""}
        size = {"Patients": f"{patients:,}", "Events": f"{events / 1e6:.1f}M"}
        results.add({**size, "Step": name, **cells, "Peak GB": f"{gigabytes:.2f}" if gigabytes else ""})

    report("prepare", *command("prepare", "--cohort", cohort, "--out", folder / "prepared.parquet"))
    if prepare_only:
        return
    report("bare Polars read, sort and group", *cost("-c", BARE_POLARS, cohort))
    report("train, one epoch a stage", *command("train", "--cohort", cohort, "--epochs", 1, "--out", run))
    report("of which the first epoch", json.loads((run / "summary.json").read_text())["history"][0]["seconds"])
    report("predict", *command("predict", "--run", run, "--cohort", cohort, "--out", folder / "risks.parquet"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", type=int, nargs="*", default=[40_000, 400_000])
    parser.add_argument("--prepare-only", action="store_true", help="for sizes that bare Polars cannot hold")
    args, results = parser.parse_args(), Results()
    for patients in args.patients:
        with tempfile.TemporaryDirectory() as folder:
            measure(patients, Path(folder), args.prepare_only, results)


if __name__ == "__main__":
    main()
