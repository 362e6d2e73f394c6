"""MIMIC's codes have no date of their own. They are known at the stay's discharge."""

from dataclasses import replace

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.delivery import Delivery
from ehr_rationale.reading.guessing import guess
from ehr_rationale.reading.stated import Found, Use

NAME = "MIMIC"


def read(delivery: Delivery) -> Found | None:
    found = Found()
    for file in [file for file in delivery.files if file.is_table and not delivery.reading.date_column]:
        table = delivery.table(file)
        if not (stay := table.column("hadm_id")):
            continue
        columns = guess(table, delivery.reading).columns
        if columns.has("date") or not columns.codes:
            continue
        if (admissions := delivery.beside("admissions")) is None:
            raise InputError(f"{table.name} has no dates: in MIMIC they are in admissions. Put that file beside it.")
        stays = delivery.table(admissions)
        key = pl.col(str(stays.column("hadm_id"))).cast(pl.String).alias(stay)
        dates = stays.frame.select(key, date=stays.column("dischtime")).unique(stay)
        dated = table.frame.cast({stay: pl.String}).join(dates, on=stay, how="left")
        found.tables.append(guess(replace(table, frame=dated), delivery.reading, Use.CLAIMS))
        found.taken += [file, admissions]
    return found if found.tables else None
