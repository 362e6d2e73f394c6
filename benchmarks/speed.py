"""What a user waits for, against boosted trees and against a second core, as ratios from one run. Linux only."""

import argparse
import os
import shlex
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from benchmarks.results import Results
from benchmarks.scale import Cost, command, cost

REPEATS = 3


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Child processes inherit the limit, and their libraries size their pools by it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def report(results: Results, name: str, ours: float, theirs: float) -> None:
    cells = {"Seconds": f"{ours:.1f}", "Against": f"{theirs:.1f}", "Ratio": f"{ours / theirs:.2f}"}
    results.add({"Measure": name, **cells})


def training(cohort: Path, peer: list[str], run: Path, results: Results) -> None:
    with on_cores(1):
        trees, alone = cost(*peer, cohort), command("train", "--cohort", cohort, "--out", run)
    report(results, "`train` against LightGBM alone, processor time", alone.cpu_seconds, trees.cpu_seconds)
    with on_cores(2):
        paired = command("train", "--cohort", cohort, "--out", run.with_name("again"))
    report(results, "`train` on one core against two, by the clock", alone.seconds, paired.seconds)


def one_patient(cohort: Path, run: Path, results: Results) -> None:
    def typical(costs: Iterator[Cost]) -> float:
        return statistics.median(one.seconds for one in costs)

    events = pl.scan_parquet(cohort)
    patient, code = events.select("patient_id", "code").drop_nulls().head(1).collect().row(0)
    own, risks = run.with_name("patient.parquet"), run.with_name("risks.csv")
    events.filter(patient_id=patient).sink_parquet(own)
    torch_import = typical(cost("-c", "import torch") for _ in range(REPEATS))
    for name, words in {
        "`explain`": ["explain", patient],
        "`explain --without`": ["explain", patient, "--without", code],
        "`predict` for one patient": ["predict", "--cohort", own, "--out", risks, "--allow-unfamiliar"],
    }.items():
        seconds = typical(command(*words, "--run", run) for _ in range(REPEATS))
        report(results, f"{name} against importing torch", seconds, torch_import)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a tidy Parquet file with dates and a split")
    parser.add_argument("--peer", default="-m benchmarks.trees", help="Python's arguments, before the cohort")
    args, results = parser.parse_args(), Results()
    with tempfile.TemporaryDirectory() as folder:
        training(args.cohort, shlex.split(args.peer), Path(folder) / "run", results)
        one_patient(args.cohort, Path(folder) / "run", results)


if __name__ == "__main__":
    main()
