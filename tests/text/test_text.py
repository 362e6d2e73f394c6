import json

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from ehr_rationale import InputError, evaluate, explain, predict, train
from ehr_rationale.metrics.rationales import iou_f1, overlap
from ehr_rationale.networks.methods.expred import ExPred
from ehr_rationale.runs.models import load_model
from ehr_rationale.settings import Settings
from ehr_rationale.text.documents import read_documents
from ehr_rationale.text.words import TextTokenizer, classes_of, load_pieces
from tests.text.corpus import QUICK, VERDICTS, reviews, write_eraser, write_lines


@pytest.fixture(scope="module")
def eraser(tmp_path_factory):
    return write_eraser(tmp_path_factory.mktemp("eraser"), reviews(450))


@pytest.fixture(scope="module")
def expred(eraser, tiny_encoder):
    options = {"epochs": 4, "explainer_epochs": 4, "out": eraser.with_name("eraser-run")}
    return train(text=eraser, method="expred", encoder=tiny_encoder, **QUICK, **options)


def test_expred_finds_the_marked_word_among_three_classes(expred):
    figures = evaluate(expred)
    assert min(figures["macro_f1"], figures["token_f1"], figures["iou_f1"], figures["tfidf"]["accuracy"]) > 0.9
    assert figures["select_everything"]["token_precision"] == pytest.approx(1 / 12)
    assert figures["comprehensiveness"] > 0.3 > abs(figures["sufficiency"])


@pytest.mark.parametrize(("method", "words"), [("causal", 2), ("vib", 2), ("full", 12)])
def test_the_other_methods_work_on_text(eraser, tiny_encoder, method, words):
    figures = evaluate(
        train(text=eraser, method=method, encoder=tiny_encoder, epochs=10, patience=10, audit=False, **QUICK)
    )
    assert figures["accuracy"] > 0.9
    assert figures["rationale_length"] == words


def test_a_document_longer_than_the_encoder_is_read_to_its_end(expred, tmp_path):
    row = {"id": "long", "text": "the film was " * 200 + "dreadful", "query": "how was it ?"}
    page = explain("long", run=expred, text=write_lines(tmp_path / "long.jsonl", [row]))
    assert page.prediction == "bad"
    assert page.rationale[-1].end == 601


def test_the_query_is_never_masked(expred, eraser):
    model = load_model(expred / "model")
    examples = model.words.examples(read_documents(eraser, Settings())[:2])
    empty = examples.keep(np.zeros(examples.lengths.sum(), bool))
    empty.queries[1, 0] += 1
    first, second = model.method.logits(empty)
    assert not np.allclose(first, second)


def test_results_are_erasers_rows_and_agree_with_evaluate(expred, eraser, ehr_rat, tmp_path):
    ehr_rat(f"predict --run {expred} --text {eraser} --split test --out out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    drops = [
        row["classification_scores"][row["classification"]]
        - row["comprehensiveness_classification_scores"][row["classification"]]
        for row in rows
    ]
    assert np.mean(drops) == pytest.approx(evaluate(expred)["comprehensiveness"], abs=1e-5)
    (rationale,) = rows[0]["rationales"]
    assert rationale["hard_rationale_predictions"]
    assert len(rationale["soft_rationale_predictions"]) == 12
    assert [level["threshold"] for level in rows[0]["thresholded_scores"]] == [0.01, 0.05, 0.1, 0.2, 0.5]


def test_no_audit_skips_the_faithfulness_passes_and_changes_nothing_else(expred, eraser, ehr_rat, monkeypatch):
    audited = predict(text=eraser, run=expred, split="test")
    passes, select = [], ExPred.select
    monkeypatch.setattr(ExPred, "select", lambda self, examples: passes.append(1) or select(self, examples))
    result = ehr_rat(f"predict --run {expred} --text {eraser} --split test --no-audit --out out.jsonl")
    assert len(passes) == 1
    assert "does not apply" not in result.output
    columns = ["annotation_id", "classification", "classification_scores", "rationales"]
    assert pl.read_ndjson("out.jsonl").to_dicts() == audited.select(columns).to_dicts()


def test_a_saved_run_gives_chances_calibrated_on_validation(expred, eraser):
    model = load_model(expred / "model")
    val = [document for document in read_documents(eraser, Settings()) if document.split == "val"]
    raw = softmax(model.method.predict(model.words.examples(val)), axis=1)
    given = predict(text=eraser, run=expred, split="val", audit=False)["classification_scores"].struct.unnest()
    labels = model.words.labels(val)
    assert log_loss(labels, given.select(model.card.classes).to_numpy()) < 0.95 * log_loss(labels, raw)


