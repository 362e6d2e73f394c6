"""RUN/model: all that is needed to score new patients or documents, with no network and no pickle."""

import json
from pathlib import Path

import torch
from safetensors.numpy import load_file, save

from ehr_rationale.arrays import Array
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.files import replacing, write_text
from ehr_rationale.manifest import seal
from ehr_rationale.model.card import Card
from ehr_rationale.model.fitted import Model
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.devices import chosen_device
from ehr_rationale.networks.methods import build_method
from ehr_rationale.runs import format_1
from ehr_rationale.runs.cards import MANIFEST, VOCABULARY, is_format_1, read_card, read_vocabulary
from ehr_rationale.scorecard.screen import Screen
from ehr_rationale.text.words import TextTokenizer, load_pieces

WEIGHTS, ENCODER, PIECES, MATCHER = "weights.safetensors", "encoder.json", "tokenizer", "matcher"


def _arrays(model: Model) -> dict[str, Array]:
    state = model.method.state_dict()
    arrays = {f"method.{name}": value.cpu().clone().contiguous().numpy() for name, value in state.items()}
    if model.screen is not None:
        arrays |= {f"screen.{name}": values for name, values in model.screen.arrays().items()}
    if (rows := model.method.blueprint.vector_rows) is not None:
        arrays["vector_rows"] = rows.copy()
    if isinstance(model.tokenizer, CodeTokenizer) and model.tokenizer.vectors is not None:
        arrays["pretrained"] = model.tokenizer.vectors.copy()
    return arrays


def save_model(model: Model, folder: Path) -> None:
    """Whatever the folder already holds, such as the rivals, is sealed with the model."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(folder / WEIGHTS) as draft:
        draft.write_bytes(save(_arrays(model)))
    if (config := model.method.blueprint.config) is not None:
        write_text(folder / ENCODER, config.to_json_string(use_diff=False))
    if isinstance(model.tokenizer, CodeTokenizer):
        with replacing(folder / VOCABULARY) as draft:
            model.tokenizer.vocabulary.table.write_parquet(draft)
    else:
        model.tokenizer.pieces.save_pretrained(folder / PIECES)
        if model.tokenizer.matcher is not None:
            model.tokenizer.matcher.save(folder / MATCHER)
    names = (path.relative_to(folder) for path in folder.rglob("*"))
    files = [folder / name for name in names if name != Path(MANIFEST) and not name.parts[0].startswith(".")]
    seal(folder / MANIFEST, files, {"card": model.card.model_dump(mode="json")})


def _read_arrays(folder: Path, card: Card) -> dict[str, Array]:
    arrays, training = load_file(folder / WEIGHTS), card.settings.training
    if not is_format_1(folder):
        return arrays
    is_pretrained = training.network.encoder is not None
    return format_1.weights(
        arrays, has_facts=card.kind == "codes", has_screen=training.screen, is_pretrained=is_pretrained
    )


def _under(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def _text_tokenizer(folder: Path, card: Card, device: torch.device) -> TextTokenizer:
    from ehr_rationale.networks.matcher import Matcher

    settings = card.settings.training.text
    matcher = Matcher(folder / MATCHER, device) if settings.matcher else None
    return TextTokenizer(load_pieces(folder / PIECES), card.classes, settings, matcher)


def load_model(folder: Path, device: torch.device | None = None) -> Model:
    card, device = read_card(folder), device or chosen_device()
    arrays, training, config = _read_arrays(folder, card), card.settings.training, None
    tokenizer: CodeTokenizer | TextTokenizer
    if card.kind == "codes":
        tokenizer = CodeTokenizer(read_vocabulary(folder), card.facts, arrays.get("pretrained"))
    else:
        tokenizer = _text_tokenizer(folder, card, device)
    if training.network.encoder is not None:
        from ehr_rationale.networks.pretrained import saved_config

        config = saved_config(json.loads((folder / ENCODER).read_text(encoding="utf-8")))
    screen = Screen.of(_under("screen.", arrays)) if training.screen else None
    interactions = screen.interactions if screen else None
    method = build_method(Blueprint(training, tokenizer.space, arrays.get("vector_rows"), config, None, interactions))
    method.load_state_dict({name: torch.tensor(values) for name, values in _under("method.", arrays).items()})
    return Model(card, tokenizer, method.to(device).eval(), screen)
