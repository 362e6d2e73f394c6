"""The rivals, saved in RUN/model so that they go wherever it goes. They know facts only by the model's own tokens."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save

from ehr_rationale.arrays import Array
from ehr_rationale.exports import write_frames
from ehr_rationale.facts.vocabulary import Vocabulary
from ehr_rationale.files import replacing, write_json, write_text
from ehr_rationale.model.fitted import Model
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.rivals.names import CODE_COUNT, REGRESSION
from ehr_rationale.run_files import BASELINES
from ehr_rationale.run_files import REGRESSION as REGRESSION_TABLE
from ehr_rationale.runs import earlier
from ehr_rationale.runs.run import Run
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import CONTEXT, Examples
from ehr_rationale.vocab.systems import KEY

if TYPE_CHECKING:
    from ehr_rationale.rivals.fitted import Rivals

NUMBERS, ARRAYS, TREES = "rivals.json", "rivals.safetensors", "trees.txt"
_EVENTS = "events"  # what the code count is called in BASELINES


def save_rivals(rivals: "Rivals", validation_aucs: Mapping[str, float | None], folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    fits = (rivals.regression, rivals.rich_regression, rivals.trees)
    numbers = {"intercepts": [fit.intercept for fit in fits], "shift": rivals.shift, "validation_aucs": validation_aucs}
    write_json(folder / NUMBERS, numbers)
    write_text(folder / TREES, rivals.trees.text)
    arrays = {
        "regression": rivals.regression.weights,
        "rich_regression": rivals.rich_regression.weights,
        "tree_columns": rivals.trees.columns,
        "is_routine": rivals.is_routine,
    }
    with replacing(folder / ARRAYS) as draft:
        draft.write_bytes(save(arrays))


def load_rivals(folder: Path) -> "Rivals | None":
    """None for a model that was saved without them. LightGBM is slow to import, and saved scores do not need it."""
    if not (folder / NUMBERS).exists():
        return None
    from ehr_rationale.rivals.fitted import Rivals
    from ehr_rationale.rivals.regression import Regression
    from ehr_rationale.rivals.trees import Trees

    numbers, arrays = json.loads((folder / NUMBERS).read_text(encoding="utf-8")), load_file(folder / ARRAYS)
    plain, rich, trees = numbers["intercepts"]
    return Rivals(
        regression=Regression(arrays["regression"], plain),
        rich_regression=Regression(arrays["rich_regression"], rich),
        trees=Trees(arrays["tree_columns"], (folder / TREES).read_text(encoding="utf-8"), trees),
        is_routine=arrays["is_routine"],
        shift=numbers["shift"],
    )


def read_validation_aucs(folder: Path) -> dict[str, float | None]:
    if not (folder / NUMBERS).exists():
        return {REGRESSION: None}
    return dict(json.loads((folder / NUMBERS).read_text(encoding="utf-8"))["validation_aucs"])


def save_baselines(baselines: pl.DataFrame, run: Path) -> None:
    write_frames([baselines.rename({CODE_COUNT: _EVENTS})], run / BASELINES)


def read_baselines(run: Run) -> pl.DataFrame:
    """The test patients'. Without weights, nobody was censored."""
    saved = run.scan(BASELINES).collect().rename({_EVENTS: CODE_COUNT}, strict=False)
    return saved if "weight" in saved.columns else saved.with_columns(weight=1.0)


def save_regression_table(rivals: "Rivals", vocabulary: Vocabulary, run: Path) -> None:
    """For people to read: the weights of the facts that many patients have, then age, sex and the intercept."""
    context, weights = np.split(rivals.regression.weights.astype(float), [CONTEXT])
    facts = vocabulary.table.with_columns(weight=weights).filter(
        pl.col("patients") >= MIN_PEOPLE, pl.col("weight") != 0
    )
    unnamed = pl.DataFrame({"weight": np.r_[context, rivals.regression.intercept]})
    write_frames([pl.concat([facts.select(*KEY, "weight", "unit"), unnamed], how="diagonal")], run / REGRESSION_TABLE)


def rival_risks(run: Run, model: Model, cohort: Cohort, examples: Examples) -> dict[str, Array]:
    """What the rivals that were saved with a model say of a cohort, whose `examples` these are."""
    if (rivals := load_rivals(run.model_folder)) is not None:
        return rivals.risks(examples, model.codes.space, model.scorecard)
    if run.is_whole and (run.path / REGRESSION_TABLE).exists():
        return {REGRESSION: earlier.regression_risks(run.scan(REGRESSION_TABLE).collect(), cohort, run.card)}
    return {}
