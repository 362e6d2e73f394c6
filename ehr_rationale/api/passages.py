"""`explain` for text: the passage, its rationale, and each phrase's effect."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.api.text_scoring import as_asked, check_queries
from ehr_rationale.errors import InputError
from ehr_rationale.metrics.rationales import spans_of
from ehr_rationale.model.fitted import Model
from ehr_rationale.reading.sources.frames import Input
from ehr_rationale.reports.passage import Passage, Phrase
from ehr_rationale.reports.wording import near_matches
from ehr_rationale.run_files import DOCUMENTS
from ehr_rationale.runs.models import load_model
from ehr_rationale.runs.run import Run
from ehr_rationale.text.documents import Document, read_documents
from ehr_rationale.tokens.examples import GROUP, UNIT


def _document(run: Run, model: Model, name: str, text: Input | None) -> Document:
    if text is None:
        ids = run.scan(DOCUMENTS).select("id").collect().to_series()
        rows = run.scan(DOCUMENTS).filter(id=name).collect().iter_rows(named=True)
        found = [Document(where=f"Document {name}", sources=[], **row) for row in rows]
    else:
        documents = read_documents(text, model.card.settings)
        ids, found = pl.Series([d.id for d in documents]), [d for d in documents if d.id == name]
    if not found:
        raise InputError(f"There is no document {name}. {near_matches(name, ids)} For new text, give --text.")
    return found[0]


def explain_document(
    run: Run, name: str, text: Input | None, without: list[str], options: Mapping[str, Any]
) -> Passage:
    model = as_asked(load_model(run.model_folder), options)
    tokenizer, document = model.words, _document(run, model, name, text)
    check_queries(model, [document])
    unwanted = {word.lower() for word in without}
    if absent := unwanted - {word.lower() for word in document.words}:
        raise InputError(f"Document {name} has no word '{min(absent)}' to remove.")
    document = document.keep(np.array([word.lower() not in unwanted for word in document.words]))
    examples, units = tokenizer.examples([document]), tokenizer.units(document)
    selection = model.method.select(examples)
    kept = selection.kept[examples.unit_starts()]
    # Neighbouring words make one phrase, but each sentence has an effect of its own.
    is_by_sentence = model.card.settings.training.selects_sentences
    phrases = [(int(unit), int(unit) + 1) for unit in np.flatnonzero(kept)] if is_by_sentence else spans_of(kept)
    spans = [np.searchsorted(units, phrase).tolist() for phrase in phrases]
    numbers = np.searchsorted([end for _, end in phrases], examples.column(UNIT), side="right")
    # Words between phrases get numbers of their own, so that removing a phrase leaves them alone.
    grouped = examples.with_columns(**{GROUP: np.where(selection.kept, numbers, len(phrases))})
    scores, outcome = model.method.score(grouped, selection), model.card.outcome
    chances, reduced = outcome.chances(scores.logits)[0], outcome.chances(scores.logits_without)
    best = int(chances.argmax())
    return Passage(
        id=name,
        query=document.query,
        words=document.words,
        label=document.label,
        prediction=tokenizer.classes[best],
        probabilities=dict(zip(tokenizer.classes, chances.tolist(), strict=True)),
        rationale=[
            Phrase(start, end, " ".join(document.words[start:end]), float(chances[best] - rest[best]))
            for (start, end), rest in zip(spans, reduced, strict=True)
        ],
    )
