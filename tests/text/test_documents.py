"""Reading documents. The words expected of an ERASER folder are those that its own loader gives."""

import json

import numpy as np
import pytest

from ehr_rationale import InputError
from ehr_rationale.settings import Settings
from ehr_rationale.text.documents import read_documents
from tests.text.corpus import reviews, write_lines


def read_one(folder, text, evidence=(), combined=True):
    if combined:
        write_lines(folder / "docs.jsonl", [{"docid": "a", "document": text}])
    else:
        (folder / "docs").mkdir()
        (folder / "docs/a").write_text(text, encoding="utf-8")
    cited = [{"docid": "a", "start_token": start, "end_token": end, "text": quoted} for start, end, quoted in evidence]
    write_lines(folder / "test.jsonl", [{"annotation_id": "a", "classification": "x", "evidences": [cited]}])
    (document,) = read_documents(folder, Settings())
    return document


@pytest.mark.parametrize(
    ("combined", "words", "starts"),
    [(True, ["a", "", "b", "", "c", "d"], [0, 3, 4]), (False, ["a", "b", "c", "d"], [0, 2])],
    ids=["docs.jsonl", "docs"],
)
def test_empty_tokens_keep_their_places_where_erasers_loader_keeps_them(tmp_path, caplog, combined, words, starts):
    place = words.index("d")
    document = read_one(tmp_path, "a  b\n\nc d", [(place, place + 1, "d")], combined)
    assert (document.words, document.sentence_starts, document.spans) == (words, starts, [(place, place + 1)])
    assert not caplog.text


@pytest.mark.parametrize("combined", [True, False])
@pytest.mark.parametrize("character", ["\x0c", "\x85", "\xa0", "\u2028", "\t"], ids=ascii)
def test_only_a_newline_ends_a_line_and_only_a_space_a_word(tmp_path, combined, character):
    document = read_one(tmp_path, f"a{character}b c\nd", combined=combined)
    assert (document.words, document.sentence_starts) == ([f"a{character}b", "c", "d"], [0, 2])


@pytest.mark.parametrize(("placed", "spans"), [([], None), ([(1, 2, "b")], [(1, 2)])])
def test_evidence_without_offsets_marks_nothing(tmp_path, caplog, placed, spans):
    assert read_one(tmp_path, "a b c", [(-1, -1, "elsewhere"), *placed]).spans == spans
    assert "has no offsets" in caplog.text


def test_evidence_that_does_not_match_its_offsets_is_warned_of(tmp_path, caplog):
    assert read_one(tmp_path, "a b c", [(0, 2, "b c"), (2, 3, "C")]).spans == [(0, 2), (2, 3)]
    assert "does not match its offsets, which are what is used: 1 in all, first in Row 1" in caplog.text


def test_a_json_array_reads_as_its_lines_do(tmp_path):
    rows = list(reviews(6))
    (tmp_path / "a.json").write_text("\n" + json.dumps(rows, indent=1))
    found = [read_documents(path, Settings()) for path in ("a.json", write_lines(tmp_path / "a.jsonl", rows))]
    from_array, from_lines = ([(d.id, d.words, d.label, d.spans) for d in documents] for documents in found)
    assert len(from_array) == 6
    assert from_array == from_lines


@pytest.mark.parametrize(("content", "place"), [('[{"text": "a"}, 3]', "Row 2 of a.json"), ('[{"text": ', "a.json")])
def test_a_broken_array_is_named(tmp_path, content, place):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=f"^{place} is not a JSON object"):
        read_documents("a.json", Settings())


def test_plain_text_is_cut_into_sentences_which_outlast_the_removal_of_words(tmp_path):
    text = 'Ask Dr. Lee, e.g. this. "Why?" No stop\nlast'
    (document,) = read_documents(write_lines(tmp_path / "a.jsonl", [{"text": text}]), Settings())
    assert document.sentence_numbers().tolist() == [0, 0, 0, 0, 0, 1, 2, 2, 3]
    assert document.keep(np.array([0, 0, 1, 1, 1, 0, 0, 1, 1], bool)).sentence_starts == [0, 3, 4]
