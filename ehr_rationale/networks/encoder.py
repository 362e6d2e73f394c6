"""The one caller of a transformer. Input longer than a window is read window by window."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.bert import SmallBert, Windows
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.embeddings import FactEmbedding
from ehr_rationale.networks.windows import BODY, PADDING, QUERY_FIRST, QUERY_LAST, START, read_compactly
from ehr_rationale.tokens.examples import UNKNOWN

if TYPE_CHECKING:
    from ehr_rationale.networks.pretrained import PretrainedEncoder

# With BERT's usual spread, so narrow a network stays linear and learns nothing that the screen has not.
SPREAD, SCREENED_SPREAD = 0.02, 0.15


class Encoding(NamedTuple):
    tokens: Tensor  # [B, T, width]
    pooled: Tensor  # [B, width]


def pretrained_encoder(blueprint: Blueprint) -> "PretrainedEncoder | None":
    """Hugging Face's library is slow to import, so that waits until one of its encoders is wanted."""
    if blueprint.config is None:
        return None
    from ehr_rationale.networks.pretrained import PretrainedEncoder

    return PretrainedEncoder(blueprint)


class Encoder(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self._settings, self._start = blueprint.settings.network, blueprint.space.start
        spread = SCREENED_SPREAD if blueprint.settings.screen else SPREAD
        self.transformer = pretrained_encoder(blueprint) or SmallBert(self._settings, spread)
        self.width = self.transformer.width
        self.embedding = None
        if blueprint.vector_rows is not None:
            is_screened = blueprint.settings.screen
            width = self.width if isinstance(self.transformer, SmallBert) else self.transformer.vector_width
            self.embedding = FactEmbedding(blueprint.vector_rows, blueprint.space, width, is_screened)
        self._is_query_last = self.embedding is None and blueprint.settings.text.query_side == "last"

    def forward(self, batch: Batch, keep: Tensor | None = None) -> Encoding:
        """`keep` [B, U] in [0, 1] is the attention mask. Without it every real token is read."""
        weights = batch.real.float() if keep is None else batch.per_token(keep.float())  # [B, T]
        # The start token and the query, which no mask touches.
        prefix_ids = nn.functional.pad(batch.query, (1, 0), value=self._start)
        prefix_real = prefix_ids != UNKNOWN
        (count, length), lead = weights.shape, prefix_ids.shape[1]
        size = min(length, self._settings.window)
        per_example = -(-length // size)

        def laid_out(prefix: Tensor, body: Tensor) -> Tensor:
            """[B * windows, lead + size, ...]: every window has the same prefix."""
            if per_example > 1:
                padded = nn.functional.pad(body, (0, 0) * (body.dim() - 2) + (0, per_example * size - length))
                prefix, body = prefix.repeat_interleave(per_example, 0), padded.reshape(-1, size, *body.shape[2:])
            return torch.cat([prefix, body], 1)

        has_query = prefix_real[:, 1:].any(1, keepdim=True).long()
        windows = Windows(
            vectors=laid_out(*self._vectors(prefix_ids.clamp(min=0), batch)),
            mask=laid_out(prefix_real.float(), weights),
            positions=laid_out(*self._positions(prefix_real, batch)),
            segments=laid_out(torch.zeros_like(prefix_ids), has_query.expand(-1, length)),
            is_soft=keep is not None,
        )
        if isinstance(self.transformer, SmallBert):
            states = self.transformer(windows)
        else:
            states = self._read_pretrained(windows, laid_out(prefix_real, batch.real), lead, per_example)
        states = states.unflatten(0, (count, per_example))
        tokens = states[:, :, lead:].flatten(1, 2)[:, :length]
        if self._settings.pooling == "start":
            return Encoding(tokens, self._start_state(states, windows.mask[:, lead:].unflatten(0, (count, -1))))
        total = (states[:, 0, :lead] * prefix_real[..., None]).sum(1) + (tokens * weights[..., None]).sum(1)
        return Encoding(tokens, total / (prefix_real.sum(1) + weights.sum(1))[:, None])

    def _read_pretrained(self, windows: Windows, real: Tensor, lead: int, per_example: int) -> Tensor:
        parts = torch.full_like(windows.segments, BODY)
        parts[:, 0], parts[:, 1:lead] = START, QUERY_LAST if self._is_query_last else QUERY_FIRST
        parts = parts.masked_fill(~real, PADDING)
        wanted = (parts == BODY).any(1)
        wanted[::per_example] = True  # the first window is read for its query, even with nothing else in it
        if self._is_query_last:
            windows = self._with_query_last(windows, parts)
        return read_compactly(self.transformer, windows, parts, wanted)

    @staticmethod
    def _with_query_last(windows: Windows, parts: Tensor) -> Windows:
        """The query is the second text, after the separator that it starts with."""
        in_query, in_body = parts == QUERY_LAST, parts == BODY
        body = (windows.positions - in_query.sum(1, keepdim=True)) * in_body
        query = (body.amax(1, keepdim=True) + in_query.cumsum(1)) * in_query
        return windows._replace(positions=body + query, segments=(in_query & (in_query.cumsum(1) > 1)).long())

    @staticmethod
    def _start_state(states: Tensor, weights: Tensor) -> Tensor:
        """The start token's state, as in BERT. Of several windows, each counts by what it holds."""
        shares = weights.sum(-1) + 1e-6 * (torch.arange(weights.shape[1], device=weights.device) == 0)
        return (states[:, :, 0] * shares[..., None]).sum(1) / shares.sum(1, keepdim=True)

    def _vectors(self, prefix_ids: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.embedding is not None:
            return self.embedding.prefix(prefix_ids, batch), self.embedding(batch)
        assert not isinstance(self.transformer, SmallBert)
        return self.transformer.word_vectors(prefix_ids), self.transformer.word_vectors(batch.ids)

    def _positions(self, prefix_real: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.embedding is not None and not self._settings.keep_positions:
            # A set of dated facts: a position would tell the predictor how much history is hidden.
            return torch.zeros_like(prefix_real, dtype=torch.long), torch.zeros_like(batch.ids)
        places = batch.positions if self._settings.keep_positions else torch.ones_like(batch.ids).cumsum(1) - 1
        body = places % self._settings.window + prefix_real.sum(1, keepdim=True)
        return prefix_real.cumsum(1) - 1, body.clamp(max=self.transformer.position_count - 1)
