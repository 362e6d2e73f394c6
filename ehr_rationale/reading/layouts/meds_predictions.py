"""Risks as MEDS's own tools read them."""

import polars as pl

from ehr_rationale.errors import InputError


def as_predictions(scores: pl.DataFrame, examples: pl.DataFrame) -> pl.DataFrame:
    """The table that `meds-evaluation` reads. The two frames have the same rows."""
    ids = scores["patient_id"].cast(pl.Int64, strict=False)
    if ids.has_nulls() or scores["index_date"].has_nulls():
        raise InputError("MEDS predictions need whole-number patient ids and index dates. Leave out --meds.")
    last_moment = scores["index_date"].cast(pl.Datetime("us")).dt.offset_by("-1us")
    times = (
        examples["prediction_time"].cast(pl.Datetime("us")) if "prediction_time" in examples.columns else last_moment
    )
    frame = pl.DataFrame(
        {
            "subject_id": ids,
            "prediction_time": times,
            "boolean_value": examples["label"].cast(pl.Boolean),
            "predicted_boolean_value": scores["risk"] >= 0.5,
            "predicted_boolean_probability": scores["risk"].cast(pl.Float32),
        }
    )
    return frame.drop("boolean_value") if frame["boolean_value"].is_null().all() else frame.drop_nulls("boolean_value")
