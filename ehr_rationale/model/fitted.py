"""A trained model, in memory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ehr_rationale.errors import InputError
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.model.card import Card
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.tokens.examples import Examples
from ehr_rationale.tokens.rationalizer import Rationalizer

if TYPE_CHECKING:
    from ehr_rationale.text.words import TextTokenizer


@dataclass(frozen=True)
class Model:
    card: Card
    tokenizer: "CodeTokenizer | TextTokenizer"
    method: Rationalizer  # the scorecard itself, where there is no network
    scorecard: Scorecard | None = None

    @property
    def codes(self) -> CodeTokenizer:
        if not isinstance(self.tokenizer, CodeTokenizer):
            raise InputError("This run was trained on text. Give it --text, or choose another --run.")
        return self.tokenizer

    @property
    def words(self) -> "TextTokenizer":
        if isinstance(self.tokenizer, CodeTokenizer):
            raise InputError("This run was trained on claims. Give it --cohort, or choose another --run.")
        return self.tokenizer

    def applied(self, examples: Examples) -> Examples:
        """The tokenizer's examples, as the method takes them."""
        return examples if self.scorecard is None else self.scorecard.applied(examples)
