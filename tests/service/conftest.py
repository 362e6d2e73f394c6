from pathlib import Path

import polars as pl
import pytest

import ehr_rationale

FORMAT_1 = Path(__file__).parents[1] / "product/fixtures/format-1"


def first(cohort, count):
    """The rows of the first `count` patients."""
    return cohort.filter(pl.col("patient_id").rle_id() < count)


def with_lab(cohort, code, **changes):
    is_lab = pl.col("code") == code
    return cohort.with_columns(pl.when(is_lab).then(new).otherwise(name).alias(name) for name, new in changes.items())


@pytest.fixture(scope="session")
def month(measured):
    """Patients whom `measured_run` never learned from, without their labels."""
    return measured.cohort.filter(split="test").drop("label", "split")


@pytest.fixture(scope="session")
def model(measured_run):
    return measured_run / "model"


@pytest.fixture(scope="session")
def scored(month, model):
    return ehr_rationale.predict(month, run=model)
