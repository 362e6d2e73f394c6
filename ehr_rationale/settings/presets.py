"""Defaults that follow from the method, the preset and the kind of data."""

from collections.abc import Mapping
from typing import Any

from ehr_rationale.settings.training import NO_CAP

# For the default model's encoder.
_NECESSITY = {"epochs": 8, "patience": 2, "layers": 1, "learning_rate": 3e-3}
_TEXT = {
    "encoder": "sentence-transformers/all-MiniLM-L6-v2", "window": 128, "screen": False, "epochs": 3, "patience": 3,
    "batch_size": 4, "learning_rate": 1e-3, "weight_decay": 0.01, "objective": "equation3", "budget": 0.1,
    "max_flips": 4, "refit_unfiltered": False, "averaging": 0.1, "explainer_epochs": 1, "query_side": "auto",
}  # fmt: skip
# For documents that each come with a question or a statement to check. The encoder has already learned entailment.
_QUERIES = {
    "encoder": "cross-encoder/nli-deberta-v3-xsmall", "rationale_unit": "sentence", "explainer_epochs": 0,
    "tuned_layers": 6, "pooling": "start", "epochs": 1, "batch_size": 16, "matcher": _TEXT["encoder"],
}  # fmt: skip
_PAPERS = {
    "token_per": "event", "codes_only": True, "share_eras": False, "hierarchy": False, "keep_positions": True,
    "pooling": "start", "screen": False, "objective": "equation3", "budget": 0.1, "epochs": 10, "patience": 3,
    "max_flips": None, "dropout": 0.1, "weight_decay": 0.0, "refit_unfiltered": False, "learning_rate": 5e-4,
    "batch_size": 256, "averaging": 0.0, "explainer_epochs": None,
}  # fmt: skip
_EXPRED_PAPER = {"wildcards": True, "batch_size": 16, "pretrained_learning_rate": 1e-5}


def defaults_for(chosen: Mapping[str, Any], text: bool) -> dict[str, Any]:
    is_paper, has_queries = chosen.get("preset") == "paper", text and chosen.get("preset") == "queries"
    method = chosen.get("method", "expred" if has_queries else "causal")
    defaults: dict[str, Any] = {"method": method}
    if method == "vib" or (method == "causal" and chosen.get("objective", "necessity") != "necessity"):
        defaults |= {"budget": 0.1}
    elif method == "causal" and not (text or is_paper):
        defaults |= _NECESSITY
    if text:
        defaults |= _TEXT | {"keep_positions": method != "expred"}
    if text and method == "expred" and not is_paper:
        defaults |= {"rationale_unit": "auto"}
    if has_queries:
        defaults |= _QUERIES
    if is_paper:
        defaults |= _PAPERS
    if is_paper and text:
        defaults |= {"window": 512, "query_side": "first"}
    if is_paper and method == "expred":
        defaults |= _EXPRED_PAPER
    if method == "expred" and (text or is_paper):
        defaults |= {"budget": NO_CAP}
    return defaults
