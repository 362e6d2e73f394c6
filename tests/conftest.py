import shlex
import textwrap

import pytest
from click.testing import CliRunner

import ehr_rationale
from ehr_rationale.cli.main import cli
from tests.text.corpus import PIECES


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    """Saves text as a file. Words on one line, each a row, make a short table: `write("id,code 1,I10")`."""

    def save(text, name="claims.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        lines = textwrap.dedent(text).lstrip("\n") if {"\n", "\r"} & set(text) else text.replace(" ", "\n") + "\n"
        path.write_bytes(lines.encode(encoding))
        return path

    return save


@pytest.fixture
def ehr_rat():
    """Runs a command line, and requires that it succeeds or, with `fails`, ends in a message."""

    def invoke(line, *more, fails=False, **environment):
        arguments = [*shlex.split(line), *map(str, more)]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False, env={"COLUMNS": "80"} | environment)
        assert bool(result.exit_code) == fails, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def planted():
    return ehr_rationale.simulate(6000, events=40, signal=1.5)


@pytest.fixture(scope="session")
def run(planted, tmp_path_factory):
    """The default recipe on the planted cohort."""
    return ehr_rationale.train(planted.cohort, out=tmp_path_factory.mktemp("planted") / "run")


@pytest.fixture(scope="session")
def predicted(planted, run):
    return ehr_rationale.predict(planted.cohort, run=run, split="test")


@pytest.fixture(scope="session")
def small():
    return ehr_rationale.simulate(240, events=20, signal=2)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("encoder")
    pieces = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")}
    PreTrainedTokenizerFast(tokenizer_object=pieces, **special).save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(PIECES), max_position_embeddings=32, **shape)).save_pretrained(folder)
    return str(folder)
