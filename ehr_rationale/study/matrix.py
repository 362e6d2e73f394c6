"""A cohort as a sparse matrix of patients by codes."""

import numpy as np
from scipy import sparse

from ehr_rationale.study.cohort import Cohort


def presence(cohort: Cohort) -> sparse.csr_array:
    """[examples, codes]: 1 where the code is in the history."""
    blocks = []
    for part in cohort.parts():
        events = part.events.with_columns(row=part.examples["example"].search_sorted(part.events["example"]))
        cells = events.select("row", "code_id").unique().to_numpy().astype(np.int32)
        blocks.append(sparse.csr_array((np.ones(len(cells)), cells.T), shape=(len(part.examples), len(cohort.codes))))
    return sparse.csr_array(sparse.vstack(blocks)) if blocks else sparse.csr_array((0, len(cohort.codes)))
