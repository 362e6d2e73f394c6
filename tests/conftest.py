"""Fixtures for every folder. Training is slow, so a test takes one of these runs where it can."""

import gc
import shlex
import shutil
import textwrap

import numpy as np
import pytest
from click.testing import CliRunner
from filelock import FileLock

import ehr_rationale
from ehr_rationale.cli.main import cli
from tests.text.corpus import PIECES


def pytest_collection_finish():
    """Every `train` ends by collecting garbage, which would otherwise walk all the libraries that the tests import."""
    gc.freeze()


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
def shared_run(tmp_path_factory, worker_id):
    """`shared_run(name, cohort, **options)` trains once for all of pytest's workers. Copy a run before changing it."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "shared"
    folder.mkdir(exist_ok=True)

    def trained(name, *inputs, **options):
        with FileLock(folder / f"{name}.lock"):
            if not (folder / name / "run.json").exists():
                shutil.rmtree(folder / name, ignore_errors=True)
                ehr_rationale.train(*inputs, out=folder / name, **options)
        return folder / name

    return trained


@pytest.fixture(scope="session")
def planted():
    return ehr_rationale.simulate(6000, events=40, signal=1.5)


@pytest.fixture(scope="session")
def run(planted, shared_run):
    """The default recipe on the planted cohort."""
    return shared_run("planted", planted.cohort)


@pytest.fixture(scope="session")
def predicted(planted, run):
    return ehr_rationale.predict(planted.cohort, run=run, split="test")


@pytest.fixture(scope="session")
def small():
    return ehr_rationale.simulate(240, events=20, signal=2)


@pytest.fixture(scope="session")
def small_run(small, shared_run):
    """For a test that needs a whole run, and not a good one."""
    return shared_run("small", small.cohort)


@pytest.fixture(scope="session")
def measured():
    """With the simulator's labs, and two patient columns that go with the label: `frailty` and `housing`."""
    sample = ehr_rationale.simulate(4000, events=15, signal=1.5, measurements=True)
    rng, labels = np.random.default_rng(0), sample.patients["label"].to_numpy()
    people = sample.patients.select(
        "patient_id",
        frailty=rng.normal(4 + 0.8 * labels).round(1),
        housing=np.where(rng.random(len(labels)) < 0.1 + 0.2 * labels, "care home", "own home"),
    )
    return sample._replace(cohort=sample.cohort.join(people, on="patient_id", maintain_order="left"))


@pytest.fixture(scope="session")
def measured_run(measured, shared_run):
    return shared_run("measured", measured.cohort, covariates=["frailty", "housing"], outcome_name="geographic atrophy")


@pytest.fixture(scope="session")
def sited():
    """Four hospitals with coding habits of their own. Test patients are at a fifth."""
    return ehr_rationale.simulate(5000, events=15, signal=1.5, sites=4)


@pytest.fixture(scope="session")
def sited_run(sited, shared_run):
    return shared_run("sited", sited.cohort, site_column="site")


@pytest.fixture(scope="session")
def followed():
    """With follow-up times: some die first, and the ill are lost from sight sooner."""
    return ehr_rationale.simulate(4000, events=15, signal=1.5, time_to_event=True, censored=0.4)


@pytest.fixture(scope="session")
def followed_run(followed, shared_run):
    return shared_run("followed", followed.cohort, time_to_event=True, horizon=365)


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
