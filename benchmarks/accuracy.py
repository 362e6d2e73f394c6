"""Test accuracy over seeds or, with --ablate, what each part of the default recipe is worth on validation."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.metrics import roc_auc_score

import ehr_rationale
from benchmarks.results import Results, mean_and_sd
from ehr_rationale.runs.run import Run

RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "full": {"method": "full"},
    "vib": {"method": "vib"},
    "paper": {"preset": "paper"},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "no ICD hierarchy": {"hierarchy": False},
    "plain lasso screen": {"adaptive_screen": False},
    "no anchor": {"anchor": False},
    "necessity alone": {"sufficiency_share": 0.0},
    "no weight averaging": {"averaging": 0.0},
    "codes are free": {"code_price": 0.0},
    "Equation 3, screened": {"objective": "equation3"},
    "Equation 3, no screen": {"objective": "equation3", "screen": False},
}


def against_causes(scores: pl.DataFrame, cohort: Path) -> dict[str, float]:
    """For a simulated cohort. `stale` is the share of cause codes too old to count that are shown all the same."""
    causes = cohort.with_name(f"{cohort.stem}_causes.parquet")
    if not causes.exists():
        return {}
    roles = json.loads(cohort.with_name(f"{cohort.stem.removesuffix('_shifted')}_roles.json").read_text())

    def pairs(rows: pl.DataFrame) -> set[tuple[Any, ...]]:
        return set(rows.join(scores, on="patient_id", how="semi").select("patient_id", "code").drop_nulls().iter_rows())

    shown = pairs(scores.select("patient_id", "rationale").explode("rationale").unnest("rationale"))
    true = pairs(pl.read_parquet(causes))
    stale = pairs(pl.read_parquet(cohort).filter(pl.col("code").is_in(roles["causes"]))) - true
    return {
        "F1": 2 * len(shown & true) / (len(shown) + len(true)),
        "proxies": sum(code in roles["proxies"] for _, code in shown) / max(1, len(shown)),
        "stale": len(shown & stale) / max(1, len(stale)),
    }


def measure(cohort: Path, split: str, folder: Path, **options: Any) -> dict[str, float]:
    run = ehr_rationale.train(cohort, out=folder, audit=False, **options)
    scores = Run.open(run).scores().filter(split=split).collect()
    figures = {"AUC": roc_auc_score(scores["label"], scores["risk"])}
    shifted = cohort.with_stem(f"{cohort.stem}_shifted")
    if split == "test":
        figures["regression"] = ehr_rationale.evaluate(run)["baselines"]["regression"]["auc"]
        if shifted.exists():
            external = ehr_rationale.evaluate(run, cohort=shifted)
            figures["shifted"] = external["auc"]
            figures["regression, shifted"] = external["baselines"]["regression"]["auc"]
    return figures | {"codes": scores["rationale"].list.len().to_numpy().mean()} | against_causes(scores, cohort)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*RECIPES, *ABLATIONS])
    args = parser.parse_args()
    recipes, split, results = ABLATIONS if args.ablate else RECIPES, "val" if args.ablate else "test", Results()
    for name in args.only or recipes:
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                measure(args.cohort, split, Path(folder) / str(seed), seed=seed, **recipes[name])
                for seed in range(args.seeds)
            ]
        results.add({"Recipe": name, **mean_and_sd(runs)})


if __name__ == "__main__":
    main()
