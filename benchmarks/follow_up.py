"""Risks when people leave: against a simulation's truth, or on a real cohort against the observed rates by decile."""

import argparse
import datetime as dt
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import ehr_rationale
from benchmarks.accuracy import beside_rivals
from benchmarks.results import Results

HORIZON, OUTCOME, VISITS = 365, "H35.3134", 40
CUT = dt.date(2024, 9, 30)  # the day of the extract. Index dates are in 2023
Delay = Callable[[np.random.Generator, int], np.ndarray]
# The share who leave within the horizon, and the days that claims take to be paid.
EXTRACTS: dict[str, tuple[float, Delay]] = {
    "40% leave": (0.4, lambda rng, count: np.zeros(count)),
    "Paid 60 days late": (0, lambda rng, count: np.full(count, 60)),
    "Paid 60 days late on average": (0, lambda rng, count: rng.exponential(60, count)),
    "Both": (0.4, lambda rng, count: rng.exponential(60, count)),
}


def as_claims(history: pl.DataFrame, people: pl.DataFrame, delay: Delay, seed: int) -> dict[str, Any]:
    """What an insurer would hold: visits go on after the index date, and the outcome is one more code."""
    rng = np.random.default_rng(seed)
    ended = pl.col("index_date") + pl.duration(days="followup_days")
    people = people.with_columns(end_date=pl.when(pl.col("event") != 1).then(ended), ended=ended)
    visits = pl.concat([people] * VISITS).with_columns(days=rng.integers(2 * HORIZON, size=VISITS * len(people)))
    visits = visits.with_columns(date=pl.col("index_date") + pl.duration(days="days"), code=pl.lit("Z00.00"))
    visits = visits.filter(pl.col("date") <= pl.col("end_date").fill_null(CUT))
    outcomes = people.filter(event=1).with_columns(date="ended", code=pl.lit(OUTCOME))
    claims = pl.concat(frame.select("patient_id", "date", "code") for frame in (history, visits, outcomes))
    paid = pl.col("date") + pl.duration(days=pl.lit(pl.Series(delay(rng, len(claims)).astype(int))))
    return {
        "cohort": claims.filter(paid <= CUT),
        "patients": people.select(
            "patient_id", "index_date", "split", "age", death_date=pl.when(event=2).then("ended")
        ),
        "enrolment": people.select("patient_id", "end_date", start_date=dt.date(2019, 1, 1)),
    }


def simulated(patients: int, extract: str, seed: int, folder: Path) -> dict[str, object]:
    """The ill leave sooner, and one in twenty dies first."""
    leaving, delay = EXTRACTS[extract]
    history, _, people = ehr_rationale.simulate(patients, events=60, case_rate=0.2, censored=leaving, seed=seed)
    files = as_claims(history, people, delay, seed)
    run = ehr_rationale.train(**files, outcome=OUTCOME, horizon=HORIZON, out=folder)
    risks = ehr_rationale.predict(history.filter(split="test").drop("event", "followup_days"), run=run)["risk"]
    return {"True mean risk": people.filter(split="test")["true_risk"].mean(), "Mean risk": risks.mean()}


def real(args: argparse.Namespace, folder: Path) -> None:
    design = {"horizon": args.horizon}
    run = ehr_rationale.train(args.cohort, patients=args.patients, out=folder, **design)
    figures = ehr_rationale.evaluate(run, min_count=1)  # so that no tenths are joined
    Results().add(beside_rivals(figures))
    print()
    deciles = Results()
    for number, decile in enumerate(figures["deciles"], 1):
        deciles.add({"Tenth": number, "Mean risk": decile["risk"], "Aalen-Johansen": decile["aalen_johansen"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, nargs="?", help="without one, simulated cohorts")
    parser.add_argument("--patients", type=Path, help="with followup_days and event")
    parser.add_argument("--horizon", type=int, default=3652)
    parser.add_argument("--size", type=int, default=20_000, help="of a simulated cohort")
    parser.add_argument("--seeds", type=int, default=3)
    args, results = parser.parse_args(), Results()
    with tempfile.TemporaryDirectory() as folder:
        if args.cohort:
            real(args, Path(folder) / "run")
            return
        for number, (extract, seed) in enumerate(product(EXTRACTS, range(args.seeds))):
            results.add(
                {"Extract": extract, "Seed": seed} | simulated(args.size, extract, seed, Path(folder) / str(number))
            )


if __name__ == "__main__":
    main()
