"""Documents with a query each, whose marks are whole sentences."""

import shutil

import numpy as np
import pytest
from transformers import AutoModel

from ehr_rationale import InputError, evaluate, explain, predict, train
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
    options = {"method": "expred", "preset": "queries", "epochs": 10, "patience": 10, "out": text.parent / "run"}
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


@pytest.mark.parametrize("row", [{}, {"query": "? ?"}, {"query": "film ?", "text": "film " * 300}])
def test_a_matcher_takes_a_query_without_words_and_a_sentence_past_its_reach(matched, tmp_path, row):
    found = predict(text=write_lines(tmp_path / "a.jsonl", [{"text": "film was dreadful ."} | row]), run=matched)
    ((passage,),) = found["rationales"]
    assert np.isfinite(passage["soft_rationale_predictions"]).all()
    assert passage["hard_rationale_predictions"]


def test_an_explainer_selects_sentences_where_the_marks_are_and_only_from_its_shortlist(text, tiny_encoder, caplog):
    run = train(text=text, method="expred", encoder=tiny_encoder, shortlist=2, epochs=1, audit=False, **QUICK)
    assert "The marks are whole sentences" in caplog.text
    assert [epoch["stage"] for epoch in Run.open(run).summary["history"]] == ["Explainer", "Predictor on rationales"]
    assert evaluate(run)["token_f1"] > 0.9
    for (passage,) in predict(text=text, run=run, split="test")["rationales"]:
        assert (np.array(passage["soft_rationale_predictions"]) > 1e-7).sum() <= 2 * WORDS


def test_words_cannot_be_selected_without_an_explainer(text, tiny_encoder):
    with pytest.raises(InputError, match="only sentences of text"):
        train(text=text, method="expred", encoder=tiny_encoder, preset="queries", rationale_unit="word")
