"""Training on text, and a trained model's results for documents."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.eraser import AOPC_SHARES, Results, label_figures
from ehr_rationale.exports import write_frames
from ehr_rationale.metrics.baselines import tfidf_labels
from ehr_rationale.model.card import Card
from ehr_rationale.model.fitted import Model
from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.methods.scoring import logits_of
from ehr_rationale.model.networks.blueprint import Blueprint
from ehr_rationale.observer import Observer
from ehr_rationale.reading.documents import Document, read_documents
from ehr_rationale.runs.run import DOCUMENTS, PREDICTIONS
from ehr_rationale.runs.workspace import Workspace
from ehr_rationale.schema import SPLITS, TEST, TRAIN, VAL
from ehr_rationale.settings import Settings, resolve
from ehr_rationale.study.documents import with_document_splits
from ehr_rationale.tokens.examples import Examples, Splits
from ehr_rationale.tokens.ranking import top_tokens
from ehr_rationale.tokens.words import TextTokenizer, classes_of, load_pieces
from ehr_rationale.training.fitting import TrainingInput

# Positions kept free for the start token, and for encoders that do not count from zero.
SPARE_POSITIONS = 3


def require_labels(documents: list[Document]) -> None:
    for document in documents:
        if document.label is None:
            raise InputError(f"{document.where} has no label. Give it one, or remove it.")


def documents_for(model: Model, source: Path, split: str | None, options: Mapping[str, Any]) -> list[Document]:
    reading = resolve(
        {name: value for name, value in options.items() if name != "config"}, options.get("config")
    ).reading
    settings = model.card.settings.model_copy(update={"reading": reading})
    documents = read_documents(source, settings)
    if split is not None:
        documents = [d for d in with_document_splits(documents, settings) if d.split == split]
    if not documents:
        raise InputError(f"{source} has nothing in the {split} split. Choose another --split.")
    return documents


def results(model: Model, documents: list[Document], observer: Observer | None = None) -> Results:
    """With the run's `audit` setting on, the whole model is run again without, and on only, its top words."""
    method, examples, observer = model.method, model.words.examples(documents), observer or Observer()
    settings = model.card.settings.training
    is_audited = settings.audit and settings.method != "full"
    observer.begin("Scoring documents", total=1 + is_audited * 2 * (1 + len(AOPC_SHARES)))
    selection, starts = method.select(examples), examples.unit_starts()
    cuts = np.cumsum([len(document.words) for document in documents])[:-1]
    chances = model.card.outcome.chances(method.logits(method.shown(examples, selection)))
    kept, scores = (np.split(values[starts], cuts) for values in (selection.kept, expit(selection.scores, dtype=float)))
    plain = Results(documents, model.card.classes, chances, kept, scores)
    observer.advance()
    if not is_audited:
        return plain
    masks = [selection.kept, *(top_tokens(examples, selection.scores, share) for share in AOPC_SHARES)]

    def rerun(reduced: Examples) -> Array:
        return model.card.outcome.chances(logits_of(method, reduced))

    without = np.stack([rerun(examples.keep(~mask)) for mask in observer.counting(masks)])
    return replace(
        plain, without=without, only=np.stack([rerun(examples.keep(mask)) for mask in observer.counting(masks)])
    )


class TextTask:
    def __init__(self, source: Path, settings: Settings) -> None:
        self._source, self._settings = source, settings

    def read(self, space: Workspace, observer: Observer) -> TrainingInput:
        observer.begin("Reading documents")
        self._documents = with_document_splits(read_documents(self._source, self._settings), self._settings)
        require_labels(self._documents)
        self._parts = {split: [d for d in self._documents if d.split == split] for split in SPLITS}
        classes = classes_of(self._parts[TRAIN])
        if len(classes) < 2 or not self._parts[VAL]:
            raise InputError(
                f"{self._source} has {len(self._parts[VAL])} validation examples, and its training examples have "
                f"{len(classes)} class ({', '.join(classes)}). Training needs two or more, and some to validate on."
            )
        training = self._settings.training
        self._tokenizer = TextTokenizer(load_pieces(str(training.network.encoder)), classes)
        self._tokenizer.labels(self._documents)
        splits = Splits(*(self._tokenizer.examples(self._parts[split]) for split in (TRAIN, VAL)))
        blueprint = Blueprint.new(training, self._tokenizer.space)
        room = (
            blueprint.config.max_position_embeddings - SPARE_POSITIONS - max(part.queries.shape[1] for part in splits)
        )
        network = training.network.model_copy(update={"window": max(4, min(training.network.window, room))})
        training = training.model_copy(update={"network": network})
        self._settings = self._settings.model_copy(update={"training": training})
        return TrainingInput(splits, replace(blueprint, settings=training))

    def close(self) -> None:
        """Nothing runs in the background."""

    def identity(self) -> str:
        return "\n".join(self._tokenizer.classes)

    def evaluate(self, method: Method, space: Workspace, observer: Observer) -> tuple[Model, dict[str, Any]]:
        card = Card(kind="text", settings=self._settings, classes=self._tokenizer.classes)
        model, test = Model(card, self._tokenizer, method), self._parts[TEST]
        rows = [
            {k: v for k, v in asdict(d).items() if k in ("id", "words", "query", "label", "split")}
            for d in self._documents
        ]
        write_frames([pl.DataFrame(rows)], space.path / DOCUMENTS)
        if not test:
            return model, {"evaluation": {"examples": 0}}
        found = results(model, test, observer)
        kept = {"id": [d.id for d in test], "rationale": [np.flatnonzero(words).tolist() for words in found.kept]}
        write_frames(
            [pl.DataFrame(kept, schema={"id": pl.String, "rationale": pl.List(pl.Int64)})], space.path / PREDICTIONS
        )
        observer.begin("Fitting TF-IDF")
        labels = [self._tokenizer.labels(self._parts[split]) for split in SPLITS]
        texts = [[" ".join([d.query, *d.words]) for d in self._parts[split]] for split in SPLITS]
        baseline = label_figures(labels[2], tfidf_labels(texts, labels[0], labels[1]))
        return model, {"evaluation": found.figures(labels[2]) | {"tfidf": baseline}}
