"""The causal paper's spurious-token and causal-token experiments (appendix A.6.2), on text or on simulated claims.

Every example gains one of two marker tokens. A spurious marker agrees with the label four times in five and
should be left out of rationales. A causal one is drawn at random, overturns some labels, and should be in them.
With --sites, the spurious marker's agreement differs between sites, and at the test patients' site it is chance.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import ehr_rationale
from benchmarks.results import Results
from ehr_rationale.arrays import Array
from ehr_rationale.metrics.rationales import spans_of
from ehr_rationale.run_files import PREDICTIONS
from ehr_rationale.runs.run import Run
from ehr_rationale.settings import Settings
from ehr_rationale.text.documents import read_documents
from ehr_rationale.text.words import marked_words

AGREEMENT, OVERTURNED = 0.8, 0.4
SITE_AGREEMENTS = np.array([0.65, 0.75, 0.85, 0.95, 0.5])  # the last is the test patients' site
MARKER_WORDS, MARKER_CODES = (".", ","), ("A00.0", "B00.0")
TEXT_RECIPES: dict[str, dict[str, Any]] = {name: {"method": name} for name in ("causal", "vib", "full")}
CLAIMS_RECIPES = {"causal": {}, "causal, Equation 3": {"objective": "equation3"}} | TEXT_RECIPES
SITE_RECIPES: dict[str, dict[str, Any]] = {"causal, blind to sites": {"site_column": "none"}, "causal": {}}

Planting = Callable[[Array], tuple[Array, Array]]  # labels, to markers and new labels


def spurious(labels: Array, agreement: Array | float = AGREEMENT) -> tuple[Array, Array]:
    return np.where(np.random.default_rng(0).random(len(labels)) < agreement, labels, 1 - labels), labels


def causal(labels: Array) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    markers = rng.integers(2, size=len(labels))
    return markers, np.where((markers == labels) & (rng.random(len(labels)) < OVERTURNED), 1 - labels, labels)


def on_text(source: Path, words: int, plant: Planting, folder: Path, options: dict[str, Any]) -> dict[str, float]:
    """Each document is cut to its last words, where a review gives its verdict. Marks only score the test split."""
    documents = read_documents(source, Settings())
    markers, labels = plant(np.unique([str(d.label) for d in documents], return_inverse=True)[1])
    rows = [
        {
            "text": " ".join([MARKER_WORDS[marker], *document.words[-words:]]),
            "label": int(label),
            "split": document.split,
            "spans": spans_of(np.r_[False, marked_words(document)[-words:]]) if document.split == "test" else None,
        }
        for document, marker, label in zip(documents, markers, labels, strict=True)
    ]
    (folder / "text.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = ehr_rationale.train(text=folder / "text.jsonl", out=folder / "run", audit=False, epochs=2, **options)
    figures, shown = ehr_rationale.evaluate(run), Run.open(run).scan(PREDICTIONS).collect()["rationale"]
    marker_shown = shown.list.contains(0).to_numpy().mean()
    return {"Accuracy": figures["accuracy"], "Token F1": figures["token_f1"], "Marker shown": marker_shown}


def on_claims(
    patients: int, has_sites: bool, plant: Planting, folder: Path, options: dict[str, Any]
) -> dict[str, float]:
    cohort, _, people = ehr_rationale.simulate(patients, events=60)
    if has_sites:
        new_site = len(SITE_AGREEMENTS) - 1
        sites = np.where(people["split"] == "test", new_site, np.arange(patients) % new_site)
        people = people.with_columns(site=sites)
        plant = partial(spurious, agreement=SITE_AGREEMENTS[sites]) if plant is spurious else plant
    markers, labels = plant(people["label"].to_numpy())
    people = people.drop("true_risk").with_columns(label=labels)
    marked = people.with_columns(code=np.take(MARKER_CODES, markers), date=pl.col("index_date").dt.offset_by("-1d"))
    events = pl.concat([frame.select("patient_id", "date", "code") for frame in (cohort, marked)])
    run = ehr_rationale.train(events, patients=people, out=folder / "run", audit=False, **options)
    shown = Run.open(run).scores().filter(split="test").collect()["rationale"]
    is_marker = pl.element().struct.field("code").is_in(MARKER_CODES)
    marker_shown = shown.list.eval(is_marker).list.any().to_numpy().mean()
    return {"AUC": ehr_rationale.evaluate(run)["auc"], "Marker shown": marker_shown}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a two-class ERASER folder; without it, simulated claims")
    parser.add_argument("--words", type=int, default=60)
    parser.add_argument("--patients", type=int, default=6000)
    parser.add_argument("--sites", action="store_true", help="spread the simulated patients over hospitals")
    args, results = parser.parse_args(), Results()
    measure = partial(on_text, args.text, args.words) if args.text else partial(on_claims, args.patients, args.sites)
    recipes = TEXT_RECIPES if args.text else SITE_RECIPES if args.sites else CLAIMS_RECIPES
    for plant in (spurious, causal):
        for name, options in recipes.items():
            with tempfile.TemporaryDirectory() as folder:
                results.add({"Marker": plant.__name__, "Method": name, **measure(plant, Path(folder), options)})


if __name__ == "__main__":
    main()
