"""Training and scoring rates against plain implementations at the same encoder size, as ratios in one process."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.bert import BertClassifier
from benchmarks.plain import plain_loss, shuffled_batches
from benchmarks.results import Results
from ehr_rationale.api.claims_task import ClaimsTask
from ehr_rationale.api.inputs import Claims
from ehr_rationale.api.task import Lesson
from ehr_rationale.arrays import Array
from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.methods.causal import Causal
from ehr_rationale.model.methods.necessity import Necessity
from ehr_rationale.model.methods.scoring import score
from ehr_rationale.model.networks.batch import Batch, collate
from ehr_rationale.model.networks.batching import training_batches
from ehr_rationale.observer import Observer
from ehr_rationale.runs.workspace import claim
from ehr_rationale.settings import resolve
from ehr_rationale.tokens.examples import UNIT, Examples
from ehr_rationale.training.loop import BATCH_SIZES, Trainer
from ehr_rationale.training.processes import new_accelerator

BATCH = 32  # the paper's 256 pads the plain version further, and flatters the ratios
PLAIN_STEPS, STEPS, EXPLAINED = 6, 48, 64
MATRIX_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm")


@contextmanager
def lesson_of(cohort: Path, **options: Any) -> Iterator[Lesson]:
    with tempfile.TemporaryDirectory() as folder, claim(Path(folder) / "run", resume=False) as space:
        yield ClaimsTask(Claims(cohort), None, resolve(options)).prepare(space, Observer())


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def stepping(
    network: nn.Module, loss: Callable[[Batch], Tensor], examples: Examples, batches: Sequence[Array]
) -> Callable[[], None]:
    """One optimiser step for each batch."""
    optimizer, rng = torch.optim.AdamW(network.train().parameters(), fused=True), np.random.default_rng(0)

    def run() -> None:
        for rows in batches:
            optimizer.zero_grad()
            loss(collate(examples.take(rows), rng)).mean().backward()
            optimizer.step()

    return run


def training_rate(
    network: nn.Module, loss: Callable[[Batch], Tensor], examples: Examples, batches: Sequence[Array]
) -> float:
    stepping(network, loss, examples, batches[:1])()
    return sum(map(len, batches)) / seconds(stepping(network, loss, examples, batches))


def plain_rates(lesson: Lesson) -> dict[str, float]:
    """Dropout is off, as it is in the default recipe."""
    train, rng = lesson.splits.train, np.random.default_rng(0)
    shuffled, sorted_ = shuffled_batches(train.lengths, BATCH, rng), training_batches(train.lengths, BATCH, rng)
    paper = Causal(lesson.blueprint)
    bert = BertClassifier(lesson.blueprint, vocabulary=len(paper.screen.lineage))
    rates = {
        "plain": training_rate(paper, partial(plain_loss, paper), train, shuffled[:PLAIN_STEPS]),
        "warm-up": training_rate(paper, paper.loss, train, shuffled[:STEPS]),
        "tuned": training_rate(paper, paper.causal_loss, train, sorted_[:STEPS]),
        "bert": training_rate(bert, bert.loss, train, shuffled[:STEPS]),
    }
    # Captum runs its 50 steps as one batch, so each patient goes alone, with no padding.
    patients = [collate(train.take(rows)) for rows in np.concatenate(shuffled)[:EXPLAINED, None]]
    bert.eval()
    return rates | {"captum": len(patients) / seconds(lambda: list(map(bert.attributions, patients)))}


def default_rates(method: Method, lesson: Lesson) -> dict[str, float]:
    """Training counts everything between the stages too: the screen, the removals and validation."""
    started = time.perf_counter()
    history = Trainer(method, new_accelerator(method.settings)).fit(lesson.splits)
    training = sum(epoch["examples"] for epoch in history) / (time.perf_counter() - started)
    val = lesson.splits.val
    scoring = len(val) / seconds(lambda: score(method, val, val.tokens()[:, UNIT], method.select(val)))
    return {"default": training, "scoring": scoring}


def report_matrix_share(method: Method, lesson: Lesson) -> None:
    stage = method.stages()[0]
    train = stage.data(lesson.splits).train if stage.data else lesson.splits.train
    batches = training_batches(train.lengths, BATCH_SIZES[1], np.random.default_rng(0))[:STEPS]
    steps = stepping(nn.ModuleList(stage.trains), stage.loss, train, batches)
    with FlopCounterMode(display=False) as counter:
        steps()
    reached, square = counter.get_total_flops() / seconds(steps), torch.randn(1024, 1024)
    peak = 2 * 1024**3 / min(seconds(lambda: square @ square) for _ in range(10))
    print(f"\nThe step reaches {reached / 1e9:.1f} of {peak / 1e9:.0f} GFLOP/s ({reached / peak:.0%}). Its time:\n")
    with profile() as profiled:
        whole = seconds(steps)
    shares = {event.key: event.self_cpu_time_total / 1e6 / whole for event in profiled.key_averages()}
    products = sum(shares.pop(name, 0) for name in MATRIX_PRODUCTS)
    largest = {name: shares.pop(name) for name in sorted(shares, key=lambda name: -shares[name])[:6]}
    parts = {"matrix products": products, **largest, "other operators": sum(shares.values())}
    results = Results()
    for name, share in (parts | {"Python and NumPy": 1 - sum(parts.values())}).items():
        results.add({"Part": name, "Share": f"{share:.0%}"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    cohort = parser.parse_args().cohort
    torch.manual_seed(0)
    with lesson_of(cohort, preset="paper", dropout=0.0) as by_event, lesson_of(cohort) as by_code:
        method, results = Necessity(by_code.blueprint), Results()
        rates = plain_rates(by_event) | default_rates(method, by_code)
        # The paper spends half its epochs warming up, without the causal term.
        rates["paper"] = statistics.harmonic_mean([rates["warm-up"], rates["plain"]])
        for name, ours, theirs in (
            ("Equation 3 step, packed, against full-length passes", "tuned", "plain"),
            ("Default training against the paper's, as printed", "default", "paper"),
            ("Default training against a plain BERT classifier", "default", "bert"),
            ("Scoring with effects against integrated gradients", "scoring", "captum"),
        ):
            cells = {"Patients/s": f"{rates[ours]:,.0f}", "Against": f"{rates[theirs]:,.1f}"}
            results.add({"Measure": name, **cells, "Ratio": f"{rates[ours] / rates[theirs]:.1f}"})
        report_matrix_share(method, by_code)


if __name__ == "__main__":
    main()
