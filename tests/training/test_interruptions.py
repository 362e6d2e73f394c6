import errno
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from ehr_rationale import InputError, RunError, TrainingError, evaluate, predict, train
from ehr_rationale.observer import Observer

QUICK = {"objective": "equation3", "epochs": 2, "dropout": 0.1}  # a method of two stages


class Interrupter(Observer):
    """Acts once, at the nth step of the named task."""

    def __init__(self, task, step=1, act=None):
        self._wanted, self._left, self._act, self._task = task, step, act, None

    def begin(self, task, total=None, done=0):
        self._task = task

    def advance(self):
        self._left -= self._task == self._wanted
        if self._left == 0:
            self._left = -1
            (self._act or (lambda: signal.raise_signal(signal.SIGINT)))()


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell's background job ignores SIGINT, and so would these tests when run as one."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def weights(run):
    return (Path(run) / "model/weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def cohort(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("cohort") / "cohort.parquet"
    small.cohort.write_parquet(path)
    return path


@pytest.fixture(scope="module")
def unbroken(cohort):
    return train(cohort, out=cohort.parent / "unbroken", **QUICK)


def interrupt(cohort, task="Causal term", step=1, **options):
    with pytest.raises(KeyboardInterrupt):
        train(cohort, observer=Interrupter(task, step), **QUICK | options)


@pytest.mark.parametrize(
    ("task", "step"),
    [("Warm-up", 1), ("Causal term", 2), ("Scoring patients", 1)],
)
def test_resume_ends_with_the_unbroken_model(cohort, unbroken, task, step):
    interrupt(cohort, task, step)
    with pytest.raises(RunError, match="no finished run"):
        evaluate()
    resumed = train(resume=True)
    assert weights(resumed) == weights(unbroken)
    assert evaluate(resumed)["faithfulness"] == evaluate(unbroken)["faithfulness"]


@pytest.mark.parametrize("task", ["Explainer", "Predictor on rationales"])
def test_resume_across_expreds_stages(small, cohort, task):
    small.causes.write_parquet("marks.parquet")
    options = {"method": "expred", "objective": None, "rationales": "marks.parquet", "audit": False}
    interrupt(cohort, task, step=6, **options)
    assert weights(train(resume=True)) == weights(train(cohort, **QUICK | options))


def test_another_seed_gives_another_model(cohort, unbroken):
    assert weights(train(cohort, seed=1, audit=False, **QUICK)) != weights(unbroken)


def test_resume_after_a_kill(cohort):
    Path("slow.toml").write_text('objective = "equation3"\nepochs = 2\nbatch_size = 8\naudit = false')
    command = [
        sys.executable,
        "-m",
        "ehr_rationale",
        "train",
        "--cohort",
        cohort,
        "--config",
        "slow.toml",
        "--out",
        "a",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.strip() == "Causal term")
        time.sleep(0.05)
        process.kill()
    with pytest.raises(RunError, match="unfinished"):
        evaluate("a")
    assert weights(train(resume=True)) == weights(train(cohort, config="slow.toml"))


@pytest.mark.parametrize("writes", [4, 12])
def test_resume_after_a_full_disk(cohort, unbroken, monkeypatch, writes):
    left = iter(range(writes))

    def sync(file):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(InputError, match="No space left"):
            train(cohort, **QUICK)
    assert weights(train(resume=True)) == weights(unbroken)


def test_resuming_with_other_data_or_settings_is_refused(small, cohort):
    interrupt(cohort)
    with pytest.raises(RunError, match="seed was 0, not 1"):
        train(resume=True, seed=1)
    with pytest.raises(RunError, match="data differ"):
        train(small.cohort.with_columns(pl.col("age") + 1), resume=True)


def test_two_trainings_do_not_collide(cohort, unbroken):
    def intrude():
        with pytest.raises(RunError, match="Another training"):
            train(resume=True)
        others.append(train(cohort, method="vib", epochs=1, audit=False))

    others = []
    first = train(cohort, observer=Interrupter("Causal term", act=intrude), **QUICK)
    assert first != others[0]
    assert weights(first) == weights(unbroken)


def test_a_finished_run_or_a_users_folder_is_never_overwritten(cohort, unbroken, write):
    with pytest.raises(RunError, match="already holds a finished run"):
        train(cohort, out=unbroken)
    with pytest.raises(RunError, match="not empty"):
        train(cohort, out=write("keep", "notes/todo.txt").parent)


def test_a_diverging_loss_stops_with_a_message(cohort):
    with pytest.raises(TrainingError, match="diverged"):
        train(cohort, learning_rate=1e30, out="run", **QUICK)
    assert not Path("run/model").exists()


def test_training_and_scoring_leave_the_callers_seeds_and_accelerator_alone(cohort, unbroken):
    def draws(between):
        torch.manual_seed(5), np.random.seed(5), random.seed(5)
        between()
        return torch.rand(1).item(), np.random.random(), random.random()

    def train_and_predict():
        run = train(cohort, **QUICK)
        assert weights(run) == weights(unbroken)
        predict(cohort, run=run)

    accelerator = Accelerator(mixed_precision="bf16", cpu=True)
    try:
        assert draws(train_and_predict) == draws(lambda: None)
        assert accelerator.mixed_precision == Accelerator(mixed_precision="bf16", cpu=True).mixed_precision
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
