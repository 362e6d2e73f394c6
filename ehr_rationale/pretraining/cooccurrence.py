"""Code vectors from which codes share patients: a truncated SVD of positive pointwise mutual information.

Masked-code pretraining of a BERT encoder was tried against this; benchmarks/pretraining.py has both.
Memory is one table of at most MAX_CODES by MAX_CONTEXTS counts, whatever the number of patients.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from ehr_rationale.errors import InputError
from ehr_rationale.observer import Observer
from ehr_rationale.pretraining.presence import Presence
from ehr_rationale.pretraining.vectors import CODES, CodeVectors
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.titles import describe

Matrix = NDArray[np.float32]

WIDTH = 128
MAX_CONTEXTS = 4_000  # a code is known by the common codes it comes with
PRIOR_PATIENTS = 1  # added to both the seen and the expected count, so that one chance meeting counts for little
_ROWS_AT_ONCE = 1_000


def _slices(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]


def shared_patients(histories: Presence, observer: Observer) -> Matrix:
    """[nodes, contexts]: the patients who have both. The contexts are the commonest nodes."""
    nodes = len(histories.nodes)
    counts = np.zeros((nodes, min(nodes, MAX_CONTEXTS)), np.float32)
    for block in observer.counting(histories.with_ancestors()):
        by_node, contexts = block.T.tocsr(), block[:, :MAX_CONTEXTS]
        for rows in _slices(nodes):
            counts[rows] += (by_node[rows] @ contexts).toarray()
    np.fill_diagonal(counts, 0)
    return counts


def to_positive_pmi(counts: Matrix) -> None:
    """In place, since the table is most of the memory used."""
    of_nodes, of_contexts = counts.sum(axis=1, dtype=np.float64), counts.sum(axis=0, dtype=np.float64)
    shares = of_contexts / max(of_contexts.sum(), 1)
    for rows in _slices(len(counts)):
        expected = np.outer(of_nodes[rows], shares)
        counts[rows] = np.log((counts[rows] + PRIOR_PATIENTS) / (expected + PRIOR_PATIENTS)).clip(min=0)


def factors(pmi: Matrix, width: int) -> Matrix:
    left, strengths, _ = randomized_svd(pmi, min(width, *pmi.shape), n_iter=4, random_state=0)
    return np.asarray(left * np.sqrt(strengths), dtype=np.float32)


def spread(histories: Presence, vectors: Matrix) -> float:
    """The root mean variance, over patients, of the columns of their summed vectors."""
    patients, sums, squares = 0, np.zeros(vectors.shape[1]), np.zeros(vectors.shape[1])
    for block in histories.nearest():
        summed = block @ vectors
        patients += len(summed)
        sums += summed.sum(axis=0, dtype=np.float64)
        squares += np.square(summed).sum(axis=0, dtype=np.float64)
    variances = squares / patients - (sums / patients) ** 2
    return float(np.sqrt(variances.clip(min=0).mean()))


def learn_vectors(cohort: Cohort, observer: Observer, width: int = WIDTH) -> CodeVectors:
    patients = cohort.examples["patient_id"].n_unique()
    observer.begin("Counting codes")
    histories = Presence.of(cohort).common()
    observer.begin("Counting the codes that share patients", cohort.examples["shard"].n_unique())
    table = shared_patients(histories, observer)
    to_positive_pmi(table)
    observer.begin("Learning the vectors")
    vectors = factors(table, width) if table.any() else table
    # One scale for all columns: with a scale each, a ridge would trust the last, noisiest ones as much as the first.
    scale = spread(histories, vectors) if table.any() else 0
    if not scale:
        raise InputError(
            f"There is nothing to learn from these {patients:,} patients. Pretraining needs histories that differ, "
            f"with several codes each that {MIN_PEOPLE} or more patients have. Give a larger extract."
        )
    # In order of code, so that the file does not rank them by their counts.
    order = sorted(range(len(vectors)), key=histories.nodes.__getitem__)
    # Only the titles that ship: an extract's own descriptions may be free text about one patient.
    rows = [(*histories.nodes[node], describe(*histories.nodes[node])) for node in order]
    about = {"method": "co-occurrence", "patients": patients, "min_patients": MIN_PEOPLE}
    return CodeVectors(pl.DataFrame(rows, schema=CODES, orient="row"), vectors[order] / np.float32(scale), about)
