"""Pages set against what a simulation planted."""

import json
from pathlib import Path
from typing import Any

import polars as pl


def reasons(scores: pl.DataFrame) -> pl.DataFrame:
    """One row for each reason shown."""
    return scores.select("patient_id", "rationale").explode("rationale").unnest("rationale").drop_nulls("code")


def _pairs(rows: pl.DataFrame, scores: pl.DataFrame) -> set[tuple[Any, ...]]:
    return set(rows.join(scores, on="patient_id", how="semi").select("patient_id", "code").iter_rows())


def against_causes(scores: pl.DataFrame, causes: pl.DataFrame) -> dict[str, float]:
    """A reason is no cause when its code sets nobody's label. F1 asks whether it set this patient's."""
    shown, true, codes = _pairs(reasons(scores), scores), _pairs(causes, scores), set(causes["code"])
    return {
        "F1": 2 * len(shown & true) / (len(shown) + len(true)),
        "No cause": sum(code not in codes for _, code in shown) / max(1, len(shown)),
    }


def against_true_risks(scores: pl.DataFrame, patients: pl.DataFrame) -> dict[str, float]:
    both = scores.join(patients.select("patient_id", "true_risk"), on="patient_id")
    held = pl.col("true_risk").is_between(pl.col("risk_low"), pl.col("risk_high")).mean()
    width = (pl.col("risk_high") - pl.col("risk_low")).median()
    figures = both.select(**{"Range holds": held, "Range's width": width}).row(0, named=True)
    return {name: value for name, value in figures.items() if value is not None}


def against_files(scores: pl.DataFrame, cohort: Path) -> dict[str, float]:
    """From the files that `simulate` writes beside a cohort, if there are any."""
    causes, patients = (cohort.with_name(f"{cohort.stem}_{name}.parquet") for name in ("causes", "patients"))
    if not causes.exists():
        return {}
    figures = against_causes(scores, pl.read_parquet(causes))
    roles = json.loads(cohort.with_name(f"{cohort.stem}_roles.json").read_text())
    planted = [*roles["proxies"], *roles.get("shortcuts", {}).values()]
    figures["Proxies"] = float(reasons(scores)["code"].is_in(planted).to_numpy().mean())
    return figures | (against_true_risks(scores, pl.read_parquet(patients)) if patients.exists() else {})
