"""`RationaleModel`: what `train` fits, in memory and by scikit-learn's conventions."""

from dataclasses import replace
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ehr_rationale.api.histories import Rows, Study, require_same_windows
from ehr_rationale.api.inputs import PathLike
from ehr_rationale.arrays import Array
from ehr_rationale.drafts import draft_folder
from ehr_rationale.errors import InputError
from ehr_rationale.facts.marks import read_marks
from ehr_rationale.model.fitting import fit
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.familiarity import check_familiar
from ehr_rationale.monitoring.profile import Profile
from ehr_rationale.observer import Observer
from ehr_rationale.reading.sources.tables import Input, listed
from ehr_rationale.runs.models import save_model
from ehr_rationale.schema import TRAIN, VAL
from ehr_rationale.settings import SECTION_OF, Settings, chosen_settings, resolve, warn_of_idle_settings
from ehr_rationale.study.cohort import COVARIATE_PREFIX
from ehr_rationale.study.follow_up import FOLLOW_UP, with_labels
from ehr_rationale.study.splits import carve_validation
from ehr_rationale.study.vetting import vet

PARAMETERS = (*SECTION_OF, "config", "allow_unfamiliar")


class RationaleModel(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts a risk from a few facts of each history. `X` comes from `histories`.

    The keywords are the settings of docs/settings.md, where None is the default. Only `save` writes anything.
    """

    def __init__(self, **settings: Any) -> None:
        resolve({name: value for name, value in settings.items() if name not in PARAMETERS})  # names the nearest
        for name in PARAMETERS:
            setattr(self, name, settings.get(name))

    # scikit-learn reads an estimator's parameters from this, and so does `help`.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter("self", Parameter.POSITIONAL_ONLY),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in PARAMETERS),
        ]
    )

    def fit(
        self, X: Any, y: ArrayLike | None = None, marks: Input | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Every row is learned from; a quarter of the patients serve as validation. `marks` is `--rationales`."""
        rows = Rows.of(X)
        settings = self._settings(rows.study)
        table = _with_labels(_with_covariates(rows.table, settings), y, settings).with_columns(split=pl.lit(TRAIN))
        given = _weights(np.ones(len(table)) if sample_weight is None else sample_weight, len(table))
        cohort, given = replace(rows, table=table.filter(given > 0)).cohort(), given[given > 0]
        cohort = replace(cohort, examples=carve_validation(cohort.examples, settings.design.split_seed))
        assumptions = vet(cohort, settings, (TRAIN, VAL), is_weighted=sample_weight is not None).assumptions
        read = None if marks is None else read_marks(listed(marks)[0], cohort, settings.reading)
        weights = None if sample_weight is None else given[cohort.examples["row"]]
        done = fit(cohort, settings, Observer(), marks=read, sample_weight=weights, assumptions=assumptions)
        self.model_, self.history_, self.classes_ = done.model, done.history, np.array([0, 1])
        predicted = pl.concat(predictions(self.model_, cohort)).unique(
            ["patient_id", "index_date"], maintain_order=True
        )
        self.profile_ = Profile.of(
            cohort, self.model_.codes, predicted, settings.training, partial(predictions, self.model_)
        )
        return self

    def rationales(self, X: Any) -> pl.DataFrame:
        """For each row of `X`, in its order, what `ehr_rationale.predict` gives: the risk and its reasons."""
        check_is_fitted(self)
        rows, settings = Rows.of(X), self.model_.card.settings
        require_same_windows(rows.study.design, settings.design, "the model was fitted")
        cohort = replace(rows, table=_with_covariates(rows.table, settings)).cohort()
        cohort = check_familiar(cohort, self.model_.codes, self.profile_, allowed=bool(self.allow_unfamiliar))
        return pl.concat(predictions(self.model_, cohort))[cohort.examples["row"].arg_sort()]

    def predict_proba(self, X: Any) -> Array:
        """[rows, 2]: one less the risk, and the risk."""
        risks = self.rationales(X)["risk"].to_numpy()
        return np.column_stack([1 - risks, risks])

    def predict(self, X: Any) -> Array:
        """1 where the risk is above a half. A rare outcome calls for a lower threshold on `predict_proba`."""
        return np.asarray(self.predict_proba(X).argmax(1))

    def save(self, out: PathLike) -> Path:
        """A folder like a run's `model`, which serves as `run` wherever a cohort is given too. It names no patient."""
        check_is_fitted(self)
        folder = Path(out)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder, and is left as it is. Choose another.")
        with draft_folder(folder) as draft:
            self.profile_.save(draft)
            save_model(self.model_, draft)
            draft.chmod(0o700)
            draft.replace(folder)
        return folder

    def _settings(self, study: Study) -> Settings:
        """The model's own, and those that made `X`."""
        given = {name: getattr(self, name) for name in SECTION_OF}
        # An empty tuple would count as not given.
        chosen = chosen_settings(given | ({"covariates": []} if self.covariates == () else {}), self.config)
        made = study.reading.model_dump() | study.design.model_dump()
        settings = resolve(made | chosen)
        free = {"covariates", "split_seed"}
        if not study.design.outcome:
            free |= {"time_to_event", "horizon"}
        for name, value in settings.flat().items():
            if name in made.keys() - free and name in chosen and value != made[name]:
                raise InputError(
                    f"The setting {name} shapes X, which was made with {made[name]}. Give it to `histories`."
                )
        warn_of_idle_settings(chosen, settings)
        return settings


def _with_covariates(table: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Those that the model takes, and no others."""
    wanted = [COVARIATE_PREFIX + name for name in settings.reading.covariates]
    if absent := [name.removeprefix(COVARIATE_PREFIX) for name in wanted if name not in table.columns]:
        raise InputError(f"X lacks a covariate. Make it with histories(..., covariates={absent}).")
    return table.drop(name for name in table.columns if name.startswith(COVARIATE_PREFIX) and name not in wanted)


def _labels(y: ArrayLike | None, count: int) -> pl.Series:
    labels = np.ravel([] if y is None else y)
    if len(labels) != count:
        raise InputError(f"y needs a label for each of X's {count:,} rows, and has {len(labels):,}.")
    if not np.isin(labels, [0, 1]).all():
        raise InputError("y must be 1 or True for a case, and 0 or False for a control.")
    return pl.Series(labels.astype(np.int8))


def _weights(sample_weight: ArrayLike, count: int) -> Array:
    weights = np.ravel(sample_weight).astype(float)
    if len(weights) != count or not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError(f"sample_weight needs a number of 0 or more for each of X's {count:,} rows, and not all 0.")
    return weights


def _with_labels(table: pl.DataFrame, y: ArrayLike | None, settings: Settings) -> pl.DataFrame:
    """With follow-up times the labels follow from `X`, and any `y` must agree with them."""
    if not settings.design.time_to_event:
        return table.with_columns(label=_labels(y, len(table)))
    if any(name not in table.columns or table[name].has_nulls() for name in FOLLOW_UP):
        raise InputError("time_to_event needs followup_days and event in every row of X. Give it to `histories` too.")
    followed = with_labels(table, settings.design.horizon or 0)
    if y is not None and not (followed["label"] == _labels(y, len(table))).all():
        raise InputError(
            f"y differs from the outcomes by day {settings.design.horizon} in X's followup_days and event. "
            "Give `histories` the same horizon, or leave y out."
        )
    return followed
