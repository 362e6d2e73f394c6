"""`compare`: finished runs on the same test patients, or methods by seeds, as the papers' tables have them."""

import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.api.evaluating import evaluate, scored_patients
from ehr_rationale.api.inputs import PathLike, scratch_beside
from ehr_rationale.api.scoring_options import warn_of_unused
from ehr_rationale.api.training import train
from ehr_rationale.errors import InputError
from ehr_rationale.evaluation.scored import bootstrap
from ehr_rationale.metrics.discrimination import RESAMPLES
from ehr_rationale.metrics.rationales import jaccard
from ehr_rationale.observer import log
from ehr_rationale.reading.sources.tables import Inputs
from ehr_rationale.run_files import PREDICTIONS
from ehr_rationale.runs.run import Run
from ehr_rationale.runs.workspace import RUNS
from ehr_rationale.schema import TEST
from ehr_rationale.settings import resolve

NO_TEST_SPLIT = "There is no test split to compare on. Correct the split column, or drop it."
_TEXT_FIGURES = ("accuracy", "macro_f1", "token_f1", "rationale_length")


def compare(
    cohort: Inputs | None = None,
    *,
    runs: Sequence[PathLike] = (),
    methods: Sequence[str] = (),
    seeds: int = 3,
    out: PathLike | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Each figure's mean and sd over seeds, and `agreement`: the mean Jaccard overlap of two seeds' rationales.

    `lead` is the AUC over the rival that did best on validation.
    Takes the arguments of `train`. The runs are kept only if `out` is given.

    Given `runs`, nothing is trained: each one's test AUC is set against the first's, with a paired interval.
    """
    if runs:
        given = {"cohort": cohort, "methods": methods, "out": out, **options, "observer": None}
        warn_of_unused(given, "the runs given with --run are already trained")
        return _paired(runs)
    methods = list(methods) or ["causal", "vib", "full", *(["expred"] if options.get("rationales") is not None else [])]
    if seeds < 1:
        raise InputError("--seeds is the number of runs of each method, and at least 1.")
    for method in methods:
        resolve({"method": method})
    first_seed, rows = options.pop("seed", None) or 0, []
    options.pop("audit", None)
    with scratch_beside(None if out else RUNS / "compare") as scratch:
        for method in methods:
            trained = []
            for seed in range(first_seed, first_seed + seeds):
                log.info("Training %s with seed %s", method, seed)
                folder = Path(out or str(scratch.folder)) / f"{method}-{seed}"
                trained.append(train(cohort, method=method, seed=seed, audit=False, out=folder, **options))
            figures, baseline = zip(*(_figures(evaluate(run)) for run in trained), strict=True)
            rows.append({"method": method, "seeds": seeds, **_summary(figures), "agreement": _agreement(trained)})
    return pl.DataFrame([*rows, baseline[0]], infer_schema_length=None)


def _review(run: Run) -> str | None:
    said = run.card.settings.training.scorecard
    lists = {name: getattr(said, name) for name in ("concepts", "always_consider", "raises", "lowers")}
    return "; ".join(f"{name} {', '.join(codes)}" for name, codes in lists.items() if codes) or None


def _paired(paths: Sequence[PathLike]) -> pl.DataFrame:
    if isinstance(paths, str | Path) or len(paths) < 2:
        raise InputError("Give --run twice or more: first the run to compare with, and then the others.")
    runs = [Run.open(path) for path in paths]
    if any(run.card.kind == "text" for run in runs):
        raise InputError("--run compares runs on claims. For text, compare what `evaluate` gives for each.")
    scores = [scored_patients(run).scores.sort("patient_id", "index_date") for run in runs]
    people = [own.select("patient_id", pl.col("index_date").cast(pl.Datetime("us")), "label") for own in scores]
    for run, own in zip(runs, people, strict=True):
        if not own.equals(people[0]):
            shared = len(own.join(people[0], on=own.columns, nulls_equal=True))
            raise InputError(
                f"{runs[0].path} and {run.path} were not tested on the same patients, index dates and outcomes: "
                f"{shared:,} of their {len(people[0]):,} and {len(own):,} agree. Train both on the same files, with "
                "the same study and split."
            )
    if people[0].is_empty():
        raise InputError(NO_TEST_SPLIT)
    risks = {f"risk_{number}": own["risk"] for number, own in enumerate(scores)}
    draws, rows = bootstrap(scores[0].with_columns(**risks), list(risks), RESAMPLES), []
    for run, own, name in zip(runs, scores, risks, strict=True):
        (auc, _, auprc, _), (gap, interval) = draws.areas(name), draws.difference(name, "risk_0")
        low, high = interval or (None, None)
        difference = {} if name == "risk_0" else {"difference": gap, "difference_low": low, "difference_high": high}
        shown = own["rationale"].list.len().mean()
        rows.append(
            {"run": str(run.path), "auc": auc, "auprc": auprc, "codes_shown": shown, "review": _review(run)}
            | difference
        )
    return pl.DataFrame(rows)


def _figures(evaluation: dict[str, Any]) -> tuple[dict[str, float | None], dict[str, Any]]:
    """A run's figures, and the row of the baseline that it is measured against."""
    if not evaluation["examples"]:
        raise InputError(NO_TEST_SPLIT)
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
