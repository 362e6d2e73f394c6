"""Train, validation and test for documents."""

from dataclasses import replace

import polars as pl

from ehr_rationale.reading.cells import values
from ehr_rationale.settings import Settings
from ehr_rationale.study.splits import with_splits, with_validation
from ehr_rationale.text.documents import Document


def with_document_splits(documents: list[Document], settings: Settings) -> list[Document]:
    """Where no split is given it comes from the text itself, so that copies of a passage stay together."""
    given = values.splits(pl.Series([document.split for document in documents], dtype=pl.String), "The split field")
    frame = pl.DataFrame({"patient_id": [" ".join(document.words) for document in documents], "split": given})
    splits = with_validation(with_splits(frame, settings.design), settings.design.split_seed)["split"]
    return [replace(document, split=split) for document, split in zip(documents, splits, strict=True)]
