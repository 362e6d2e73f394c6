"""A sentence encoder that gives each word its meaning in context. It is never trained."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

from ehr_rationale.arrays import Array
from ehr_rationale.model.networks.kernels import quick_scoring
from ehr_rationale.model.networks.pretrained import SPARE_POSITIONS, fetch, pretrained_config
from ehr_rationale.tokens.likeness import Words
from ehr_rationale.tokens.words import load_pieces

MOST_PIECES = 256  # of one sentence
TEXTS_AT_ONCE = 8  # few, so that those of like length waste little on padding


class Matcher:
    def __init__(self, source: str | Path, device: torch.device) -> None:
        self._pieces, config = load_pieces(source), pretrained_config(str(source), dropout=0.0)
        self._model = fetch(AutoModel, str(source), config=config, dtype=torch.float32).to(device).eval()
        self._most = min(MOST_PIECES, config.max_position_embeddings - SPARE_POSITIONS)

    def save(self, folder: Path) -> None:
        self._pieces.save_pretrained(folder)
        self._model.save_pretrained(folder)

    def vectors(self, texts: Sequence[Words]) -> list[Array]:
        options = {"is_split_into_words": True, "split_special_tokens": True, "truncation": True}
        spelled = self._pieces([list(text) for text in texts], max_length=self._most, **options)
        ids = spelled["input_ids"]
        states: dict[int, Array] = {}
        order = sorted(range(len(texts)), key=lambda number: len(ids[number]))
        for start in range(0, len(order), TEXTS_AT_ONCE):
            numbers = order[start : start + TEXTS_AT_ONCE]
            states |= dict(zip(numbers, self._read([torch.tensor(ids[number]) for number in numbers]), strict=True))
        return [_by_word(states[number], spelled.word_ids(number), len(text)) for number, text in enumerate(texts)]

    @torch.no_grad()
    def _read(self, texts: list[Tensor]) -> Array:
        """[texts, pieces, width]"""
        ids = nn.utils.rnn.pad_sequence(texts, batch_first=True).to(self._model.device)
        mask = nn.utils.rnn.pad_sequence(list(map(torch.ones_like, texts)), batch_first=True).to(ids.device)
        with quick_scoring(ids):
            return np.asarray(self._model(input_ids=ids, attention_mask=mask).last_hidden_state.cpu())


def _by_word(states: Array, word_of: list[int | None], count: int) -> Array:
    """[count, width]: the direction of the sum of each word's pieces. Start and separator belong to no word."""
    totals = np.zeros((count, states.shape[1]), np.float32)
    for state, word in zip(states, word_of, strict=False):
        if word is not None:
            totals[word] += state
    return np.asarray(totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(min=1e-9))
