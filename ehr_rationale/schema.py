"""The data contract: what `prepare` and `predict` write, and the limits on what is read."""

import polars as pl

SPLITS = TRAIN, VAL, TEST = "train", "val", "test"

# A cohort has one row for each coded event. Only the first two columns are required.
COHORT = pl.Schema(
    {
        "patient_id": pl.String,
        "code": pl.String,
        "code_system": pl.String,
        "date": pl.Date,
        "index_date": pl.Date,
        "label": pl.Int8,
        "split": pl.String,
        "age": pl.Float64,
        "sex": pl.String,
    }
)

RATIONALE = pl.Struct(
    {
        "code": pl.String,
        "code_system": pl.String,
        "description": pl.String,
        "dates": pl.List(pl.Date),
        "effect": pl.Float64,
        "contribution": pl.Float64,
        "unit": pl.String,
        "values": pl.List(pl.Float64),  # a measurement's readings, in time order
        "typical": pl.Float64,  # its median in training
        "also_recorded_as": pl.List(pl.String),  # other codes in this history that are read as the same
        "course": pl.String,  # the course of events that it is part of, in this patient's own terms
        "pattern": pl.String,  # that course's name, which is the same for every patient
    }
)

PREDICTIONS = pl.Schema(
    {
        "patient_id": pl.String(),
        "index_date": pl.Date(),
        "risk": pl.Float64(),
        "rationale": pl.List(RATIONALE),
        "history_codes": pl.UInt32(),
        "unseen_codes": pl.UInt32(),
        "thin_history": pl.Boolean(),
        "baseline": pl.Float64(),
        "risk_low": pl.Float64(),
        "risk_high": pl.Float64(),
        "outside_study": pl.String(),
        "caution": pl.String(),
        "model": pl.String(),
    }
)

MAX_COLUMNS = 5_000
MAX_FIELD_LENGTH = 1_000
MAX_EVENTS_PER_PATIENT = 200_000
MAX_DOCUMENT_WORDS = 100_000
