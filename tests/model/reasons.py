"""What pages show, as tables."""

import polars as pl


def shown(predicted):
    """One row for each reason."""
    return predicted.select("patient_id", "rationale").explode("rationale").unnest("rationale").drop_nulls("code")


def f1(predicted, causes):
    true = set(causes.join(predicted, on="patient_id", how="semi").select("patient_id", "code").iter_rows())
    found = set(shown(predicted).select("patient_id", "code").iter_rows())
    return 2 * len(true & found) / (len(true) + len(found))


def cut_to_rationales(cohort, predicted):
    """A cohort rebuilt from the pages alone, with the index date, age and sex."""
    people = cohort.select("patient_id", "index_date", "age", "sex").unique()
    reasons = shown(predicted).with_columns(pl.col("unit").replace("", None))
    is_covariate = pl.col("code_system") == "COVARIATE"
    values = pl.when(pl.col("values").list.len() > 0).then("values")
    blanks = pl.lit(None, pl.Float64).repeat_by(pl.col("dates").list.len())
    events = reasons.filter(~is_covariate).select(
        "patient_id", "code_system", "code", "unit", date="dates", value=values.otherwise(blanks)
    )
    cut = people.join(predicted, on="patient_id", how="semi")
    for (name,), stated in reasons.filter(is_covariate).group_by(pl.col("code").str.split("=").list.first()):
        is_number = stated["values"].list.len().sum() > 0
        value = pl.col("values").list.first() if is_number else pl.col("code").str.split("=").list.last()
        cut = cut.join(stated.select("patient_id", value.alias(name)), on="patient_id", how="left")
    return cut.join(events.explode("date", "value"), on="patient_id", how="left", maintain_order="right")
