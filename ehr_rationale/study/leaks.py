"""The leak audit: does the cohort give its labels away? Test patients are never looked at.

A high AUC does not tell a leak from honest signal. What does is a code that almost only cases have, or a
label that can be read from the shape of a history without reading any code.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse, stats

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.baselines import regression
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.schema import TEST, TRAIN
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.matrix import presence
from ehr_rationale.vocab.systems import KEY
from ehr_rationale.vocab.titles import describe

MAX_EXAMPLES, GAP_EXAMPLES = 100_000, 20_000
MIN_PER_CLASS, MIN_CARRIERS = 10, 11
FLAGRANT_PPV, DOUBTFUL_PPV, FLAGRANT_COVERAGE = 0.98, 0.9, 0.05
FLAGRANT_CODE_AUC = 0.97
FLAGRANT_AUC, DOUBTFUL_AUC = 0.9, 0.8
FLAGRANT_CHANCE, DOUBTFUL_CHANCE = 1e-6, 1e-5
GAPS = (0, 30, 90, 180)
DOUBTFUL_FALL = 0.1
CODES_NAMED = 3
_SHAPE_ADVICE = {
    "history length": "Give cases and controls the same look-back.",
    "last date": "Cases' histories may have been cut at the outcome. Give both groups index dates by the same rule.",
    "days since last claim": "Give cases and controls index dates by the same rule, or widen --gap.",
    "index date": "Cases and controls come from different periods. Draw both from the same one.",
    "code system": "Cases and controls are coded in different systems. Draw both from the same period and source.",
}


@dataclass
class LeakAudit:
    flagrant: list[str] = field(default_factory=list)
    doubtful: list[str] = field(default_factory=list)
    shape_auc: dict[str, float] = field(default_factory=dict)
    gap_auc: list[dict[str, Any]] = field(default_factory=list)


def audit_leaks(cohort: Cohort) -> LeakAudit:
    audit, seen = LeakAudit(), cohort.where(pl.col("split") != TEST).sample(MAX_EXAMPLES)
    labels = seen.examples["label"].to_numpy()
    if np.bincount(labels, minlength=2).min() >= MIN_PER_CLASS:
        codes = presence(seen)
        _check_codes(audit, seen, codes, labels)
        _check_shapes(audit, _shapes(seen, codes), labels)
        if seen.is_dated and seen.has_index_dates:
            _check_gaps(audit, seen.sample(GAP_EXAMPLES))
    return audit


def _by_node(cohort: Cohort, codes: sparse.csr_array) -> tuple[pl.DataFrame, sparse.csr_array]:
    """Ancestors count too: an outcome is often spread over codes for the left eye, the right eye and both."""
    paths = cohort.codes.join(cohort.terminology.paths(cohort.codes), on=KEY)
    nodes = paths.select("node_system", "node").unique().sort("node_system", "node").with_row_index("column")
    cells = paths.join(nodes, on=["node_system", "node"]).select("code_id", "column").to_numpy().T
    under = sparse.csr_array((np.ones(cells.shape[1]), cells), shape=(len(cohort.codes), len(nodes)))
    return nodes, (codes @ under) > 0


def _check_codes(audit: LeakAudit, cohort: Cohort, codes: sparse.csr_array, labels: Array) -> None:
    nodes, present = _by_node(cohort, codes)
    # Patients who are in a file only because of a later claim give their label away by having no history.
    present = sparse.hstack([present, (codes.sum(1) == 0)[:, None]], format="csr").astype(float)
    names = [f"{node} ({describe(system, node) or system})" for _, system, node in nodes.iter_rows()]
    names.append("an empty history")
    carriers, cases = present.sum(0), present.T @ labels.astype(float)
    ppv, coverage = cases / np.maximum(carriers, 1), cases / labels.sum()
    alone = (1 + coverage - (carriers - cases) / (len(labels) - labels.sum())) / 2
    suspect = ((ppv >= DOUBTFUL_PPV) | (alone > FLAGRANT_AUC)) & (cases >= MIN_CARRIERS)
    chance = np.ones(len(cases))
    chance[suspect] = stats.hypergeom.sf(cases[suspect] - 1, len(labels), labels.sum(), carriers[suspect])
    gives_away = ((ppv >= FLAGRANT_PPV) & (coverage >= FLAGRANT_COVERAGE)) | (alone >= FLAGRANT_CODE_AUC)
    flagrant = gives_away & (chance < FLAGRANT_CHANCE)
    for findings, found in ((audit.flagrant, flagrant), (audit.doubtful, ~flagrant & (chance < DOUBTFUL_CHANCE))):
        # Of nodes with the very same patients, the last in sorted order is the most specific.
        columns = {(carriers[column], cases[column]): column for column in np.flatnonzero(found)}
        findings += [
            f"{ppv[column]:.0%} of the {carriers[column]:,.0f} patients with {names[column]} are cases, "
            f"{coverage[column]:.0%} of all cases. If it is the outcome or follows from it, use --exclude-codes."
            for column in sorted(columns.values(), key=lambda column: -cases[column])[:CODES_NAMED]
        ]


def _shapes(cohort: Cohort, codes: sparse.csr_array) -> dict[str, list[Array]]:
    """Ways to describe a history without reading a code."""
    summaries = [
        part.events.group_by("example").agg(events=pl.len(), last=pl.col("date").max()) for part in cohort.parts()
    ]
    people = cohort.examples.select("example", "index_date").join(
        pl.concat(summaries), on="example", how="left", maintain_order="left"
    )
    last, index = people["last"].cast(pl.Int32), people["index_date"].cast(pl.Int32)
    dates = {"last date": last, "days since last claim": index - last, "index date": index}
    shapes = {"history length": [people["events"].fill_null(0).to_numpy(), codes.sum(1)]}
    shapes |= {
        name: [days.fill_null(days.median()).to_numpy()] for name, days in dates.items() if days.median() is not None
    }
    systems = cohort.codes["code_system"]
    shares = [
        codes @ (systems == name).to_numpy().astype(float) / np.maximum(codes.sum(1), 1) for name in systems.unique()
    ]
    return shapes | ({"code system": shares} if len(shares) > 1 else {})


def _check_shapes(audit: LeakAudit, shapes: dict[str, list[Array]], labels: Array) -> None:
    for name, scores in shapes.items():
        strength = audit.shape_auc[name] = 0.5 + max(abs((auc(labels, score) or 0) - 0.5) for score in scores)
        finding = f"The {name} alone gives an AUC of {strength:.2f}. {_SHAPE_ADVICE[name]}"
        if strength > DOUBTFUL_AUC:
            (audit.flagrant if strength > FLAGRANT_AUC else audit.doubtful).append(finding)


def _check_gaps(audit: LeakAudit, cohort: Cohort) -> None:
    """Honest risk factors fade slowly as the gap widens. A work-up for the outcome vanishes at once."""
    labels, train = cohort.examples["label"].to_numpy(), (cohort.examples["split"] == TRAIN).to_numpy()
    if (
        not len(cohort.codes)
        or min(np.bincount(labels[rows], minlength=2).min() for rows in (train, ~train)) < MIN_PER_CLASS
    ):
        return
    for gap in GAPS:
        codes = presence(cohort, gap)
        scores = regression(codes[train], labels[train], strength=0.1, l1_ratio=1).decision_function(codes[~train])
        audit.gap_auc.append({"gap": gap, "auc": auc(labels[~train], scores)})
    before, after = audit.gap_auc[0]["auc"], audit.gap_auc[1]["auc"]
    if before - after > DOUBTFUL_FALL:
        audit.doubtful.append(
            f"A regression's AUC falls from {before:.2f} to {after:.2f} without the last {GAPS[1]} days. "
            "Codes from the work-up for the outcome may be in the history; consider --gap."
        )
