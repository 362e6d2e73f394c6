"""Training on text."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.api.text_scoring import check_queries, require_labels, results, scored, warn_of_one_class
from ehr_rationale.errors import InputError
from ehr_rationale.exports import write_frames
from ehr_rationale.metrics.class_calibration import slope_and_shifts
from ehr_rationale.model.card import Card
from ehr_rationale.model.fitted import Model
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.configs import SPARE_POSITIONS, pretrained_config
from ehr_rationale.networks.devices import chosen_device
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.sentence_encoder import SentenceEncoder
from ehr_rationale.networks.training.fitting import FitMethod, TrainingInput
from ehr_rationale.observer import Observer, log
from ehr_rationale.reading.sources.frames import Input, name_of
from ehr_rationale.risk.outcome import Outcome
from ehr_rationale.run_files import DOCUMENTS, PREDICTIONS
from ehr_rationale.runs.workspace import Workspace
from ehr_rationale.schema import SPLITS, TEST, TRAIN, VAL
from ehr_rationale.settings import Settings
from ehr_rationale.settings.training import TextSettings, Training
from ehr_rationale.text.documents import Document, read_documents
from ehr_rationale.text.eraser import label_figures
from ehr_rationale.text.queries import require_queries, without_query
from ehr_rationale.text.splits import with_document_splits
from ehr_rationale.text.tfidf import tfidf_labels
from ehr_rationale.text.words import TextTokenizer, classes_of, load_pieces, marks_are_sentences
from ehr_rationale.tokens.examples import Splits

MANY_QUERIES = 20
SAVED_FIELDS = ("id", "words", "query", "label", "split", "sentence_starts")


def _settled(training: Training, train: list[Document], config: Any) -> TextSettings:
    """With each `auto` replaced. An entailment model was trained with its premise first and its hypothesis last."""
    is_entailment = any("entail" in str(name).lower() for name in config.id2label.values())
    found = {
        "rationale_unit": "sentence" if marks_are_sentences(train) else "word",
        "query_side": "last" if is_entailment else "first",
    }
    text = training.text
    text = text.model_copy(update={name: value for name, value in found.items() if getattr(text, name) == "auto"})
    matches_sentences = training.method == "expred" and text.rationale_unit == "sentence"
    return text if matches_sentences else text.model_copy(update={"matcher": None})


def _with_window(training: Training, splits: Splits, config: Any) -> Training:
    room = config.max_position_embeddings - SPARE_POSITIONS - max(part.queries.shape[1] for part in splits)
    wanted = training.text.sentence_window if training.selects_sentences else training.network.window
    network = training.network.model_copy(update={"window": max(4, min(wanted, room))})
    return training.model_copy(update={"network": network})


class TextTask:
    def __init__(self, source: Input, settings: Settings) -> None:
        self._source, self._settings = source, settings

    def run(self, space: Workspace, observer: Observer, fit_method: FitMethod) -> tuple[Model, dict[str, Any]]:
        """Writes the run's files, but for the model itself. Returns that, and the run's summary."""
        method, history = fit_method(self._read(observer), observer)
        model, validation = self._calibrated(method, observer)
        rows = [{name: getattr(document, name) for name in SAVED_FIELDS} for document in self._documents]
        write_frames([pl.DataFrame(rows)], space.path / DOCUMENTS)
        tested = self._test(model, space, observer) if self._parts[TEST] else {"examples": 0}
        return model, {"evaluation": tested, "validation": validation, "history": history}

    def _read(self, observer: Observer) -> TrainingInput:
        observer.begin("Reading documents")
        classes, training = self._read_documents(), self._settings.training
        encoder = str(training.network.encoder)
        pieces, config = load_pieces(encoder), pretrained_config(encoder, training.network.dropout)
        training = training.model_copy(update={"text": _settled(training, self._parts[TRAIN], config)})
        matcher = SentenceEncoder(training.text.matcher, chosen_device()) if training.text.matcher else None
        self._tokenizer = TextTokenizer(pieces, classes, training.text, matcher)
        self._tokenizer.labels(self._documents)
        splits = Splits(*(self._tokenizer.examples(self._parts[split]) for split in (TRAIN, VAL)))
        training = _with_window(training, splits, config)
        self._advise(training)
        self._settings = self._settings.model_copy(update={"training": training})
        return TrainingInput(splits, Blueprint(training, self._tokenizer.space, config=config, pretrained=encoder))

    def _read_documents(self) -> tuple[str, ...]:
        """Returns the classes."""
        self._documents = with_document_splits(read_documents(self._source, self._settings), self._settings)
        require_labels(self._documents)
        if self._settings.training.preset == "queries":
            require_queries(self._documents)
        self._parts = {split: [d for d in self._documents if d.split == split] for split in SPLITS}
        classes = classes_of(self._parts[TRAIN])
        if len(classes) < 2 or not self._parts[VAL]:
            raise InputError(
                f"In {name_of(self._source)} there are {len(self._parts[VAL])} validation examples, and the training "
                f"examples have {len(classes)} class ({', '.join(classes)}). "
                "Training needs two or more, and some to validate on."
            )
        return classes

    def _advise(self, settled: Training) -> None:
        """What could not be said of the settings until the documents were read."""
        asked = self._settings.training
        if settled.preset == "default" and len({d.query for d in self._parts[TRAIN]}) >= MANY_QUERIES:
            log.warning("These documents have queries of their own, for which --preset queries is usually better.")
        if asked.text.rationale_unit != "auto":
            return
        if settled.selects_sentences:
            log.warning("The marks are whole sentences, so sentences are selected, in windows of sentence_window.")
        elif asked.text.shortlist or asked.text.matcher or asked.text.sentence_window != TextSettings().sentence_window:
            log.warning("shortlist, matcher and sentence_window do not apply: the marks are not whole sentences.")

    def _calibrated(self, method: Method, observer: Observer) -> tuple[Model, dict[str, Any]]:
        """The model, and its figures on validation."""
        has_queries = not without_query(self._parts[TRAIN])
        card = Card(kind="text", settings=self._settings, classes=self._tokenizer.classes, has_queries=has_queries)
        raw, val = Model(card, self._tokenizer, method), self._parts[VAL]
        found, labels = scored(raw, val, observer, is_audited=False), self._tokenizer.labels(val)
        logits = np.log(found.chances.clip(min=np.finfo(float).tiny))
        slope, shifts = slope_and_shifts(logits, labels)
        outcome = Outcome(slope=slope, class_shifts=shifts)
        found = replace(found, chances=outcome.chances(logits))
        warn_of_one_class(found, "validation documents")
        return replace(raw, card=card.model_copy(update={"outcome": outcome})), found.figures(labels)

    def _test(self, model: Model, space: Workspace, observer: Observer) -> dict[str, Any]:
        test = self._parts[TEST]
        check_queries(model, test)
        found = results(model, test, observer)
        kept = {"id": [d.id for d in test], "rationale": [np.flatnonzero(words).tolist() for words in found.kept]}
        write_frames(
            [pl.DataFrame(kept, schema={"id": pl.String, "rationale": pl.List(pl.Int64)})], space.path / PREDICTIONS
        )
        observer.begin("Fitting TF-IDF")
        labels = [self._tokenizer.labels(self._parts[split]) for split in SPLITS]
        texts = [[" ".join([d.query, *d.words]) for d in self._parts[split]] for split in SPLITS]
        baseline = label_figures(labels[2], tfidf_labels(texts, labels[0], labels[1]))
        return found.figures(labels[2]) | {"tfidf": baseline}
