"""The parts of a saved model that can be read without torch."""

from pathlib import Path

import polars as pl

from ehr_rationale.facts.vocabulary import Vocabulary
from ehr_rationale.manifest import damaged, read_versioned, unseal
from ehr_rationale.model.card import Card
from ehr_rationale.runs import format_1

MANIFEST, VOCABULARY = "model.json", "vocabulary.parquet"


def is_format_1(folder: Path) -> bool:
    return bool(read_versioned(folder / MANIFEST)["format"] == 1)


def sealed_files(folder: Path) -> list[str]:
    return list(read_versioned(folder / MANIFEST)["files"])


def read_card(folder: Path) -> Card:
    content = unseal(folder / MANIFEST)
    try:
        return Card.model_validate(
            format_1.card(content["card"], folder) if content["format"] == 1 else content["card"]
        )
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{MANIFEST} does not describe a model") from error


def read_vocabulary(folder: Path) -> Vocabulary:
    table = pl.read_parquet(folder / VOCABULARY, glob=False)
    return Vocabulary(format_1.vocabulary(table, folder) if is_format_1(folder) else table)
