"""What can be shown on Linux of how other platforms would fare, and what scoring waits for."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ehr_rationale import InputError, train
from ehr_rationale.networks.devices import VARIABLE, chosen_device, repeatable
from ehr_rationale.runs.run import Run
from tests.service.conftest import first

ROOT = Path(__file__).parents[2]
MAPS = Path("/proc/self/maps")
UNUSED = {
    "accelerate",
    "lightgbm",
    "matplotlib",
    "pandas",
    "scipy.optimize",
    "scipy.stats",
    "sklearn",
    "transformers",
    "torch",
}
IMPORTS_AFTER = """
import json, sys
from ehr_rationale.cli.main import cli
loaded = []
for command in sys.argv[1:]:
    cli(command.split(), standalone_mode=False)
    loaded.append(list(sys.modules))
print(json.dumps(loaded))
"""


def python(*arguments, folder):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True).stdout


def test_apple_silicon_uses_the_cpu_unless_asked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.delenv(VARIABLE, raising=False)
    assert chosen_device().type == "cpu"
    monkeypatch.setenv(VARIABLE, "mps")
    assert chosen_device().type == "mps"
    monkeypatch.setenv(VARIABLE, "cuda")
    with pytest.raises(InputError, match="cpu or mps"):
        chosen_device()


def test_training_on_cuda_asks_for_deterministic_kernels_and_leaves_the_caller_as_it_was(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with repeatable(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.backends.cuda.flash_sdp_enabled()
        assert "CUBLAS_WORKSPACE_CONFIG" in os.environ
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.skipif(not MAPS.exists(), reason="needs Linux's list of mapped files")
def test_training_ends_clean_where_a_mapped_file_cannot_be_deleted(small, monkeypatch, caplog):
    unlink, deleted = os.unlink, []

    def as_on_windows(path, *, dir_fd=None):
        inode = os.lstat(path, dir_fd=dir_fd).st_ino
        if any(line.split()[4] == str(inode) for line in MAPS.read_text().splitlines() if str(Path.cwd()) in line):
            raise PermissionError(path)
        deleted.append(Path(path).suffix)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", as_on_windows)
    run = train(small.cohort, epochs=1)
    assert ".tokens" in deleted
    assert not (run / "work").exists()


def test_a_clone_without_symbolic_links_runs_from_its_root(write, tmp_path):
    for name in ("cli", "vocab"):
        shutil.copytree(ROOT / name, name)
    shutil.copytree(ROOT / "ehr_rationale", "ehr_rationale", ignore=shutil.ignore_patterns("cli", "vocab"))
    for name in ("cli", "vocab"):
        Path("ehr_rationale", name).write_text(f"../{name}")
    write("patient_id,code 1,I10")
    python("-m", "ehr_rationale", "prepare", "--cohort", "claims.csv", "--out", "clean.csv", folder=tmp_path)
    assert "ICD10CM" in Path("clean.csv").read_text()


def test_scoring_imports_no_library_that_it_does_not_use(month, measured_run):
    patient = first(month, 1)
    patient.write_csv("one.csv")
    page = f"explain {patient['patient_id'][0]} --run {measured_run}"
    what_if, predict = (
        f"{page} --without {patient['code'][0]}",
        f"predict --run {measured_run} --cohort one.csv --out x.csv",
    )
    printed = python("-c", IMPORTS_AFTER, page, f"worklist --run {measured_run}", what_if, predict, folder=ROOT)
    assert Run.open(measured_run).card.network == "none"
    assert not set(json.loads(printed.splitlines()[-1])[-1]) & UNUSED
