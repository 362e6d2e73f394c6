"""A trained model's results for documents."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from ehr_rationale.api.scoring_options import scoring_settings
from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.model.fitted import Model
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.sources.frames import Input, name_of
from ehr_rationale.settings import chosen_settings, resolve
from ehr_rationale.text.documents import Document, read_documents
from ehr_rationale.text.eraser import AOPC_SHARES, Results
from ehr_rationale.text.queries import require_queries, warn_of_missing_queries
from ehr_rationale.text.splits import with_document_splits
from ehr_rationale.tokens.examples import Examples
from ehr_rationale.tokens.ranking import top_tokens

# Fewer documents than this may well be all of one class.
ENOUGH_TO_VARY = 10


def require_labels(documents: list[Document]) -> None:
    for document in documents:
        if document.label is None:
            raise InputError(f"{document.where} has no label. Give it one, or remove it.")


def as_asked(model: Model, options: Mapping[str, Any]) -> Model:
    """With the reading settings among `options`, and `audit`, the one training setting that bears on scoring."""
    trained, others = model.card.settings, {name: value for name, value in options.items() if name != "audit"}
    audit = chosen_settings({"audit": options.get("audit")}, options.get("config")).get("audit", trained.training.audit)
    training = trained.training.model_copy(update={"audit": resolve({"audit": audit}).training.audit})
    settings = trained.model_copy(update={"training": training})
    settings = settings.model_copy(update={"reading": scoring_settings(others, settings).reading})
    return replace(model, card=model.card.model_copy(update={"settings": settings}))


def documents_for(model: Model, source: Input, split: str | None) -> list[Document]:
    settings = model.card.settings
    documents = read_documents(source, settings)
    if split is not None:
        documents = [d for d in with_document_splits(documents, settings) if d.split == split]
    if not documents:
        raise InputError(f"There is nothing in the {split} split of {name_of(source)}. Choose another --split.")
    check_queries(model, documents)
    return documents


def check_queries(model: Model, documents: list[Document]) -> None:
    if model.card.settings.training.preset == "queries":
        require_queries(documents)
    elif model.card.has_queries:
        warn_of_missing_queries(documents)


def warn_of_one_class(found: Results, what: str) -> None:
    predicted = np.unique(found.chances.argmax(1))
    if len(predicted) == 1 and len(found.documents) >= ENOUGH_TO_VARY:
        log.warning(
            "The model predicts '%s' for all %s %s. Unless they really are alike, it has not learned the task.",
            found.classes[predicted[0]],
            f"{len(found.documents):,}",
            what,
        )


def results(model: Model, documents: list[Document], observer: Observer | None = None) -> Results:
    """With the `audit` setting on, the whole model is run again without, and on only, its top units."""
    settings = model.card.settings.training
    found = scored(model, documents, observer or Observer(), is_audited=settings.audit and settings.method != "full")
    warn_of_one_class(found, "documents")
    return found


def scored(model: Model, documents: list[Document], observer: Observer, *, is_audited: bool) -> Results:
    method, examples = model.method, model.words.examples(documents)
    observer.begin("Scoring documents", total=1 + is_audited * 2 * (1 + len(AOPC_SHARES)))
    selection, starts = method.select(examples), examples.unit_starts()
    units, cuts = list(map(model.words.units, documents)), np.cumsum(examples.total(starts), dtype=int)[:-1]

    def by_word(values: Array) -> list[Array]:
        return [by_unit[own] for by_unit, own in zip(np.split(values[starts], cuts), units, strict=True)]

    chances = model.card.outcome.chances(method.logits(method.shown(examples, selection)))
    kept, scores = by_word(selection.kept), by_word(expit(selection.scores, dtype=float))
    plain = Results(documents, model.card.classes, chances, kept, scores)
    observer.advance()
    if not is_audited:
        return plain
    masks = [selection.kept, *(top_tokens(examples, selection.scores, share) for share in AOPC_SHARES)]

    def rerun(reduced: Examples) -> Array:
        return model.card.outcome.chances(method.predict(reduced))

    without = np.stack([rerun(examples.keep(~mask)) for mask in observer.counting(masks)])
    return replace(
        plain, without=without, only=np.stack([rerun(examples.keep(mask)) for mask in observer.counting(masks)])
    )
