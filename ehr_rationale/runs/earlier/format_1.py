"""From format 1 to format 2."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import safe_open

from ehr_rationale.arrays import Array
from ehr_rationale.facts.spec import MIDDLE_AGE, Demographics
from ehr_rationale.facts.vocabulary import TABLE
from ehr_rationale.model.card import Card
from ehr_rationale.risk.outcome import probability
from ehr_rationale.runs.earlier.format_2 import CURVES
from ehr_rationale.scorecard.curves import baseline_curves
from ehr_rationale.scorecard.interactions import Interactions
from ehr_rationale.settings.training import grouped
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import CONTEXT
from ehr_rationale.vocab.systems import DIAGNOSES, HIERARCHICAL, KEY, canonical, system_name

SHORTLIST_FLOOR = 0.02
RETIRED = ("adaptive_screen", "anchor", "sufficiency_share")
_ROUNDING = 1e-5  # between two scorings of one patient
_LAYER_PARTS = {
    "attention.output.dense": "attended",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "widen",
    "output.dense": "narrow",
    "output.LayerNorm": "output_norm",
}


def settings(saved: dict[str, Any]) -> dict[str, Any]:
    training = {name: value for name, value in saved["training"].items() if name not in RETIRED}
    reading = saved["reading"] | {"source_codes": True}  # it knew nothing of OMOP's concept tables
    return saved | {"reading": reading, "training": grouped(training | {"share_eras": False})}


def _demographics(inputs: dict[str, Any], folder: Path) -> Demographics:
    """Format 1 did not note whether training had anyone of unknown age or sex. A whole run's cohort can tell."""
    known = {"has_age": inputs["has_age"], "sexes": tuple(inputs["sexes"])}
    age, shares = float(MIDDLE_AGE), (1 / max(1, len(known["sexes"])),) * len(known["sexes"])
    lacks_age = lacks_sex = False
    if (examples := folder.parent / "cohort" / "examples.parquet").exists():
        train = pl.read_parquet(examples, glob=False).filter(split="train")
        lacks_age, lacks_sex = train["age"].has_nulls(), not train["sex"].is_in(known["sexes"]).fill_null(False).all()
        age = train.select(pl.col("age").median().fill_null(MIDDLE_AGE)).item()
    else:
        with safe_open(folder / "weights.safetensors", "np") as file:
            lacks_age = bool(file.get_tensor("screen.baseline")[1])
    return Demographics(
        **known,
        usual_age=None if lacks_age or not known["has_age"] else age,
        sex_shares=None if lacks_sex or not shares else shares,
    )


def _failed_audit(run: Path) -> bool:
    """Format 1 kept the verdict with the run's figures, so a model folder on its own cannot tell."""
    if not ((run / "run.json").exists() and (run / "summary.json").exists()):
        return False
    summary = json.loads((run / "summary.json").read_text(encoding="utf-8"))
    return bool((summary.get("faithfulness", {}).get("smuggling") or {}).get("fires"))


