"""From format 2 to format 3. There the scorecard was a `screen`, and the default model two networks behind it."""

from typing import Any

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.model.card import Card
from ehr_rationale.scorecard.curves import bent, occurrence
from ehr_rationale.scorecard.scorecard import Layout, Rule, unsigned
from ehr_rationale.tokens.examples import READINGS

CURVES = (*occurrence(365, (45, 180, 365)), *bent(*READINGS))
_LAYER_PARTS = {
    "query_key_value": "self_attn.in_proj_", "attended": "self_attn.out_proj.", "attention_norm": "norm1.",
    "widen": "linear1.", "narrow": "linear2.", "output_norm": "norm2.",
}  # fmt: skip


def settings(saved: dict[str, Any]) -> dict[str, Any]:
    training = {name: value for name, value in saved["training"].items() if name != "anchor"}
    own = {name: value for name, value in training.pop("necessity", {}).items() if name != "sufficiency_share"}
    return saved | {"training": training | {"scorecard": training.get("scorecard", own)}}


def card(saved: dict[str, Any]) -> dict[str, Any]:
    training = saved["settings"]["training"]
    is_default = (training["method"], training["objective"]) == ("causal", "necessity")
    return saved | {"settings": settings(saved["settings"]), "network": "selector" if is_default else "method"}


def _renamed(name: str) -> str:
    if ".transformer.layers." in name:
        for old, new in _LAYER_PARTS.items():
            name = name.replace(f".{old}.", f".{new}")
    return name.replace("screen.", "scorecard.", 1) if name.startswith("screen.") else name


def weights(saved: dict[str, Array]) -> dict[str, Array]:
    arrays = {_renamed(name): own for name, own in saved.items()}
    if (marked := arrays.get("scorecard.marked")) is not None:
        signs, limits = unsigned(len(marked))
        arrays |= {"scorecard.considered": np.zeros_like(marked), "scorecard.signs": signs, "scorecard.limits": limits}
    return arrays


def layout(arrays: dict[str, Array], of: Card) -> Layout:
    """The rule only accounts for what was left out. The selector has the last word."""
    threshold, floor, focus = (float(arrays.get(f"method.{name}", 0)) for name in ("threshold", "floor", "focus"))
    training = of.settings.training
    rule = Rule(
        threshold=max(threshold, floor),
        focus=focus,
        budget=training.budget,
        raising_only=training.scorecard.raising_only,
    )
    return Layout(curves=CURVES, courses=(), rule=rule)


def profile(saved: dict[str, Any]) -> dict[str, Any]:
    # It kept each feed's share of the effects, and refused its loss from 2% as we do from 5% of patients.
    shares = {name: min(1, 2.5 * share) for name, share in saved.pop("reliance").items()}
    # It counted from the start of an event's day, and we count from its end.
    for days in saved["distributions"].get("recency", {}).values():
        days |= {"cuts": [cut - 1 for cut in days["cuts"]], "mean": days["mean"] - 1, "median": days["median"] - 1}
    return saved | {"harms": {"without": {"all codes": 1} | shares}} if shares else saved
