"""A finished run, opened for reading, and finding the newest one."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.errors import RunError
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.manifest import read_versioned, unseal
from ehr_rationale.model.card import Card
from ehr_rationale.model.fitted import Model
from ehr_rationale.monitoring.profile import Profile
from ehr_rationale.observer import log
from ehr_rationale.run_files import COHORT, CONFIRMED, FINISHED, MANIFEST, MODEL, PREDICTIONS, PROFILE, STARTED, SUMMARY
from ehr_rationale.runs import earlier
from ehr_rationale.runs.models import SavedModel
from ehr_rationale.schema import TEST
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.study.cohort import Cohort

SEARCH_DEPTH = 4
_NEVER_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def folders_with(marker: str, root: Path = Path()) -> Iterator[Path]:
    for folder, children, files in os.walk(root):
        is_run = FINISHED in files or STARTED in files
        is_deep = len(Path(folder).relative_to(root).parts) >= SEARCH_DEPTH
        if marker in files and (marker == STARTED or MODEL in children):
            yield Path(folder)
        children[:] = [] if is_run or is_deep else [c for c in children if c[0] != "." and c not in _NEVER_SEARCHED]


def _finished_at(folder: Path) -> str:
    """A damaged run still counts, by its file's date: passing over it would answer from an older model."""
    try:
        return str(read_versioned(folder / FINISHED).get("finished"))
    except RunError:
        return datetime.fromtimestamp((folder / FINISHED).stat().st_mtime, UTC).isoformat()


@dataclass(frozen=True)
class Run:
    """A whole run, or a `model` folder copied on its own, which has no patient files."""

    path: Path
    is_whole: bool

    @classmethod
    def open(cls, path: "Path | str | Run | None" = None) -> "Run":
        if isinstance(path, Run):
            return path
        if path is None:
            path = max(folders_with(FINISHED), key=_finished_at, default=None)
            if path is None:
                raise RunError("There is no finished run under this folder. Run `ehr-rat train` first, or give --run.")
            log.info("Using the run in %s", path)
        path = Path(path)
        if (path / FINISHED).exists():
            earlier.check_model(path, unseal(path / FINISHED)["format"])
            return cls(path, is_whole=True)
        if (path / MANIFEST).exists():
            return cls(path, is_whole=False)
        if (path / STARTED).exists():
            raise RunError(f"The run in {path} is unfinished. Continue it with `ehr-rat train --resume --out {path}`.")
        raise RunError(
            f"There is no run in {path}. Give --run the folder that `ehr-rat train` made, or its model folder."
        )

    @property
    def model_folder(self) -> Path:
        return self.path / MODEL if self.is_whole else self.path

    @cached_property
    def _saved(self) -> SavedModel:
        return SavedModel(self.model_folder)

    @property
    def card(self) -> Card:
        return self._saved.card

    @property
    def tokenizer(self) -> CodeTokenizer:
        return self._saved.tokenizer

    @property
    def scorecard(self) -> Scorecard | None:
        return self._saved.scorecard

    @cached_property
    def model(self) -> Model:
        return self._saved.model()

    @cached_property
    def profile(self) -> Profile | None:
        """What training's patients were like. Where none was kept, it is made from a whole run's cohort."""
        if (self.model_folder / PROFILE).exists():
            return Profile.model_validate(earlier.profile(json.loads((self.model_folder / PROFILE).read_bytes())))
        if not self.is_whole:
            return None
        cohort = replace(self.cohort, codes=earlier.codes(self.cohort.codes, self.model_folder))
        return Profile.of(cohort, self.tokenizer, self.predictions(), self.card.settings.training)

    @cached_property
    def confirmed(self) -> dict[int | str, bool]:
        """By a fact's token or a course's name: whether it was confirmed. One that was not tested is absent."""
        path = self.model_folder / CONFIRMED
        saved = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        return {int(key) if key.isdigit() else key: held for key, held in saved.items()}

    def file(self, name: str) -> Path:
        if not self.is_whole:
            raise RunError(f"{self.path} is a model on its own, with no patients. Give --cohort, or the whole run.")
        if not (self.path / name).exists():
            raise RunError(f"The run in {self.path} was trained on {self.card.kind}, so this does not apply to it.")
        return self.path / name

    def scan(self, name: str) -> pl.LazyFrame:
        return pl.scan_parquet(self.file(name), glob=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What was found in training: the flow table, the audits and each epoch's losses."""
        return earlier.summary(json.loads(self.file(SUMMARY).read_text(encoding="utf-8")))

    @cached_property
    def cohort(self) -> Cohort:
        return Cohort.load(self.file(COHORT), self.summary["flow"], self.card.facts.timing != "none")

    def was_trained_on(self, cohort: Cohort) -> pl.Series:
        """[examples]: the same person, on any index date. A model on its own cannot tell.

        Two sites may both number their patients from 1, so an id is someone else's if the sex or the age disagrees.
        """
        seen = self.cohort.where(pl.col("split") != TEST).examples if self.is_whole else cohort.examples.clear()
        people = seen.select("patient_id", "index_date", "age", "sex").unique("patient_id", keep="last")
        pairs = cohort.examples.join(people, on="patient_id", suffix="_then")
        years = (pl.col("index_date") - pl.col("index_date_then")).dt.total_days() / 365.25
        aged = pl.col("age") - pl.col("age_then")
        # A column of ages may not have been brought up to the new index date.
        is_other_age = (aged.abs() > 1) & ((aged - years).abs() > 1)
        is_other = is_other_age.fill_null(False) | (pl.col("sex") != pl.col("sex_then")).fill_null(False)
        return cohort.examples["example"].is_in(pairs.filter(~is_other)["example"].implode())

    def predictions(self) -> pl.LazyFrame:
        return earlier.predictions(self.scan(PREDICTIONS))

    def scores(self) -> pl.LazyFrame:
        """Each example of the run's cohort, beside its prediction."""
        predicted = self.predictions().drop("patient_id", "index_date", "outside_study")
        return pl.concat([self.cohort.examples.lazy(), predicted], how="horizontal")
