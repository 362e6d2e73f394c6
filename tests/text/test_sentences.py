"""Documents with a query each, whose marks are whole sentences."""

import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from transformers import AutoModel

from ehr_rationale import InputError, evaluate, explain, predict, train
from ehr_rationale.networks.sentence_encoder import SentenceEncoder
from ehr_rationale.runs.run import Run
from tests.text.corpus import PIECES, QUICK, VERDICTS, write_lines

SUBJECTS = ["film", "plot", "it", "how"]
SYNONYMS = dict(zip(SUBJECTS, ["the", "a", "and", "of"], strict=True))
WORDS = 4  # in each sentence


def questions(count, asked_as=str):
    """A verdict on each subject. The query names the one whose verdict is the label."""
    rng = np.random.default_rng(0)
    for number in range(count):
        subjects, labels, asked = rng.permutation(SUBJECTS), rng.choice(list(VERDICTS), 4), int(rng.integers(4))
        lines = (f"{subject} was {VERDICTS[label]} ." for subject, label in zip(subjects, labels, strict=True))
        yield {
            "id": f"d{number}",
            "text": "\n".join(lines),
            "query": f"{asked_as(subjects[asked])} ?",
            "label": labels[asked],
            "spans": [[WORDS * asked, WORDS * (asked + 1)]],
            "split": ("train", "train", "train", "val", "test")[number % 5],
        }


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("questions") / "rows.jsonl", questions(300))


@pytest.fixture(scope="module")
def matched(text, tiny_encoder):
    options = {"preset": "queries", "epochs": 10, "patience": 10, "out": text.parent / "run"}
    return train(text=text, encoder=tiny_encoder, matcher=tiny_encoder, **QUICK, **options)


def test_the_queries_preset_answers_from_the_sentence_asked_about(matched):
    figures = evaluate(matched)
    assert min(figures["macro_f1"], figures["token_f1"]) > 0.9
    assert figures["rationale_length"] == WORDS


def test_a_saved_run_explains_with_whole_sentences(matched):
    row = list(questions(5))[4]
    page = explain(row["id"], run=matched)
    assert [[phrase.start, phrase.end] for phrase in page.rationale] == row["spans"]
    assert page.prediction == row["label"]


def test_a_hidden_sentence_does_not_change_the_prediction(matched, tmp_path):
    rests = ["plot was uneven .", "plot was splendid .\nit was splendid and splendid ."]
    rows = [{"text": f"film was dreadful .\n{rest}", "query": "film ?"} for rest in rests]
    first, second = predict(text=write_lines(tmp_path / "a.jsonl", rows), run=matched)["classification_scores"]
    assert first == pytest.approx(second, abs=1e-6)


def with_synonyms(encoder, folder):
    shutil.copytree(encoder, folder)
    model = AutoModel.from_pretrained(folder)
    vectors = model.get_input_embeddings().weight.data.mul_(10)
    for word, synonym in SYNONYMS.items():
        vectors[PIECES.index(synonym)] = vectors[PIECES.index(word)]
    model.save_pretrained(folder)
    return folder


def test_a_matcher_finds_evidence_that_shares_no_word_with_the_query_and_is_kept_in_the_run(tiny_encoder, tmp_path):
    text, matcher = write_lines(tmp_path / "rows.jsonl", questions(200, SYNONYMS.get)), tmp_path / "matcher"
    options = {"text": text, "method": "expred", "preset": "queries", "encoder": tiny_encoder, "audit": False}
    by_meaning = train(matcher=with_synonyms(tiny_encoder, matcher), **options)
    shutil.rmtree(matcher)
    assert evaluate(by_meaning, text=text, split="test")["token_f1"] > 0.9
    assert evaluate(train(matcher="none", **options))["token_f1"] < 0.6


def test_a_matcher_reads_a_long_sentence_to_its_end(tiny_encoder):
    short, long = SentenceEncoder(tiny_encoder, torch.device("cpu")).vectors(
        [("splendid", "film"), ("splendid",) * 100]
    )
    assert np.linalg.norm(np.concatenate([short, long]), axis=1) == pytest.approx(np.ones(102), abs=1e-5)


@pytest.mark.parametrize("field", [{}, {"claim": "film ?"}, {"query": "? ?"}])
def test_the_preset_refuses_a_document_without_a_query(matched, tiny_encoder, tmp_path, field):
    rows = list(questions(20))
    rows[1] = {name: value for name, value in rows[1].items() if name != "query"} | field
    text = write_lines(tmp_path / "a.jsonl", rows)
    for command in (
        lambda: predict(text=text, run=matched),
        lambda: explain("d1", text=text, run=matched),
        lambda: train(text=text, preset="queries", encoder=tiny_encoder, matcher="none"),
    ):
        with pytest.raises(InputError, match=r"Row 2 .* has no query"):
            command()


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_frame_of_documents_is_read_as_its_file_is(matched, text, frame):
    table = frame(list(questions(300)))
    assert predict(text=table, run=matched, split="test").equals(predict(text=text, run=matched, split="test"))
    assert explain("d4", text=table, run=matched) == explain("d4", run=matched)
    with pytest.raises(InputError, match="In the table there are 0 validation examples"):
        train(text=table[:3], preset="queries")


def test_an_explainer_selects_sentences_where_the_marks_are_and_only_from_its_shortlist(text, tiny_encoder, caplog):
    run = train(text=text, method="expred", encoder=tiny_encoder, shortlist=2, epochs=1, audit=False, **QUICK)
    assert "The marks are whole sentences" in caplog.text
    assert [epoch["stage"] for epoch in Run.open(run).summary["history"]] == ["Explainer", "Predictor on rationales"]
    assert evaluate(run)["token_f1"] > 0.9
    for (passage,) in predict(text=text, run=run, split="test")["rationales"]:
        assert (np.array(passage["soft_rationale_predictions"]) > 1e-7).sum() <= 2 * WORDS
    assert "has no query" not in caplog.text
    predict(text=pl.DataFrame({"text": ["film was uneven ."]}), run=run)
    assert "Row 1 of the table has no query" in caplog.text


def test_words_cannot_be_selected_without_an_explainer(text, tiny_encoder):
    with pytest.raises(InputError, match="only sentences of text"):
        train(text=text, method="expred", encoder=tiny_encoder, preset="queries", rationale_unit="word")
