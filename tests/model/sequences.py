"""A simulated cohort whose risk lies in patterns that no named course fits."""

import datetime as dt

import numpy as np
import polars as pl

INDEX = dt.date(2023, 6, 1)
FLARE, COUGH, VACCINE = "J44.1", "R05.9", "Z23"
OTHERS = ["I10", "M54.50", "K21.9", "H52.4"]


def cohort(patients=3000, seed=0):
    """Risk rises when flares come ever closer together, and when coughs outnumber vaccinations.

    Beside the usual columns, `quickens` says which patients have the first pattern.
    """
    rng, rows = np.random.default_rng(seed), []
    for number in range(patients):
        counts = {FLARE: 3 * (rng.random() < 0.7), COUGH: rng.integers(5), VACCINE: rng.integers(5)}
        counts |= {code: rng.integers(2) for code in OTHERS} | {"Z00.00": 1}
        days = {code: np.sort(rng.choice(np.arange(1, 720), count, replace=False)) for code, count in counts.items()}
        gaps = np.diff(days[FLARE])  # the newest first
        quickens = bool(len(gaps) and gaps[0] < gaps[1])
        log_odds = -3 + 3.5 * quickens + 1.5 * (counts[COUGH] > counts[VACCINE])
        label = int(rng.logistic() < log_odds)
        rows += [
            (f"P{number:04}", INDEX - dt.timedelta(int(day)), code, INDEX, label, quickens)
            for code, own in days.items()
            for day in own
        ]
    columns = ["patient_id", "date", "code", "index_date", "label", "quickens"]
    return pl.DataFrame(rows, columns, orient="row").with_columns(age=60, sex=pl.lit("female"))
