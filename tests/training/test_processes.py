import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors.torch import load_file

from ehr_rationale import predict, train
from tests.training.two_processes import gradients


def on_two_processes(module, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m -- {module}"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *launcher.split(), *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_give_the_gradients_of_one(tmp_path):
    on_two_processes("tests.training.two_processes", tmp_path)
    _, expected = gradients()
    for process in (0, 1):
        torch.testing.assert_close(load_file(f"{process}.safetensors"), expected, atol=1e-4, rtol=1e-3)


def test_two_processes_train_and_predict_while_one_writes_and_prints(small):
    small.cohort.write_parquet("cohort.parquet")
    done = on_two_processes("ehr_rationale", "train", "--cohort", "cohort.parquet", "--method=vib", "--epochs=2")
    assert done.stdout.count("Regression on codes") == done.stderr.count("Saved the run") == 1
    (run,) = Path("runs").iterdir()
    together = predict(small.cohort, run=run)
    np.testing.assert_allclose(
        together["risk"], predict(small.cohort, run=train(small.cohort, method="vib", epochs=2))["risk"], atol=0.02
    )

    done = on_two_processes(
        "ehr_rationale", "predict", "--run", run, "--cohort", "cohort.parquet", "--out", "p.parquet"
    )
    assert done.stderr.count("Wrote") == 1
    np.testing.assert_allclose(pl.read_parquet("p.parquet")["risk"], together["risk"], atol=1e-5)
