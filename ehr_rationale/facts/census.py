"""Which facts enough training patients have, to learn from and to name in a shared model."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import sparse

from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.scales import Scale
from ehr_rationale.facts.vocabulary import FACT, Fact, Hierarchy
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.study.cohort import Cohort, Part

MAX_EXAMPLES = 200_000
SCALE_READINGS = 20_000  # kept for each measurement
# A scale needs enough patients that its quantiles are nobody's own values.
SCALE_PATIENTS = 2 * MIN_PEOPLE


def _carriers(part: Part, under: sparse.csr_array) -> np.ndarray:
    patients = part.examples["patient_id"].rle_id().to_numpy()
    rows = patients[part.examples["example"].search_sorted(part.events["example"]).to_numpy()]
    cells = (rows, part.events["code_id"].to_numpy())
    seen = sparse.csr_array((np.ones(len(rows), np.float32), cells), shape=(len(patients), under.shape[0]))
    return np.bincount((seen @ under).indices, minlength=under.shape[1])


def _sampled_readings(part: Part, codes: pl.DataFrame) -> pl.DataFrame:
    readings = totalled(part.events.drop_nulls("value"), codes)
    readings = readings.with_columns(node=codes["node"].gather(readings["code_id"]))
    patients = part.examples["patient_id"].rle_id().gather(part.examples["example"].search_sorted(readings["example"]))
    value, readings = pl.col("value"), readings.with_columns(patient=patients)
    extremes = readings.group_by("node", "patient").agg(lowest=value.min(), highest=value.max())
    sampled = readings.group_by("node").agg(value.head(SCALE_READINGS))
    return sampled.join(extremes.group_by("node").agg("lowest", "highest"), on="node")


def _quantiles(samples: list[pl.DataFrame], min_patients: int) -> Iterator[tuple[int, list[float]]]:
    if not samples:
        return
    pooled = pl.concat(samples).group_by("node").agg(pl.all().list.explode())
    for node, values, lowest, highest in zip(*pooled.select("node", "value", "lowest", "highest"), strict=True):
        if len(lowest) >= max(min_patients, SCALE_PATIENTS):
            scale = Scale.fit(values.to_numpy(), lowest.to_numpy(), highest.to_numpy(), MIN_PEOPLE)
            yield node, scale.quantiles.tolist()


def common_facts(train: Cohort, hierarchy: Hierarchy, min_patients: int) -> pl.DataFrame:
    """Facts and their ancestors, with the `patients` who have each and the `quantiles` of any values."""
    numbers: dict[Fact, int] = {}
    paths = [
        [numbers.setdefault(node, len(numbers)) for node in hierarchy.path(*fact)]
        for fact in train.codes.select(FACT).iter_rows()
    ]
    cells = np.array([(code, node) for code, path in enumerate(paths) for node in path], np.int64).reshape(-1, 2)
    under = sparse.csr_array((np.ones(len(cells), np.float32), cells.T), shape=(len(paths), len(numbers)))
    codes = train.codes.with_columns(node=pl.Series([path[0] for path in paths], dtype=pl.UInt32))

    patients, samples = np.zeros(len(numbers), np.int64), []
    for part in train.sample(MAX_EXAMPLES).parts():
        patients += _carriers(part, under)
        samples += [_sampled_readings(part, codes)] if train.has_values else []
    quantiles = dict(_quantiles(samples, min_patients))
    nodes = pl.DataFrame(list(numbers), schema=dict.fromkeys(FACT, pl.String), orient="row").with_columns(
        patients=pl.Series(patients, dtype=pl.UInt32),
        quantiles=pl.Series([quantiles.get(node) for node in range(len(numbers))], dtype=pl.List(pl.Float64)),
    )
    return nodes.filter(pl.col("patients") >= min_patients)
