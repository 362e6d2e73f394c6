"""Saving and opening a model's networks, and what a text model reads with."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ehr_rationale.arrays import Array
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.files import write_text
from ehr_rationale.model.card import Card
from ehr_rationale.model.corrected import Corrected
from ehr_rationale.model.fitted import Model
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.devices import chosen_device, own_random_state
from ehr_rationale.networks.methods import build_method
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.methods.corrector import Corrector
from ehr_rationale.runs.earlier.selector import Revised
from ehr_rationale.text.words import TextTokenizer, load_pieces

if TYPE_CHECKING:
    from ehr_rationale.runs.models import SavedModel

ENCODER, PIECES, MATCHER = "encoder.json", "tokenizer", "matcher"


def save_networks(model: Model, folder: Path) -> dict[str, Array]:
    """Writes the files that they need beside their weights, and returns those."""
    method = model.method.encoder if isinstance(model.method, Corrected) else model.method
    assert isinstance(method, Method)
    if (config := method.blueprint.config) is not None:
        write_text(folder / ENCODER, config.to_json_string(use_diff=False))
    if isinstance(model.tokenizer, TextTokenizer):
        model.tokenizer.pieces.save_pretrained(folder / PIECES)
        if model.tokenizer.matcher is not None:
            model.tokenizer.matcher.save(folder / MATCHER)
    arrays = {f"method.{name}": value.cpu().clone().contiguous().numpy() for name, value in method.state_dict().items()}
    rows = method.blueprint.vector_rows
    return arrays if rows is None else arrays | {"vector_rows": rows.copy()}


def _text_tokenizer(folder: Path, card: Card, device: torch.device) -> TextTokenizer:
    from ehr_rationale.networks.sentence_encoder import SentenceEncoder

    settings = card.settings.training.text
    matcher = SentenceEncoder(folder / MATCHER, device) if settings.matcher else None
    return TextTokenizer(load_pieces(folder / PIECES), card.classes, settings, matcher)


def with_networks(saved: "SavedModel", device: torch.device | None) -> Model:
    card, scorecard, device, config = saved.card, saved.scorecard, device or chosen_device(), None
    tokenizer: CodeTokenizer | TextTokenizer
    tokenizer = saved.tokenizer if card.kind == "codes" else _text_tokenizer(saved.folder, card, device)
    if card.settings.training.network.encoder is not None:
        from ehr_rationale.networks.configs import saved_config

        config = saved_config(json.loads((saved.folder / ENCODER).read_text(encoding="utf-8")))
    rows, interactions = saved.arrays("").get("vector_rows"), scorecard.interactions if scorecard else None
    blueprint = Blueprint(card.settings.training, tokenizer.space, rows, config, None, interactions)
    with own_random_state(device):
        method = Revised(blueprint) if card.network == "selector" else build_method(blueprint)
    method.load_state_dict({name: torch.tensor(values) for name, values in saved.arrays("method.").items()})
    method.to(device).eval()
    if isinstance(method, Corrector) and scorecard is not None:
        return Model(card, tokenizer, Corrected(scorecard, method), scorecard)
    return Model(card, tokenizer, method, scorecard)
