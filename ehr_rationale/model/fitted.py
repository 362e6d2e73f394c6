"""A trained model, in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ehr_rationale.errors import InputError
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.model.card import Card
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.scorecard.screen import Screen
from ehr_rationale.settings.training import NetworkSettings
from ehr_rationale.text.words import TextTokenizer
from ehr_rationale.tokens.examples import Examples

NARROW = 64


@contextmanager
def threads_for(network: NetworkSettings) -> Iterator[None]:
    """A narrow network's matrices are too small to share, and a second thread would only spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if network.encoder is None and network.width <= NARROW else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class Model:
    card: Card
    tokenizer: CodeTokenizer | TextTokenizer
    method: Method
    screen: Screen | None = None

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

    def screened(self, examples: Examples) -> Examples:
        """The tokenizer's examples, as the method takes them."""
        return examples if self.screen is None else self.screen.applied(examples)
