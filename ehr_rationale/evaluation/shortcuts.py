"""The facts that training dropped because their effect differed between sites."""

from typing import Any

from ehr_rationale.facts.vocabulary import FACT, Vocabulary
from ehr_rationale.model.card import Card


def shortcuts(card: Card, vocabulary: Vocabulary) -> list[dict[str, Any]]:
    """Each by name, with its `effects` in log odds by site."""
    names = vocabulary.table.select(*FACT, "description")
    return [names.row(fact.token, named=True) | {"effects": dict(fact.effects)} for fact in card.dropped]