def card(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    upgraded = {name: saved[name] for name in ("kind", "classes", "versions")}
    upgraded |= {"settings": settings(saved["settings"]), "outcome": saved["calibration"]}
    if saved["kind"] == "text":
        return upgraded
    inputs = saved["inputs"]
    systems = set(pl.read_parquet(folder / "vocabulary.parquet", glob=False)["code_system"]) & set(DIAGNOSES)
    spec = {name: inputs[name] for name in ("timing", "newest_events", "thin_below")}
    spec |= {"demographics": _demographics(inputs, folder), "shares_eras": False}
    spec |= {"usual_system": systems.pop() if len(systems) == 1 else None}
    return upgraded | {"spec": spec, "failed_audit": _failed_audit(folder.parent)}


def is_own_model(model: dict[str, Any], run: Path) -> bool:
    """A run's manifest did not list its model. But the model's percentiles are risks that the run's patients got."""
    if model["format"] != 1:
        return False
    percentiles = np.array(model["card"]["calibration"].get("percentiles", ()))
    if not len(percentiles):
        return not (run / "cohort").exists()
    saved = pl.scan_parquet(run / "predictions.parquet", glob=False)
    if "risk" not in saved.collect_schema():
        return False
    risks = saved.select(pl.col("risk").sort()).collect()["risk"].to_numpy()
    matches = risks.searchsorted(percentiles + _ROUNDING) - risks.searchsorted(percentiles - _ROUNDING)
    return bool((matches > 0).mean() > 0.5)


def respelled(codes: pl.DataFrame) -> pl.DataFrame:
    """Codes outside ICD have one spelling now, and a model must find them under it."""
    names = [
        (system, code) if system in (*HIERARCHICAL, "") else (system_name(system), canonical(system_name(system), code))
        for system, code in codes.select(pl.col(KEY).fill_null("")).iter_rows()
    ]
    spelled = pl.DataFrame(names, schema=dict.fromkeys(KEY, pl.String), orient="row")
    is_free = spelled.select(pl.struct(KEY).is_first_distinct()).to_series() & codes["code"].is_not_null()
    return codes.with_columns(pl.when(is_free).then(spelled[name]).otherwise(name).alias(name) for name in KEY)


def vocabulary(table: pl.DataFrame, folder: Path) -> pl.DataFrame:
    with safe_open(folder / "weights.safetensors", "np") as file:
        lineage = [
            [token, *filter(None, path[1:])] for token, path in enumerate(file.get_tensor("screen.lineage").tolist())
        ]
    table = respelled(table).with_columns(unit=pl.lit(""), lineage=pl.Series(lineage))
    return pl.concat([pl.DataFrame(schema=TABLE), table], how="diagonal_relaxed").cast(TABLE)


def _screen(old: dict[str, Array]) -> dict[str, Array]:
    """It had the first three of format 2's curves, and a straight line for age."""
    size, bends = len(old["weights"]), baseline_curves(np.zeros((1, CONTEXT))).shape[1] - CONTEXT
    return {
        "weights": np.pad(old["weights"], ((0, 0), (0, len(CURVES) - old["weights"].shape[1]))),
        "variances": np.zeros(size, np.float32),
        "marked": old["marked"],
        "read_as": np.arange(size, dtype=np.int32),
        "baseline": np.insert(old["baseline"], CONTEXT, np.zeros(bends)),
        **vars(Interactions.none(size)),
    }


def _small_bert(old: dict[str, Array]) -> dict[str, Array]:
    """From the names that Hugging Face's BertModel gives the same weights."""
    positions = old["embeddings.position_embeddings.weight"] + old["embeddings.token_type_embeddings.weight"][0]
    new = {"positions.weight": positions}
    for kind in ("weight", "bias"):
        new[f"norm.{kind}"] = old[f"embeddings.LayerNorm.{kind}"]
        for layer in {int(name.split(".")[2]) for name in old if name.startswith("encoder.layer.")}:
            before, after = f"encoder.layer.{layer}", f"layers.{layer}"
            projections = [old[f"{before}.attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
            new[f"{after}.query_key_value.{kind}"] = np.concatenate(projections)
            new |= {f"{after}.{name}.{kind}": old[f"{before}.{part}.{kind}"] for part, name in _LAYER_PARTS.items()}
    return new


def _taken(weights: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): weights.pop(name) for name in list(weights) if name.startswith(prefix)}


def weights(saved: dict[str, Array], of: Card) -> dict[str, Array]:
    old, training = dict(saved), of.settings.training
    has_facts, has_screen, is_pretrained = of.kind == "codes", training.screen, training.network.encoder is not None
    screen = _taken(old, "screen.")
    new: dict[str, Array] = {}
    rows = screen["lineage"] * screen["live"][screen["lineage"]].astype(np.int64)
    for encoder in {match[0] for name in old if (match := re.match(r"\w+\.encoder\.", name))}:
        transformer = _taken(old, f"{encoder}transformer.")
        renamed = (
            {f"model.{name}": value for name, value in transformer.items()}
            if is_pretrained
            else _small_bert(transformer)
        )
        new |= {f"{encoder}transformer.{name}": value for name, value in renamed.items()}
        if has_facts:
            codes = old.pop(f"{encoder}embedding.codes.weight")
            new[f"{encoder}embedding.codes.weight"] = codes[: max(rows.max(), 2) + 1]
        if has_screen:
            new[f"{encoder}embedding.score.weight"] = np.zeros((codes.shape[1], 1), np.float32)
    if votes := _taken(old, "predictor.votes."):
        # A vote owed nothing to the screen's score, which a scale of -1 cancels.
        new["predictor.votes.linear.weight"] = np.pad(votes["weight"], ((1, 0), (0, 0)))
        new["predictor.votes.linear.bias"] = np.r_[-1, votes["bias"]].astype(np.float32)
    if "threshold" in old:
        new["floor"] = np.array(SHORTLIST_FLOOR, np.float32)
        new["margin"], new["focus"] = np.array(0, np.float32), np.array(0, np.float32)
    upgraded = {f"method.{name}": value for name, value in (old | new).items()}
    upgraded |= {"vector_rows": rows} if has_facts else {}
    return upgraded | ({f"screen.{name}": value for name, value in _screen(screen).items()} if has_screen else {})


def regression_risks(table: pl.DataFrame, cohort: Cohort, of: Card) -> Array:
    """The table of weights was the regression itself, and the only rival."""
    from ehr_rationale.study.matrix import presence

    by_code = respelled(cohort.codes).join(
        respelled(table.drop_nulls("code")).unique(KEY), on=KEY, how="left", maintain_order="left"
    )
    *context, intercept = table["weight"].tail(CONTEXT + 1)
    from_codes = presence(cohort) @ by_code["weight"].fill_null(0).to_numpy()
    return probability(from_codes + of.facts.demographics.context(cohort.examples) @ np.array(context) + intercept)
