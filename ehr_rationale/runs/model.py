"""RUN/model: all that is needed to score new patients or documents, with no network and no pickle."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import numpy as np
import polars as pl
import torch
from safetensors.torch import load_file, save
from scipy.special import expit
from transformers import AutoConfig

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.files import replacing, write_text
from ehr_rationale.model.methods import build_method
from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.networks.encoder import Blueprint
from ehr_rationale.runs.card import MANIFEST, Card
from ehr_rationale.runs.manifest import seal
from ehr_rationale.tokens.facts import CodeTokenizer, Inputs
from ehr_rationale.tokens.vocabulary import Vocabulary
from ehr_rationale.tokens.words import TextTokenizer, load_pieces
from ehr_rationale.training.checkpoint import snapshot

WEIGHTS, VOCABULARY, ENCODER, PIECES = "weights.safetensors", "vocabulary.parquet", "encoder.json", "tokenizer"
_PACKAGES = ("ehr-rat", "torch", "transformers", "accelerate", "polars", "scikit-learn", "numpy")


def versions() -> dict[str, str]:
    return {"python": python_version(), **{name: version(name) for name in _PACKAGES}}


@dataclass(frozen=True)
class Model:
    card: Card
    tokenizer: CodeTokenizer | TextTokenizer
    method: Method

    @property
    def codes(self) -> CodeTokenizer:
        if not isinstance(self.tokenizer, CodeTokenizer):
            raise InputError("This run was trained on text. Give it --text, or choose another --run.")
        return self.tokenizer

    @property
    def words(self) -> TextTokenizer:
        if not isinstance(self.tokenizer, TextTokenizer):
            raise InputError("This run was trained on claims. Give it --cohort, or choose another --run.")
        return self.tokenizer

    def risk(self, logits: Array) -> Array:
        calibration = self.card.calibration
        return np.asarray(expit(calibration.slope * np.diff(logits.astype(float))[:, 0] + calibration.intercept))

    def save(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        with replacing(folder / WEIGHTS) as draft:
            draft.write_bytes(save(snapshot(self.method)))
        write_text(folder / ENCODER, self.method.blueprint.config.to_json_string(use_diff=False))
        if isinstance(self.tokenizer, CodeTokenizer):
            with replacing(folder / VOCABULARY) as draft:
                self.tokenizer.vocabulary.table.write_parquet(draft)
        else:
            self.tokenizer.pieces.save_pretrained(folder / PIECES)
        files = [folder / WEIGHTS, folder / ENCODER, folder / VOCABULARY, *folder.glob(f"{PIECES}/*")]
        seal(folder / MANIFEST, files, {"card": self.card.model_dump(mode="json")})

    @classmethod
    def load(cls, folder: Path, device: torch.device | None = None) -> "Model":
        card = Card.read(folder)
        tokenizer: CodeTokenizer | TextTokenizer
        if card.kind == "codes":
            vocabulary = Vocabulary(pl.read_parquet(folder / VOCABULARY, glob=False))
            tokenizer = CodeTokenizer(vocabulary, Inputs(**card.inputs))
        else:
            tokenizer = TextTokenizer(load_pieces(folder / PIECES), card.classes)
        config = AutoConfig.for_model(**json.loads((folder / ENCODER).read_text(encoding="utf-8")))
        method = build_method(Blueprint(card.settings.training, tokenizer.space, config))
        method.load_state_dict(load_file(folder / WEIGHTS))
        device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        return cls(card, tokenizer, method.to(device).eval())
