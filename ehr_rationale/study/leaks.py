"""The leak audit: does the cohort give its labels away? Test patients are never looked at.

A high AUC does not tell a leak from honest signal. What does is a fact that almost only cases have, or a
label that can be read from the shape of a history without reading any code. Findings go into the
report, so each must rest on enough people, however many index dates they have.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.schema import TEST
from ehr_rationale.study.cohort import Cohort, shown_name
from ehr_rationale.study.leak_shapes import GAPS, gap_aucs, shape_aucs
from ehr_rationale.study.splits import people_of
from ehr_rationale.vocab.systems import COVARIATE, KEY

MAX_EXAMPLES = 100_000
FLAGRANT_PPV, DOUBTFUL_PPV, FLAGRANT_COVERAGE = 0.98, 0.9, 0.05
FLAGRANT_FACT_AUC, FLAGRANT_BEYOND_CONTROLS = 0.97, 0.25
FLAGRANT_AUC, DOUBTFUL_AUC = 0.9, 0.8
FLAGRANT_CHANCE, DOUBTFUL_CHANCE = 1e-6, 1e-5
DOUBTFUL_FALL = 0.1
FACTS_NAMED = 3
_OUTCOME_COLUMNS = ("label", "followup_days", "event", "death_date", "split")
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
    for name in map(shown_name, cohort.covariates):
        if name.lower() in _OUTCOME_COLUMNS:
            audit.flagrant.append(f"{name} is not known at the index date. Take it out of --covariates.")
    labels = seen.examples["label"].to_numpy()
    if min(people_of(seen.examples).filter(labels == label).n_unique() for label in (0, 1)) < MIN_PEOPLE:
        return audit
    facts = _facts(seen)
    is_covariate = pl.col("code_id").is_in(seen.codes.filter(code_system=COVARIATE)["code_id"].implode())
    history = facts.filter(~is_covariate)
    _check_codes(audit, seen, facts, history, labels)
    if seen.has_values:
        _check_values(audit, seen, facts, labels)
    _check_shapes(audit, seen, history)
    return audit


def _persons(cohort: Cohort) -> pl.Series:
    return people_of(cohort.examples).rank("dense") - 1


def _people_with(present: sparse.csr_array, persons: Array, among: Array) -> Array:
    """For each column, the number of people who have it in any of these examples."""
    owners = sparse.csr_array((among.astype(float), (persons, np.arange(len(persons)))))
    return np.asarray((owners @ present).sign().sum(0))


def _facts(cohort: Cohort) -> pl.DataFrame:
    """For each example's `row`, `person` and `code_id`: its `events`, `first` and `last` dates, and last `value`."""
    summaries = [pl.len().alias("events"), pl.first("date").alias("first"), pl.last("date").alias("last")]
    summaries += [pl.last("value")] if cohort.has_values else []
    facts = pl.concat(part.events.group_by("example", "code_id").agg(summaries) for part in cohort.parts())
    rows = cohort.examples.select("example", person=_persons(cohort)).with_row_index("row")
    return facts.join(rows, on="example").drop("example")


def _by_node(cohort: Cohort, facts: pl.DataFrame) -> tuple[pl.DataFrame, sparse.csr_array]:
    """Ancestors count too: an outcome is often spread over codes for the left eye, the right eye and both."""
    paths = cohort.codes.join(cohort.terminology.paths(cohort.codes), on=KEY)
    nodes = paths.select("node_system", "node").unique().sort("node_system", "node").with_row_index("column")
    cells = paths.join(nodes, on=["node_system", "node"]).select("code_id", "column").to_numpy().T
    under = sparse.csr_array((np.ones(cells.shape[1]), cells), shape=(len(cohort.codes), len(nodes)))
    cells = facts.select("row", "code_id").to_numpy().T
    codes = sparse.csr_array((np.ones(len(facts)), cells), shape=(len(cohort.examples), len(cohort.codes)))
    return nodes.drop("column"), (codes @ under).sign()


def _named(cohort: Cohort, system: str, code: str) -> tuple[str, str]:
    """A fact's name, and what to do if it leaks."""
    if system == COVARIATE:
        return f"the covariate {code}", "If it is known only after the index date, take it out of --covariates."
    name = f"{code} ({cohort.terminology.describe(system, code) or system})"
    return name, "If it is the outcome or follows from it, use --exclude-codes."


def _chance(cases: Array, carriers: Array, labels: Array) -> Array:
    """Of so many cases among the carriers, were the labels shuffled."""
    if not len(cases):
        return np.zeros(0)
    from scipy.stats import hypergeom  # slow to import, and most cohorts have no suspect

    return np.asarray(hypergeom.sf(cases - 1, len(labels), labels.sum(), carriers))


