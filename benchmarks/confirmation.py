"""How often `drivers` confirms a code that is no cause, how many causes it finds, and whether its intervals hold."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, logit

import ehr_rationale
from benchmarks.results import Results
from ehr_rationale.runs.run import Run
from ehr_rationale.simulation.diagnoses import Diagnoses
from ehr_rationale.simulation.recipe import Recipe
from ehr_rationale.simulation.simulator import Sample

EVENTS = 40


def true_effects(sample: Sample, diagnoses: Diagnoses, run: Path) -> dict[str, float]:
    """For each cause: the mean of what it adds to the true risk, over the patients who are shown it."""
    people, numbers = sample.patients.with_row_index("patient"), diagnoses.roles["causes"]
    active = sample.causes.join(people, on="patient_id").select(
        "patient", code=pl.col("code").replace_strict(numbers, range(len(numbers)))
    )
    reasons = Run.open(run).predictions().select("patient_id", "rationale").explode("rationale").unnest("rationale")
    shown = reasons.collect().join(people, on="patient_id")
    risks, whole, effects = people["true_risk"].to_numpy(), diagnoses.log_odds(active, len(people)), {}
    for number, code in enumerate(numbers):
        added = whole - diagnoses.log_odds(active.filter(pl.col("code") != number), len(people))
        rows = shown.filter(code=code)["patient"].to_numpy()
        if len(rows):
            effects[code] = float(np.mean((risks - expit(logit(risks) - added))[rows]))
    return effects


def shuffled(cohort: pl.DataFrame, seed: int) -> pl.DataFrame:
    labels = cohort.select("patient_id", "label").unique(maintain_order=True)
    return cohort.drop("label").join(labels.with_columns(pl.col("label").shuffle(seed)), on="patient_id")


def measure(patients: int, seed: int, folder: Path) -> dict[str, int]:
    recipe = Recipe(patients=patients, events=EVENTS, disease="random" if seed % 2 else "ga", seed=seed)
    sample, diagnoses = ehr_rationale.simulate(**recipe.model_dump(exclude_unset=True)), Diagnoses(recipe)
    run = ehr_rationale.train(sample.cohort, out=folder / f"run-{seed}")
    truth = pl.col("code").replace_strict(true_effects(sample, diagnoses, run), default=0.0)
    found = ehr_rationale.drivers(run).with_columns(
        truth=truth, is_cause=pl.col("code").is_in(diagnoses.roles["causes"]) & pl.col("course").is_null()
    )
    tested, confirmed = found.drop_nulls("held_out_effect"), found.filter("confirmed")
    cause_of = {cause.proxy: cause.code for cause in diagnoses.causes if cause.proxy}
    proxies = found.filter(pl.col("code").is_in(list(cause_of))).select("code", "twins").rows()
    unrelated = ehr_rationale.drivers(run, cohort=shuffled(sample.cohort.filter(split="test"), seed))
    audit = Run.open(run).summary["faithfulness"]["smuggling"]["verdict"]
    return {
        "Causes": len(diagnoses.causes),
        "Listed": len(found),
        "Listed, no cause": len(found.filter(~pl.col("is_cause"))),
        "Confirmed": len(confirmed),
        "Confirmed, no cause": len(confirmed.filter(~pl.col("is_cause"))),
        "Intervals": len(tested),
        "Holding the truth": len(tested.filter(pl.col("truth").is_between("effect_low", "effect_high"))),
        "Proxies listed": len(proxies),
        "With their cause as twin": sum(cause_of[code] in [twin["code"] for twin in twins] for code, twins in proxies),
        "Confirmed on shuffled test labels": int(unrelated["confirmed"].sum()),
        **{f"Audit {verdict}": int(audit == verdict) for verdict in ("passed", "inconclusive", "failed")},
    }


def trained_on_noise(patients: int, seed: int, folder: Path) -> dict[str, int]:
    cohort = shuffled(ehr_rationale.simulate(patients, events=EVENTS, seed=seed).cohort, seed)
    run = ehr_rationale.train(cohort, out=folder / f"shuffled-{seed}", audit=False)
    return {
        "Confirmed": int(ehr_rationale.drivers(run)["confirmed"].sum()),
        "Called no better than chance": not Run.open(run).card.outcome.beats_chance,
    }


def summary(rows: list[dict[str, int]]) -> dict[str, object]:
    total = {name: sum(row[name] for row in rows) for name in rows[0]}
    found = total["Confirmed"] - total["Confirmed, no cause"]
    return total | {
        "False discovery rate": statistics.fmean(row["Confirmed, no cause"] / max(1, row["Confirmed"]) for row in rows),
        "Power": found / total["Causes"],
        "Power among those listed": found / (total["Listed"] - total["Listed, no cause"]),
        "Coverage": total["Holding the truth"] / total["Intervals"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=20)
    parser.add_argument("--shuffled", type=int, default=5, help="further cohorts, trained on shuffled labels")
    parser.add_argument("--patients", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=200, help="of the first cohort")
    args, each, rows = parser.parse_args(), Results(), []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(args.seed, args.seed + args.cohorts):
            rows.append(measure(args.patients, seed, Path(folder)))
            each.add({"Seed": seed} | rows[-1])
        print()
        Results().add(summary(rows))
        print()
        noise = Results()
        for seed in range(args.seed, args.seed + args.shuffled):
            noise.add({"Seed, shuffled": seed} | trained_on_noise(args.patients, seed, Path(folder)))


if __name__ == "__main__":
    main()
