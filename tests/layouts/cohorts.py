import polars as pl


def rows(study, *columns):
    """The cohort's events, sorted, with dates and times as text."""
    events = study.cohort.drop_nulls("code").with_columns(pl.col(pl.Date, pl.Time).cast(pl.String))
    return sorted(events.select(columns or ("patient_id", "code", "date")).rows(), key=str)


def by_patient(study, column):
    return dict(study.cohort.select("patient_id", column).rows())
