"""A trained model, in memory."""

from dataclasses import dataclass

from ehr_rationale.errors import InputError
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.model.card import Card
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.scorecard.screen import Screen
from ehr_rationale.text.words import TextTokenizer
from ehr_rationale.tokens.examples import Examples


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
