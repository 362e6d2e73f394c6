"""Masked-code pretraining of a small BERT encoder against co-occurrence, for their processor time.

Both learn from the training split without its labels. Each is judged by a ridge regression fitted on a few
training patients and scored on all validation patients. Test patients are not used.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from transformers import BertConfig, BertForMaskedLM

from benchmarks.results import Results
from ehr_rationale.api.inputs import Claims
from ehr_rationale.observer import Observer
from ehr_rationale.pretraining import cooccurrence
from ehr_rationale.pretraining.presence import Presence
from ehr_rationale.schema import TEST, TRAIN
from ehr_rationale.settings import Settings
from ehr_rationale.study.flow import Flow

Matrix = NDArray[np.float32]
STRENGTHS = (0.001, 0.003, 0.01, 0.03, 0.1)
DRAWS = 4
BATCH, MASKED_SHARE, LONGEST = 256, 0.25, 64


class Judge:
    def __init__(self, examples: pl.DataFrame, labelled: int) -> None:
        self._labels = examples["label"].to_numpy()
        self._is_train = (examples["split"] == TRAIN).to_numpy()
        train = np.flatnonzero(self._is_train)
        self._draws = [np.random.default_rng(seed).choice(train, labelled, replace=False) for seed in range(DRAWS)]
        decades = (pl.col("age") - pl.col("age").mean()) / 10
        self._people = examples.select(decades, pl.col("sex") == "male").cast(pl.Float32).fill_null(0).to_numpy()

    def auc(self, columns: sparse.csr_array | Matrix) -> float:
        """The mean over draws, at whichever ridge strength suits these columns best."""
        if isinstance(columns, np.ndarray):
            centred = columns - columns.mean(axis=0)
            features = np.hstack([centred / centred.std(), self._people])
        else:
            features = sparse.hstack([columns, self._people], format="csr")
        held_out, labels = features[~self._is_train], self._labels[~self._is_train]

        def score(strength: float, rows: NDArray[np.int64]) -> float:
            ridge = LogisticRegression(C=strength, max_iter=500).fit(features[rows], self._labels[rows])
            return float(roc_auc_score(labels, ridge.decision_function(held_out)))

        return max(float(np.mean([score(strength, rows) for rows in self._draws])) for strength in STRENGTHS)


class MaskedCodes:
    """A history is a set, so there are no positions. Input and output share their code vectors."""

    def __init__(self, codes: int) -> None:
        self._pad, self._mask = codes, codes + 1
        width = cooccurrence.WIDTH
        shape = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": 2, "num_attention_heads": 4}
        self.model = BertForMaskedLM(BertConfig.from_dict({"vocab_size": codes + 2, "pad_token_id": codes, **shape}))
        self._optimizer = torch.optim.AdamW(self.model.parameters(), lr=2e-3)

    def _batches(self, histories: sparse.csr_array) -> Iterator[tuple[NDArray[np.int64], torch.Tensor]]:
        """Presence of like length go together, so that no time is spent on padding."""
        lengths = np.diff(histories.indptr)
        order = torch.argsort(torch.from_numpy(lengths) + torch.rand(len(lengths))).numpy()
        order = order[lengths[order] > 0]
        for start in (torch.randperm(-(-len(order) // BATCH)) * BATCH).tolist():
            rows = order[start : start + BATCH]
            block = histories[rows]
            codes = [torch.tensor(row[:LONGEST]).long() for row in np.split(block.indices, block.indptr[1:-1])]
            yield rows, torch.nn.utils.rnn.pad_sequence(codes, batch_first=True, padding_value=self._pad)

    def _states(self, tokens: torch.Tensor) -> torch.Tensor:
        output = self.model.bert(tokens, attention_mask=tokens != self._pad, position_ids=torch.zeros_like(tokens))
        states: torch.Tensor = output.last_hidden_state
        return states

    def epoch(self, histories: sparse.csr_array) -> None:
        self.model.train()
        for _, tokens in self._batches(histories):
            hidden = (torch.rand(tokens.shape) < MASKED_SHARE) & (tokens != self._pad)
            guesses = self.model.cls(self._states(tokens.masked_fill(hidden, self._mask))[hidden])
            torch.nn.functional.cross_entropy(guesses, tokens[hidden]).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
            self._optimizer.step()
            self._optimizer.zero_grad()

    def code_vectors(self) -> Matrix:
        return self.model.bert.embeddings.word_embeddings.weight[: self._pad].detach().numpy()

    @torch.no_grad()
    def summed_states(self, histories: sparse.csr_array) -> Matrix:
        self.model.eval()
        summed = np.zeros((histories.shape[0], cooccurrence.WIDTH), np.float32)
        for rows, tokens in self._batches(histories):
            summed[rows] = (self._states(tokens) * (tokens != self._pad)[..., None]).sum(1).numpy()
        return summed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="labelled, with one index date for each patient")
    parser.add_argument("--patients", type=Path)
    parser.add_argument("--labelled", type=int, default=3000, help="training patients whose labels are used")
    parser.add_argument("--epochs", type=int, nargs="+", default=[1, 5], help="after which the encoder is judged")
    args, results = parser.parse_args(), Results()
    cohort = Claims(args.cohort, args.patients).read(Settings(), Flow(), needs_labels=True)
    cohort = cohort.where(pl.col("split") != TEST)
    judge = Judge(cohort.examples, args.labelled)

    unlabelled = Presence.of(cohort.where(split=TRAIN)).common()
    everyone = Presence(cohort, unlabelled.nodes, unlabelled.paths)
    histories = sparse.vstack(list(everyone.nearest()), format="csr")

    def report(name: str, seconds: float, columns: sparse.csr_array | Matrix) -> None:
        results.add({"Columns": name, "Processor seconds": f"{seconds:.0f}", "Validation AUC": judge.auc(columns)})

    report("Presence of codes and ancestors", 0, sparse.vstack(list(everyone.with_ancestors()), format="csr"))
    start = time.process_time()
    table = cooccurrence.shared_patients(unlabelled, Observer())
    cooccurrence.to_positive_pmi(table)
    vectors = cooccurrence.factors(table, cooccurrence.WIDTH)
    seconds = time.process_time() - start
    report("Co-occurrence vectors, summed", seconds, histories @ vectors)

    torch.manual_seed(0)
    encoder, seconds = MaskedCodes(len(unlabelled.nodes)), 0
    training = sparse.vstack(list(unlabelled.nearest()), format="csr")
    for epoch in range(1, max(args.epochs) + 1):
        start = time.process_time()
        encoder.epoch(training)
        seconds += time.process_time() - start
        if epoch in args.epochs:
            report(f"Masked codes, epoch {epoch}: vectors, summed", seconds, histories @ encoder.code_vectors())
            report(f"Masked codes, epoch {epoch}: encoder states, summed", seconds, encoder.summed_states(histories))


if __name__ == "__main__":
    main()