def test_one_class_for_everything_is_warned_of(expred, tmp_path, caplog):
    rows = list(reviews(36))
    predict(text=write_lines(tmp_path / "all.jsonl", rows), run=expred, audit=False)
    assert "for all" not in caplog.text
    predict(text=write_lines(tmp_path / "good.jsonl", rows[::3]), run=expred, audit=False)
    assert "predicts 'good' for all 12 documents" in caplog.text


def test_the_soft_variant_never_reads_the_marks_of_what_it_scores(tiny_encoder, tmp_path):
    rows = list(reviews(60))
    marked = write_lines(tmp_path / "a.jsonl", rows)
    unmarked = write_lines(tmp_path / "b.jsonl", [row | {"spans": None} for row in rows])
    run = train(text=marked, method="expred", variant="soft", encoder=tiny_encoder, epochs=1, **QUICK)
    first, second = (predict(text=text, run=run, split="test") for text in (marked, unmarked))
    assert "comprehensiveness_classification_scores" in first.columns
    assert first.equals(second)


def test_explain_highlights_whole_words(expred, ehr_rat):
    assert f"«{VERDICTS['bad']}»" in ehr_rat(f"explain d4 --run {expred}").stdout
    assert f"<mark>{VERDICTS['bad']}</mark>" in explain("d4", run=expred).to_html()


def test_csv_and_jsonl_read_alike(tmp_path):
    rows = list(reviews(6))
    pl.DataFrame([row | {"spans": json.dumps(row["spans"])} for row in rows]).write_csv("a.csv", separator=";")
    found = [read_documents(path, Settings()) for path in ("a.csv", write_lines(tmp_path / "a.jsonl", rows))]
    facts = [[(d.id, d.words, d.label, d.spans) for d in documents] for documents in found]
    assert facts[0] == facts[1]


def test_labels_and_spans_as_people_type_them(tmp_path, tiny_encoder):
    rows = list(reviews(30))
    clean = read_documents(write_lines(tmp_path / "a.jsonl", rows), Settings())
    rows[0] |= {"label": rows[0]["label"].upper(), "spans": [[float(a), str(b)] for a, b in rows[0]["spans"]]}
    typed = read_documents(write_lines(tmp_path / "b.jsonl", rows), Settings())
    assert typed[0].spans == clean[0].spans
    assert classes_of(typed) == classes_of(clean)
    tokenizer = TextTokenizer(load_pieces(tiny_encoder), classes_of(typed))
    assert tokenizer.labels(typed).tolist() == tokenizer.labels(clean).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spans": [[0.5, 2]]}, "Row 5 .* whole numbers"),
        ({"spans": [[3, 99]]}, "Row 5 .* past the end"),
        ({"label": "new"}, "Row 5 .* not seen in training"),
        ({"text": None}, "Row 5 .* no text"),
    ],
)
def test_bad_rows_are_named(tmp_path, tiny_encoder, change, message):
    rows = list(reviews(30))
    rows[4] |= change
    with pytest.raises(InputError, match=message):
        train(text=write_lines(tmp_path / "a.jsonl", rows), encoder=tiny_encoder)


def test_a_missing_document_or_encoder_is_named(tmp_path, eraser):
    folder = write_eraser(tmp_path / "data", reviews(10))
    (folder / "docs/d1").unlink()
    with pytest.raises(InputError, match=r"Row 2 .* 'd1', which is missing"):
        train(text=folder)
    with pytest.raises(InputError, match="cannot be had"):
        train(text=eraser, encoder=str(tmp_path / "no" / "encoder"))


def test_a_run_on_text_refuses_claims(expred, small):
    with pytest.raises(InputError, match="trained on text"):
        predict(small.cohort, run=expred)


def test_figures_known_by_hand():
    kept, marked = np.array([1, 1, 0, 0, 1, 0], bool), np.array([1, 0, 0, 0, 1, 1], bool)
    assert overlap(np.array([0, 0, 0, 0, 1, 1]), kept, marked, 2) == pytest.approx((0.75, 0.75, 2 / 3, 2 / 3))
    assert iou_f1([[(0, 2), (5, 9)]], [[(0, 4)]]) == pytest.approx(2 / 3)


@pytest.mark.hub
def test_the_default_encoder_learns_from_a_few_reviews(tmp_path):
    text = write_lines(tmp_path / "reviews.jsonl", reviews(150))
    figures = evaluate(train(text=text, method="expred", epochs=2, audit=False))
    assert min(figures["accuracy"], figures["token_f1"]) > 0.8
