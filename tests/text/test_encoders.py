"""Each family of encoders that the manual names, as a tiny random model."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel

from ehr_rationale import InputError, train
from ehr_rationale.networks import pretrained, windows
from ehr_rationale.networks.batch import collate
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.encoder import Encoder
from ehr_rationale.settings import resolve
from ehr_rationale.tokens.examples import UNKNOWN, Examples, TokenSpace, ranges, token_columns
from tests.model import toys
from tests.text.corpus import reviews, write_lines

START, SEPARATOR, LENGTH = 2, 3, 20
WORDS = TokenSpace(classes=2, start=START, wildcard=4)
# Weights of BERT's usual spread would leave attention nearly even, and a wrong mask hard to see.
SHAPE = {
    "vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16,
    "max_position_embeddings": 64, "pad_token_id": 1, "initializer_range": 0.3,
}  # fmt: skip
RELATIVE = {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["c2p", "p2c"]}
FAMILIES = {
    "bert": {},
    "roberta": {"type_vocab_size": 1},
    "xlm-roberta": {"type_vocab_size": 1},
    "distilbert": {"hidden_dim": 16},
    "mpnet": {},
    "electra": {"embedding_size": 8},
    "albert": {"embedding_size": 8},
    "deberta": RELATIVE,
    "deberta-v2": RELATIVE,
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2},
}
HARD_MASKS_ONLY = {"longformer": {"attention_window": 8, "type_vocab_size": 1}}
OTHERS = {"bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8}, "fnet": {}}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(family):
        folder = tmp_path_factory.mktemp(family)
        torch.manual_seed(0)
        own = (FAMILIES | HARD_MASKS_ONLY | OTHERS)[family]
        AutoModel.from_config(AutoConfig.for_model(family, **SHAPE, **own)).save_pretrained(folder)
        return str(folder)

    return save


def encoder_of(folder, **options):
    return Encoder(Blueprint.new(resolve({"encoder": folder, **options}, text=True).training, WORDS)).eval()


def batch_of(*passages, queries=None):
    lengths = np.array([len(passage) for passage in passages])
    places = ranges(np.zeros_like(lengths), lengths)
    tokens = token_columns(np.concatenate(passages), places, places, None)
    asked = {} if queries is None else {"queries": np.array(queries)}
    return collate(Examples.of(tokens, lengths, np.zeros(len(lengths), np.int64), **asked))


def pieces(seed, length=LENGTH):
    return np.random.default_rng(seed).integers(5, SHAPE["vocab_size"], length)


def assert_close(one, other):
    torch.testing.assert_close(one, other, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_soft_masks_hide_what_they_should_and_nothing_else(saved, family):
    folder = saved(family)
    encoder, shown = encoder_of(folder), np.arange(LENGTH) % 3 == 0
    own = AutoModel.from_pretrained(folder)(input_ids=torch.tensor([[START, *pieces(0)]])).last_hidden_state
    assert_close(encoder(batch_of(pieces(0))).tokens, own[:, 1:])
    assert_close(encoder(batch_of(pieces(0)), torch.ones(1, LENGTH)).tokens, own[:, 1:])

    def pooled(ids, keep):
        return encoder(batch_of(ids), keep).pooled

    keep = torch.tensor(shown[None], dtype=torch.float)
    assert_close(pooled(np.where(shown, pieces(0), pieces(1)), keep), pooled(pieces(0), keep))
    assert not torch.allclose(pooled(np.where(shown, pieces(1), pieces(0)), keep), pooled(pieces(0), keep), atol=1e-2)

    # The selector learns through what one word's weight does to another word's state.
    half = torch.full((1, LENGTH), 0.5, requires_grad=True)
    encoder(batch_of(pieces(0)), half).tokens[0, 0, 0].backward()
    assert half.grad[0, 1].abs() > 1e-7


@pytest.mark.parametrize("family", FAMILIES | HARD_MASKS_ONLY)
def test_a_family_reads_words_whatever_else_is_in_the_batch_and_reads_codes(saved, family):
    folder = saved(family)
    encoder = encoder_of(folder, method="full", window=8)
    alone = encoder(batch_of(pieces(0, 11), queries=[[7, SEPARATOR]]))
    queries = [[7, SEPARATOR, UNKNOWN, UNKNOWN], [8, 9, 10, SEPARATOR]]
    together = encoder(batch_of(pieces(0, 11), pieces(1, 30), queries=queries))
    assert_close(together.pooled[:1], alone.pooled)
    assert_close(together.tokens[:1, :11], alone.tokens)

    on_codes = toys.method(method="full", encoder=folder, screen=False)
    first, second = on_codes.logits(toys.examples([5, 9]))
    assert np.abs(first - second).max() > 1e-4


def test_a_query_that_comes_last_is_the_second_of_a_pair_of_texts(saved):
    folder, query = saved("bert"), [SEPARATOR, 7, 8, SEPARATOR]
    found = encoder_of(folder, query_side="last")(batch_of(pieces(0), queries=[query]))
    ids, segments = torch.tensor([[START, *pieces(0), *query]]), torch.tensor([[0] * (LENGTH + 2) + [1] * 3])
    own = AutoModel.from_pretrained(folder)(input_ids=ids, token_type_ids=segments).last_hidden_state
    assert_close(found.tokens, own[:, 1 : LENGTH + 1])


@pytest.mark.parametrize("family", FAMILIES | HARD_MASKS_ONLY)
def test_the_short_cuts_of_scoring_change_nothing(family, saved, monkeypatch):
    monkeypatch.setattr(windows, "CACHED_TOKENS", 20)
    encoder, batch = encoder_of(saved(family), method="full", window=8), batch_of(pieces(0, 11), pieces(1, 30))
    as_in_training = encoder(batch)
    with torch.no_grad():
        scored = encoder(batch)
    assert_close(scored.tokens[batch.real], as_in_training.tokens[batch.real])
    assert_close(scored.pooled, as_in_training.pooled)


def test_only_the_tuned_layers_learn(saved):
    encoder = encoder_of(saved("bert"), tuned_layers=1)
    learning = [name for name, weights in encoder.named_parameters() if weights.requires_grad]
    assert learning
    assert all(".layer.1." in name for name in learning)
    with pytest.raises(InputError, match="albert family shares its layers"):
        encoder_of(saved("albert"), tuned_layers=1)


@pytest.mark.parametrize(
    ("family", "method", "message"),
    [
        ("longformer", "causal", "longformer family, which cannot take the soft masks .* --method expred or full"),
        ("fnet", "full", "fnet family, which is not supported: hidden words change its output"),
        ("bart", "full", "bart family, which is not supported"),
    ],
)
def test_other_families_are_refused_by_name(saved, tiny_encoder, tmp_path, family, method, message):
    folder = saved(family)
    shutil.copytree(tiny_encoder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("config.*", "model.*"))
    with pytest.raises(InputError, match=message):
        train(text=write_lines(tmp_path / "a.jsonl", reviews(30)), method=method, encoder=folder)


@pytest.mark.parametrize("family", ["deberta-v2", "modernbert"])
def test_the_check_on_loading_catches_a_mask_that_fails_silently(saved, monkeypatch, family):
    monkeypatch.setattr(pretrained, "soft_mask", lambda _, windows: nullcontext(windows.attention_bias))
    with pytest.raises(InputError, match=r"hidden words change|does not match its own forward pass"):
        encoder_of(saved(family))
