"""What scoring says of people whom it has read as unknown."""

import polars as pl

from ehr_rationale import predict


def test_unknown_ages_and_sexes_are_in_the_caution(small, small_run):
    one, two = small.cohort["patient_id"].unique().sort()[:2]
    who = pl.col("patient_id")
    sex = pl.when(who == one).then(pl.lit("U")).when(who == two).then(pl.lit("2")).otherwise("sex")
    scores = predict(small.cohort.with_columns(age=pl.when(who != one).then("age"), sex=sex), run=small_run)
    for words, people in (("Age is unknown", [one]), ("Sex is unknown", [one, two])):
        assert scores.filter(pl.col("caution").str.contains(words))["patient_id"].to_list() == people
