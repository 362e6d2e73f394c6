"""Train, validation and test, always by whole patients."""

import hashlib

import numpy as np
import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.schema import SPLITS, TEST, TRAIN, VAL
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import GROUP_PREFIX

TRAIN_END, VAL_END = 0.6, 0.8


def stable_fraction(names: pl.Series, seed: int) -> pl.Series:
    """A number in [0, 1) for each name, the same on every machine. Polars' own hash changes between versions."""
    digests = b"".join(hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=4).digest() for name in names.to_list())
    return pl.Series(np.frombuffer(digests, ">u4") / 2**32)


def people_of(examples: pl.DataFrame) -> pl.Series:
    """An id for each example, the same for one person's two ids. Whatever holds patients out goes by it."""
    return examples["person" if "person" in examples.columns else "patient_id"]


def _with_doubles_together(examples: pl.DataFrame) -> pl.DataFrame:
    """In the latest of their splits, so that nobody whom the user set aside for testing is learned from."""
    if "person" not in examples.columns:
        return examples
    return examples.with_columns(pl.col("split").cast(pl.Enum(SPLITS)).max().over("person").cast(pl.String))


def _cut(place: pl.Expr) -> pl.Expr:
    return (
        pl.when(place < TRAIN_END).then(pl.lit(TRAIN)).when(place < VAL_END).then(pl.lit(VAL)).otherwise(pl.lit(TEST))
    )


def _by_time(examples: pl.DataFrame) -> pl.DataFrame:
    """By each patient's last index date, so that no training example is later than a test patient's."""
    place = (pl.col("index_date").max().over("patient_id").rank("min") - 1) / pl.len()
    split = examples.with_columns(split=_cut(place))
    if examples["index_date"].has_nulls() or split["split"].n_unique() < len(SPLITS):
        raise InputError(
            "--split-by time needs index dates that differ enough to make three periods. Split by patient."
        )
    return split


def _by_site(examples: pl.DataFrame, column: str, seed: int) -> pl.DataFrame:
    named = GROUP_PREFIX + column
    site = (
        pl.col(named if named in examples.columns else column).cast(pl.String).fill_null("").first().over("patient_id")
    )
    sites = examples.group_by(site.alias("__site")).len()
    if len(sites) < len(SPLITS):
        raise InputError(f"--split-by {column} needs at least three sites, and there are {len(sites)}.")
    sites = sites.sort(stable_fraction(sites["__site"], seed))
    middles = ((sites["len"].cum_sum() - sites["len"] / 2) / len(examples)).to_numpy()
    val_start = int(np.clip(np.searchsorted(middles, TRAIN_END), 1, len(sites) - 2))
    test_start = int(np.clip(np.searchsorted(middles, VAL_END), val_start + 1, len(sites) - 1))
    names = np.repeat(SPLITS, np.diff([0, val_start, test_start, len(sites)]))
    return examples.with_columns(split=site.replace_strict(sites["__site"], pl.Series(names)))


def _by_patient(examples: pl.DataFrame, seed: int) -> pl.DataFrame:
    place = pl.lit(stable_fraction(people_of(examples), seed))
    return _with_doubles_together(examples.with_columns(split=pl.coalesce("split", _cut(place))))


def with_splits(examples: pl.DataFrame, design: Design) -> pl.DataFrame:
    if design.split_by == "time":
        return _with_doubles_together(_by_time(examples))
    if design.split_by != "patient":
        return _with_doubles_together(_by_site(examples, design.split_by, design.split_seed))
    missing = examples["split"].null_count()
    if not missing:
        return _with_doubles_together(examples)
    if missing < len(examples):
        log.warning("%s patients have no split, and are given one from their id.", f"{missing:,}")
    return _by_patient(examples, design.split_seed)


def carve_validation(examples: pl.DataFrame, seed: int) -> pl.DataFrame:
    chosen = (pl.col("split") == TRAIN) & pl.lit(stable_fraction(people_of(examples), seed + 1) < 0.25)
    return examples.with_columns(split=pl.when(chosen).then(pl.lit(VAL)).otherwise("split"))


def with_validation(examples: pl.DataFrame, seed: int) -> pl.DataFrame:
    """A file split into train and test only gives a quarter of its training patients to validation."""
    if (examples["split"] == VAL).any():
        return examples
    log.info("The cohort has no val split, so a quarter of the training patients are set aside for it.")
    return carve_validation(examples, seed)


def with_run_splits(examples: pl.DataFrame, design: Design, own: pl.DataFrame | None) -> pl.DataFrame:
    """For scoring: the splits as training had them. `own` is the run's examples, which a model folder lacks."""
    is_by_patient, given = design.split_by == "patient", pl.col("split")
    if own is None:
        if not is_by_patient:
            raise InputError(
                f"The model was split by {design.split_by}, and only its whole run knows who was in which split. "
                "Give that run as --run, or leave out --split."
            )
        has_own_splits = examples["split"].is_not_null().any()
        examples = with_splits(examples, design)
        lacks_validation = has_own_splits and not (examples["split"] == VAL).any()
        return carve_validation(examples, design.split_seed) if lacks_validation else examples
    recorded = own.select("patient_id", "split").unique("patient_id")
    in_run = pl.col("patient_id").replace_strict(recorded["patient_id"], recorded["split"], default=None)
    if not is_by_patient:
        examples = examples.with_columns(split=in_run)
        if strangers := examples.filter(given.is_null())["patient_id"].n_unique():
            log.warning(
                "%s patients were not in the run, which was split by %s, so they are in none of its splits.",
                f"{strangers:,}", design.split_by,
            )  # fmt: skip
        return examples
    is_carved = (given == TRAIN) & (in_run == VAL) & ~(given == VAL).any()
    examples = examples.with_columns(split=pl.when(given.is_null() | is_carved).then(in_run).otherwise(given))
    examples = _by_patient(examples, design.split_seed)
    if moved := examples.filter(given != in_run)["patient_id"].n_unique():
        log.warning("%s ids were in another split in the run. The file's own split column is used.", f"{moved:,}")
    return examples
