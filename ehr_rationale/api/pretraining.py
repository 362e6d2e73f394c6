"""`pretrain`: code vectors from an unlabelled extract."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.api.inputs import PathLike, scratch_beside
from ehr_rationale.errors import InputError
from ehr_rationale.exports import check_output
from ehr_rationale.observer import Observer, counted, log
from ehr_rationale.pretraining.cooccurrence import learn_vectors
from ehr_rationale.reading.merging import read_records
from ehr_rationale.reading.sources.tables import Inputs, listed, naming
from ehr_rationale.schema import TEST
from ehr_rationale.settings import Settings, chosen_settings, resolve
from ehr_rationale.settings.reading import Reading
from ehr_rationale.study.building import build_cohort
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.purpose import Purpose

# Of a study's design, only what cuts a history bears on the vectors.
_APPLICABLE = {*Reading.model_fields, "index_date", "exclude_codes", "definitions"} - {"covariates"}


def _settings(options: Mapping[str, Any], config: PathLike | None) -> Settings:
    """A study's own config file may be given, so its other settings are passed over and not refused."""
    chosen = chosen_settings(options, config)
    resolve(chosen)  # for its complaints about unknown names and bad values
    if unused := sorted(chosen.keys() - _APPLICABLE):
        log.warning("These settings do not apply to pretraining: %s.", ", ".join(unused))
    return resolve({name: value for name, value in chosen.items() if name in _APPLICABLE})


def _require_free(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir() or any(not path.name.startswith(".draft-") for path in out.iterdir()):
        raise InputError(f"{out} is not an empty folder, and is left as it is. Choose another --out.")


def _without_test_patients(cohort: Cohort) -> Cohort:
    """By what the files say. The splits that a cohort is given by default belong to no study."""
    kept = cohort.where(pl.col("split").ne_missing(TEST))
    if kept.examples.is_empty():
        raise InputError("Every patient is marked split=test, and test patients are never learned from. Add others.")
    if left_out := cohort.examples["patient_id"].n_unique() - kept.examples["patient_id"].n_unique():
        log.warning("Leaving out %s marked split=test, so that tests on them stay fair.", counted(left_out, "patient"))
    return kept


def pretrain(
    cohort: Inputs,
    *,
    out: PathLike,
    patients: Inputs | None = None,
    config: PathLike | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> Path:
    """Learn code vectors without labels, and save them in the folder `out` for `train(pretrained=out)`."""
    folder, settings, observer = Path(out), _settings(options, config), observer or Observer()
    check_output(folder, [*listed(cohort), *listed(patients)], suffixes=(), options={**options, "config": config})
    _require_free(folder)
    observer.begin("Reading the claims")
    with scratch_beside(folder) as scratch:
        with naming("the claims"):
            records = read_records(cohort, patients, None, settings, scratch)
            everyone = build_cohort(records, Purpose.training(settings.design, records, False), Flow(scratch))
        observer.flow(everyone.flow)
        vectors = learn_vectors(_without_test_patients(everyone), observer)
    _require_free(folder)
    vectors.save(folder)
    return folder
