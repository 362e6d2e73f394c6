"""The three leaks that a regression scores near-perfectly on, with labels that are coin flips."""

import polars as pl
import pytest

from ehr_rationale import LeakError, simulate, train
from ehr_rationale.api.inputs import Claims
from ehr_rationale.reading.flow import Flow
from ehr_rationale.settings import resolve
from ehr_rationale.study.leaks import audit_leaks


@pytest.fixture(scope="module")
def noise():
    return simulate(800, events=40, signal=0, case_rate=0.5).cohort


def with_code(cohort, code, share):
    cases = cohort.filter(label=1).unique("patient_id", maintain_order=True).sample(fraction=share, seed=0)
    return pl.concat([cohort, cases.with_columns(code=pl.lit(code), date=pl.col("index_date").dt.offset_by("-5d"))])


def cut_short(cohort):
    early = pl.col("date") < pl.col("index_date").dt.offset_by("-500d")
    return cohort.filter((pl.col("label") == 0) | early).drop("index_date")


def audit(cohort, **options):
    return audit_leaks(Claims(cohort).read(resolve(options), Flow()))


@pytest.mark.parametrize(
    ("spoil", "evidence"),
    [
        (lambda cohort: with_code(cohort, "H35.3114", 1.0), r"100% of the \d+ patients with H35.3114"),
        (lambda cohort: with_code(cohort, "H35.3124", 0.4), r"100% of the \d+ patients with H35.3124"),
        (cut_short, "last date alone gives an AUC of (0.9|1.0)"),
    ],
    ids=["outcome left in", "other eye", "cut at the outcome"],
)
def test_a_flagrant_leak_stops_training_and_leaves_nothing(noise, tmp_path, spoil, evidence):
    with pytest.raises(LeakError, match=f"leak.*{evidence}"):
        train(spoil(noise), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_cases_and_controls_in_different_systems_are_a_leak(noise):
    mixed = noise.with_columns(code_system=pl.when(label=1).then(pl.lit("ICD10CM")).otherwise(pl.lit("READ")))
    assert any("code system alone" in finding for finding in audit(mixed).flagrant)


def test_a_work_up_shows_as_the_gap_widens(noise):
    found = audit(with_code(noise, "H35.3114", 0.8))
    assert any("without the last 30 days" in finding for finding in found.doubtful)


def test_honest_signal_and_a_cured_leak_pass(noise):
    for found in (
        audit(simulate(1500, events=30).cohort),
        audit(with_code(noise, "H35.3114", 1), exclude_codes="H35.3114"),
    ):
        assert (found.flagrant, found.doubtful) == ([], [])