def _check_codes(audit: LeakAudit, cohort: Cohort, facts: pl.DataFrame, history: pl.DataFrame, labels: Array) -> None:
    """Someone lost before the horizon counts as no case, since a leak can only mark the outcomes that were seen."""
    nodes, present = _by_node(cohort, facts)
    # Patients who are in a file only because of a later claim give their label away by having no history.
    is_empty = np.bincount(history["row"], minlength=len(labels)) == 0
    present = sparse.csr_array(sparse.hstack([present, is_empty[:, None].astype(float)]))
    carriers, cases = present.sum(0), present.T @ labels.astype(float)
    persons = _persons(cohort).to_numpy()
    people, case_people = (_people_with(present, persons, among) for among in (np.ones(len(labels)), labels))
    ppv, coverage = cases / np.maximum(carriers, 1), cases / labels.sum()
    alone = (1 + coverage - (carriers - cases) / (len(labels) - labels.sum())) / 2
    suspect = ((ppv >= DOUBTFUL_PPV) | (alone > FLAGRANT_AUC)) & (case_people >= MIN_PEOPLE)
    chance = np.ones(len(cases))
    chance[suspect] = _chance(case_people[suspect], (case_people[suspect] / ppv[suspect]).round(), labels)
    gives_away = ((ppv >= FLAGRANT_PPV) & (coverage >= FLAGRANT_COVERAGE)) | (alone >= FLAGRANT_FACT_AUC)
    flagrant = gives_away & (chance < FLAGRANT_CHANCE)
    for findings, found in ((audit.flagrant, flagrant), (audit.doubtful, ~flagrant & (chance < DOUBTFUL_CHANCE))):
        # Of nodes with the very same patients, the last in sorted order is the most specific.
        columns = {(carriers[column], cases[column]): int(column) for column in np.flatnonzero(found)}
        for column in sorted(columns.values(), key=lambda column: -cases[column])[:FACTS_NAMED]:
            name, advice = "an empty history", "Give everyone in the study in --patients, with or without claims."
            if column < len(nodes):
                name, advice = _named(cohort, *nodes.row(column))
            of_examples = " index dates of the" if carriers[column] > people[column] else ""
            findings.append(
                f"{ppv[column]:.0%} of the{of_examples} {people[column]:,.0f} patients with {name} are cases, "
                f"{coverage[column]:.0%} of all cases. {advice}"
            )


def _check_values(audit: LeakAudit, cohort: Cohort, facts: pl.DataFrame, labels: Array) -> None:
    """Each measurement's and covariate's last value: its AUC, and the cases whose value no control reaches."""
    readings = facts.drop_nulls("value").select(
        "code_id", "value", "person", is_case=pl.lit(pl.Series(labels == 1)).gather("row")
    )
    value, is_case = pl.col("value"), pl.col("is_case")
    is_beyond = (value > value.filter(~is_case).max()) | (value < value.filter(~is_case).min())
    by_code = readings.group_by("code_id").agg(
        cases=is_case.sum().cast(pl.Int64),
        controls=(~is_case).sum().cast(pl.Int64),
        ranks=value.rank().filter(is_case).sum(),
        beyond=is_beyond.sum(),
        people_beyond=pl.col("person").filter(is_beyond).n_unique(),
        case_people=pl.col("person").filter(is_case).n_unique(),
    )
    cases, controls = pl.col("cases"), pl.col("controls")
    # A pair in which either patient was not measured is a tie.
    wins = pl.col("ranks") - cases * (cases + 1) / 2 - cases * controls / 2
    total_cases = int(labels.sum())
    by_code = by_code.with_columns(auc=0.5 + wins.abs() / (total_cases * (len(labels) - total_cases)))
    are_many_beyond = (pl.col("beyond") >= FLAGRANT_BEYOND_CONTROLS * total_cases) & (
        pl.col("people_beyond") >= MIN_PEOPLE
    )
    is_apart = are_many_beyond & (controls >= cases / 2)
    suspects = by_code.filter((pl.col("auc") > FLAGRANT_AUC) | is_apart, pl.col("case_people") >= MIN_PEOPLE)
    suspects = suspects.with_columns(is_apart=is_apart)
    for row in suspects.join(cohort.codes, on="code_id").sort(-pl.col("auc")).head(FACTS_NAMED).rows(named=True):
        name, advice = _named(cohort, row["code_system"], row["code"])
        beyond = f", and {row['beyond'] / total_cases:.0%} of cases have one that no control has" * row["is_apart"]
        finding = f"The value of {name} alone gives an AUC of {row['auc']:.2f}{beyond}. {advice}"
        # A strong honest predictor also puts a few cases beyond the controls, where there are few controls.
        is_flagrant = row["auc"] >= FLAGRANT_FACT_AUC or (row["is_apart"] and row["auc"] < DOUBTFUL_AUC)
        (audit.flagrant if is_flagrant else audit.doubtful).append(finding)


def _check_shapes(audit: LeakAudit, cohort: Cohort, history: pl.DataFrame) -> None:
    audit.shape_auc = shape_aucs(cohort, history)
    for name, strength in audit.shape_auc.items():
        finding = f"The {name} alone gives an AUC of {strength:.2f}. {_SHAPE_ADVICE[name]}"
        if strength > DOUBTFUL_AUC:
            (audit.flagrant if strength > FLAGRANT_AUC else audit.doubtful).append(finding)
    aucs = gap_aucs(cohort, history, MIN_PEOPLE)
    audit.gap_auc = [{"gap": gap, "auc": auc} for gap, auc in aucs.items()]
    if aucs and aucs[0] - aucs[GAPS[1]] > DOUBTFUL_FALL:
        audit.doubtful.append(
            f"A regression's AUC falls from {aucs[0]:.2f} to {aucs[GAPS[1]]:.2f} without the last {GAPS[1]} days. "
            "Codes from the work-up for the outcome may be in the history; consider --gap."
        )
