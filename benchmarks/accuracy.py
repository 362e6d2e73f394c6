"""Test accuracy over seeds, beside the rivals. With --ablate, what each part of the recipe is worth."""

import argparse
import tempfile
from itertools import combinations
from pathlib import Path
from typing import Any

import polars as pl

import ehr_rationale
from benchmarks.results import Results, mean_and_sd
from benchmarks.truth import against_files, reasons
from ehr_rationale.rivals.names import IS_RISK, NAMES
from ehr_rationale.runs.run import Run

RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "no encoder": {"encoder": "none"},
    "raising": {"raising_only": True},
    "full": {"method": "full"},
    "vib": {"method": "vib"},
    "paper": {"preset": "paper"},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "no hierarchy": {"hierarchy": False},
    "no encoder": {"encoder": "none"},
    "facts are free": {"code_price": 0.0},
    "Equation 3, with the scorecard": {"objective": "equation3"},
    "Equation 3 alone": {"objective": "equation3", "screen": False},
}


def beside_rivals(figures: dict[str, Any]) -> dict[str, float]:
    """From what `evaluate` returns."""
    rivals = {NAMES[name]: figures["baselines"][name]["auc"] for name in IS_RISK if name in figures["baselines"]}
    return {"AUC": figures["auc"], "Facts": figures["rationales"]["mean_codes"], **rivals}


def shared_reasons(one: pl.DataFrame, other: pl.DataFrame, by: pl.Expr) -> float:
    """Of the reasons that two models show the same patients, the share that the other model shows too."""
    first, second = (set(reasons(scores).select("patient_id", by).iter_rows()) for scores in (one, other))
    return 2 * len(first & second) / (len(first) + len(second))


def measure(args: argparse.Namespace, options: dict[str, Any], folder: Path) -> dict[str, str]:
    split, measured, scored = "val" if args.ablate else args.split, [], []
    for seed in range(args.seeds):
        inputs = {"patients": args.patients, "config": args.config, "out": folder / str(seed)}
        run = ehr_rationale.train(args.cohort, **inputs, audit=False, seed=seed, **options)
        scored.append(Run.open(run).scores().filter(split=split).collect())
        figures = beside_rivals(ehr_rationale.evaluate(run, split=split))
        measured.append(figures | against_files(scored[-1], args.cohort))
    shared = [{"Seeds share": shared_reasons(*pair, pl.col("code"))} for pair in combinations(scored, 2)]
    return mean_and_sd(measured) | (mean_and_sd(shared) if shared else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--patients", type=Path)
    parser.add_argument("--config", type=Path, help="settings for every run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*RECIPES, *ABLATIONS])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    args, results = parser.parse_args(), Results()
    for name in args.only or (ABLATIONS if args.ablate else ["default"]):
        with tempfile.TemporaryDirectory() as scratch:
            folder = (args.out or Path(scratch)) / name
            results.add({"Recipe": name, **measure(args, (RECIPES | ABLATIONS)[name], folder)})


if __name__ == "__main__":
    main()
