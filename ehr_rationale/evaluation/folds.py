"""Dividing a cohort for cross-validation, so that no patient is both learned from and tested on."""

from dataclasses import replace

import numpy as np
import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.schema import TEST, TRAIN
from ehr_rationale.settings import Settings
from ehr_rationale.study.cohort import GROUP_PREFIX, Cohort, shown_name
from ehr_rationale.study.splits import carve_validation, people_of, stable_fraction

BY_PATIENT, BY_SITE, BY_YEAR = "patient", "site", "year"
PATIENT_FOLDS, GROUP_FOLDS, MAX_FOLDS = 5, 10, 20
UNKNOWN = "unknown"


def _by_patient(examples: pl.DataFrame, count: int, seed: int) -> pl.Series:
    """Dealt in turn, so that every fold has its share of the cases."""
    examples = examples.with_columns(patient_id=people_of(examples))
    people = examples.group_by("patient_id").agg(pl.col("label").max())
    people = people.sort("label", stable_fraction(people["patient_id"], seed), "patient_id")
    names = [f"{number % count + 1:0{len(str(count))}}" for number in range(len(people))]
    return examples["patient_id"].replace_strict(people["patient_id"], names)


def _groups(cohort: Cohort, by: str, settings: Settings) -> pl.Series:
    """A column of the user's own comes before what its name could otherwise mean."""
    examples = cohort.examples
    known = {BY_YEAR: examples["index_date"].dt.year()} if cohort.has_index_dates else {}
    if "site" in examples.columns:
        known |= dict.fromkeys([BY_SITE, settings.reading.site_column or BY_SITE], examples["site"])
    known |= {shown_name(name): examples[name] for name in examples.columns if name.startswith(GROUP_PREFIX)}
    if by not in known:
        raise InputError(
            f"This run can be cross-validated by {', '.join([BY_PATIENT, *known])}, not by '{by}'. "
            "To use another column, train with it as --site-column or among --groups."
        )
    return known[by].cast(pl.String).fill_null(UNKNOWN)


def _by_group(groups: pl.Series, by: str, count: int | None) -> pl.Series:
    """Where there are more groups than folds, neighbours in order share one."""
    values = groups.unique().sort().to_list()
    if len(values) < (count or 2):
        raise InputError(f"The cohort has only {len(values)} of '{by}', too few for {count or 2} folds.")
    runs = np.array_split(np.array(values), count or min(len(values), GROUP_FOLDS))
    names = {str(value): str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs for value in run}
    return groups.replace_strict(names)


def fold_names(cohort: Cohort, count: int | None, by: str, settings: Settings) -> pl.Series:
    """[examples]: the fold in which each is tested."""
    if count is not None and not (isinstance(count, int) and 2 <= count <= MAX_FOLDS):
        raise InputError(f"--folds is a number from 2 to {MAX_FOLDS}, not {count!r}.")
    if by == BY_PATIENT:
        return _by_patient(cohort.examples, count or PATIENT_FOLDS, settings.design.split_seed)
    return _by_group(_groups(cohort, by, settings), by, count)


def holding_out(cohort: Cohort, is_tested: pl.Series, seed: int) -> Cohort:
    """Split afresh. A tested patient's other index dates, as in another year, are in no split."""
    examples = cohort.examples.with_columns(split=pl.when(is_tested).then(pl.lit(TEST)).otherwise(pl.lit(TRAIN)))
    is_test = pl.col("split") == TEST
    apart = examples.filter(is_test | ~is_test.any().over(people_of(examples).name))
    return replace(cohort, examples=carve_validation(apart, seed))
