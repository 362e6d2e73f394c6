"""Risks when people leave: against a simulation's truth, or on a real cohort against the observed rates by decile."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

import ehr_rationale
from benchmarks.accuracy import beside_rivals
from benchmarks.results import Results

HORIZON = 365


def simulated(patients: int, seed: int, folder: Path) -> dict[str, float]:
    """Half are lost, the ill sooner. The other model is fitted as most are: without the controls who left."""
    cohort, _, people = ehr_rationale.simulate(patients, events=60, censored=0.5, horizon=HORIZON, seed=seed)
    is_case = (pl.col("event") == 1) & (pl.col("followup_days") < HORIZON)
    followed = cohort.filter(is_case | (pl.col("followup_days") >= HORIZON))
    labelled = followed.with_columns(label=is_case.cast(pl.Int8)).drop("event", "followup_days")
    runs = {
        "Time to event": ehr_rationale.train(cohort, time_to_event=True, horizon=HORIZON, out=folder / "all"),
        "Leavers dropped": ehr_rationale.train(labelled, out=folder / "followed"),
    }
    test = cohort.filter(split="test").drop("event", "followup_days")
    risks = {name: ehr_rationale.predict(test, run=run)["risk"] for name, run in runs.items()}
    risks = {"True mean risk": people.filter(split="test")["true_risk"]} | risks
    return {name: float(values.to_numpy().mean()) for name, values in risks.items()}


def real(args: argparse.Namespace, folder: Path) -> None:
    design = {"time_to_event": True, "horizon": args.horizon}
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
        for seed in range(args.seeds):
            results.add({"Seed": seed} | simulated(args.size, seed, Path(folder) / str(seed)))


if __name__ == "__main__":
    main()
