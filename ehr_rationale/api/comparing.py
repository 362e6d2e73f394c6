"""`compare`: methods by seeds, as the papers' tables have them."""

import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.api.evaluating import evaluate
from ehr_rationale.api.inputs import PathLike, scratch_beside
from ehr_rationale.api.training import train
from ehr_rationale.errors import InputError
from ehr_rationale.metrics.rationales import jaccard
from ehr_rationale.observer import log
from ehr_rationale.reading.sources.tables import Inputs
from ehr_rationale.run_files import PREDICTIONS
from ehr_rationale.runs.run import Run
from ehr_rationale.runs.workspace import RUNS
from ehr_rationale.schema import TEST
from ehr_rationale.settings import resolve

_TEXT_FIGURES = ("accuracy", "macro_f1", "token_f1", "rationale_length")


def compare(
    cohort: Inputs | None = None,
    *,
    methods: Sequence[str] = (),
    seeds: int = 3,
    out: PathLike | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Each figure's mean and sd over seeds, and `agreement`: the mean Jaccard overlap of two seeds' rationales.

    `lead` is the AUC over the rival that did best on validation.
    Takes the arguments of `train`. The runs are kept only if `out` is given.
    """
    methods = list(methods) or ["causal", "vib", "full", *(["expred"] if options.get("rationales") is not None else [])]
    if seeds < 1:
        raise InputError("--seeds is the number of runs of each method, and at least 1.")
    for method in methods:
        resolve({"method": method})
    first_seed, rows = options.pop("seed", None) or 0, []
    options.pop("audit", None)
    with scratch_beside(None if out else RUNS / "compare") as scratch:
        for method in methods:
            runs = []
            for seed in range(first_seed, first_seed + seeds):
                log.info("Training %s with seed %s", method, seed)
                folder = Path(out or str(scratch.folder)) / f"{method}-{seed}"
                runs.append(train(cohort, method=method, seed=seed, audit=False, out=folder, **options))
            figures, baseline = zip(*(_figures(evaluate(run)) for run in runs), strict=True)
            rows.append({"method": method, "seeds": seeds, **_summary(figures), "agreement": _agreement(runs)})
    return pl.DataFrame([*rows, baseline[0]], infer_schema_length=None)


def _figures(evaluation: dict[str, Any]) -> tuple[dict[str, float | None], dict[str, Any]]:
    """A run's figures, and the row of the baseline that it is measured against."""
    if not evaluation["examples"]:
        raise InputError("There is no test split to compare on. Correct the split column, or drop it.")
    if "tfidf" in evaluation:
        return {name: evaluation.get(name) for name in _TEXT_FIGURES}, {"method": "tf-idf", **evaluation["tfidf"]}
    figures = {
        "auc": evaluation["auc"],
        "auprc": evaluation["auprc"],
        "lead": evaluation["baselines"].get(evaluation["best_rival"], {}).get("difference"),
        "codes_shown": evaluation["rationales"]["mean_codes"],
        "marks_f1": evaluation.get("faithfulness", {}).get("marks", {}).get("micro_f1"),
    }
    regression = evaluation["baselines"]["regression"]
    return figures, {"method": "regression", "auc": regression["auc"], "auprc": regression["auprc"]}


def _summary(runs: Sequence[dict[str, float | None]]) -> dict[str, float | None]:
    summary: dict[str, float | None] = {}
    for name in runs[0]:
        if values := [value for run in runs if (value := run[name]) is not None]:
            summary |= {
                name: statistics.mean(values),
                f"{name}_sd": statistics.stdev(values) if len(values) > 1 else None,
            }
    return summary


def _rationales(run: Run) -> list[set[Any]]:
    if run.card.kind == "text":
        chosen = run.scan(PREDICTIONS).select("rationale")
    else:
        chosen = (
            run.scores().filter(split=TEST).select(pl.col("rationale").list.eval(pl.element().struct.field("code")))
        )
    return [set(units) for units in chosen.collect().to_series().to_list()]


def _agreement(runs: list[Path]) -> float | None:
    pairs = itertools.combinations([_rationales(Run.open(run)) for run in runs], 2)
    means = [statistics.fmean(map(jaccard, one, other)) for one, other in pairs]
    return statistics.fmean(means) if means else None
