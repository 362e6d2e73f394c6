import numpy as np
import polars as pl
import pytest

from ehr_rationale import simulate


@pytest.fixture(scope="session")
def awkward():
    """Patient columns named like our own, a group of one, an incumbent that is low in cases, and three sites."""
    sample = simulate(900, events=12, signal=2)
    rng, count = np.random.default_rng(0), len(sample.patients)
    people = sample.patients.select(
        "patient_id",
        risk=rng.choice(["high", "low"], count),
        events=rng.choice(["few", "many"], count),
        tribe=pl.when(pl.col("patient_id") == pl.col("patient_id").filter(split="test").first())
        .then(pl.lit("only one"))
        .otherwise(pl.Series(rng.choice(["north", "south"], count))),
        fitness=-pl.col("true_risk"),
        clinic=rng.choice(["A", "B", "C"], count),
    )
    return sample._replace(patients=people)


@pytest.fixture(scope="session")
def awkward_run(awkward, shared_run):
    columns = {"groups": ["risk", "events", "tribe"], "incumbent_column": "fitness", "site_column": "clinic"}
    return shared_run("awkward", awkward.cohort, patients=awkward.patients, epochs=2, **columns)
