"""Runs of earlier formats, as today's code reads them. Nothing else knows of those formats, and no file is changed.

Each function takes what was saved, in any format, and gives today's form of it.
"""

from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.manifest import damaged, read_versioned, unseal
from ehr_rationale.model.card import Card
from ehr_rationale.run_files import MANIFEST, MODEL
from ehr_rationale.runs.earlier import format_1, format_2
from ehr_rationale.schema import PREDICTIONS, RATIONALE
from ehr_rationale.scorecard.scorecard import Layout


def _format(model: Path) -> int:
    return int(read_versioned(model / MANIFEST)["format"])


def settings(saved: dict[str, Any], version: int) -> dict[str, Any]:
    saved = format_1.settings(saved) if version < 2 else saved
    return format_2.settings(saved) if version < 3 else saved


def card(saved: dict[str, Any], model: Path) -> dict[str, Any]:
    saved = format_1.card(saved, model) if _format(model) < 2 else saved
    return format_2.card(saved) if _format(model) < 3 else saved


def vocabulary(table: pl.DataFrame, model: Path) -> pl.DataFrame:
    return format_1.vocabulary(table, model) if _format(model) < 2 else table


def weights(arrays: dict[str, Array], model: Path, of: Card) -> dict[str, Array]:
    arrays = format_1.weights(arrays, of) if _format(model) < 2 else arrays
    return format_2.weights(arrays) if _format(model) < 3 else arrays


def layout(arrays: dict[str, Array], of: Card) -> Layout:
    """For a scorecard that was saved without one."""
    return format_2.layout(arrays, of)


def codes(saved: pl.DataFrame, model: Path) -> pl.DataFrame:
    """A saved cohort's, spelled as its model's are."""
    return format_1.respelled(saved) if _format(model) < 2 else saved


def companions(model: Path) -> list[str]:
    """The model's files that stay as they are when it is saved anew."""
    return [] if _format(model) < 2 else list(read_versioned(model / MANIFEST)["files"])


def check_model(run: Path, version: int) -> None:
    """Later manifests list their model's."""
    if version < 2 and not format_1.is_own_model(unseal(run / MODEL / MANIFEST), run):
        raise damaged(run, "its model folder is another run's")


def summary(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1's auditor was not independent of its model, so its silence shows nothing."""
    if audit := saved.get("faithfulness", {}).get("smuggling"):
        verdict = "failed" if audit["fires"] else "inconclusive"
        saved["faithfulness"]["smuggling"] = {"verdict": verdict, "auditor_whole_auc": None} | audit
    return saved


def profile(saved: dict[str, Any]) -> dict[str, Any]:
    return format_2.profile(saved) if "reliance" in saved else saved


def predictions(saved: pl.LazyFrame) -> pl.LazyFrame:
    """What was not yet worked out is null, or empty."""
    schema = saved.collect_schema()
    if "caution" in schema or "risk" not in schema:
        return saved
    had, blank = dict(schema["rationale"].inner), {"unit": "", "values": [], "also_recorded_as": []}  # type: ignore[attr-defined]
    added = (pl.lit(blank.get(f.name), f.dtype).alias(f.name) for f in RATIONALE.fields if f.name not in had)
    reasons = pl.col("rationale").list.eval(pl.element().struct.with_fields(*added))
    return saved.with_columns(
        reasons, *(pl.lit(None, kind).alias(name) for name, kind in PREDICTIONS.items() if name not in schema)
    )


regression_risks = format_1.regression_risks
