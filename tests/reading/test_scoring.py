"""What scoring says of people whom it has read as unknown."""

import polars as pl

from ehr_rationale import predict


def test_unknown_ages_and_sexes_are_counted(small, small_run, caplog):
    one, two = small.cohort["patient_id"].unique().sort()[:2]
    who = pl.col("patient_id")
    sex = pl.when(who == one).then(pl.lit("U")).when(who == two).then(pl.lit("2")).otherwise("sex")
    predict(small.cohort.with_columns(age=pl.when(who != one).then("age"), sex=sex), run=small_run)
    assert "age is unknown: 1." in caplog.text
    assert "male: 2." in caplog.text
