"""A sentence encoder that gives each word its meaning in context. It is never trained."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

from ehr_rationale.arrays import Array
from ehr_rationale.networks.configs import SPARE_POSITIONS, pretrained_config
from ehr_rationale.text.hub import fetch
from ehr_rationale.text.likeness import Words
from ehr_rationale.text.words import load_pieces

MOST_PIECES = 256
PARTS_AT_ONCE = 8  # few, so that those of like length waste little on padding
_IN_PARTS = {
    "is_split_into_words": True, "split_special_tokens": True, "truncation": True, "return_overflowing_tokens": True,
}  # fmt: skip


class SentenceEncoder:
    def __init__(self, source: str | Path, device: torch.device) -> None:
        self._pieces, config = load_pieces(source), pretrained_config(str(source), dropout=0.0)
        self._model = fetch(AutoModel, source, config=config, dtype=torch.float32).to(device).eval()
        self._most = min(MOST_PIECES, config.max_position_embeddings - SPARE_POSITIONS)

    def save(self, folder: Path) -> None:
        self._pieces.save_pretrained(folder)
        self._model.save_pretrained(folder)

    def vectors(self, texts: Sequence[Words]) -> list[Array]:
        """A text of more than MOST_PIECES is read in parts."""
        spelled = self._pieces([list(text) for text in texts], max_length=self._most, **_IN_PARTS)
        ids, width = spelled["input_ids"], self._model.config.hidden_size
        totals = [np.zeros((len(text), width), np.float32) for text in texts]
        order = sorted(range(len(ids)), key=lambda part: len(ids[part]))
        for start in range(0, len(order), PARTS_AT_ONCE):
            parts = order[start : start + PARTS_AT_ONCE]
            for part, states in zip(parts, self._read([torch.tensor(ids[part]) for part in parts]), strict=True):
                _add_pieces(totals[spelled["overflow_to_sample_mapping"][part]], states, spelled.word_ids(part))
        return [total / np.linalg.norm(total, axis=1, keepdims=True).clip(min=1e-9) for total in totals]

    @torch.no_grad()
    def _read(self, texts: list[Tensor]) -> Array:
        """[texts, pieces, width]"""
        ids = nn.utils.rnn.pad_sequence(texts, batch_first=True).to(self._model.device)
        mask = nn.utils.rnn.pad_sequence(list(map(torch.ones_like, texts)), batch_first=True).to(ids.device)
        return np.asarray(self._model(input_ids=ids, attention_mask=mask).last_hidden_state.cpu())


def _add_pieces(words: Array, states: Array, word_of: list[int | None]) -> None:
    """A word is the sum of its pieces. The start, the separator and padding belong to no word."""
    for state, word in zip(states, word_of, strict=False):
        if word is not None:
            words[word] += state
