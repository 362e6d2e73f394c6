"""Whether each reason holds on patients that the model was not fitted to.

Their outcomes are regressed on what each reason added to their log odds. A reason that the model has right gets a
`multiple` near 1, and one that it took from chance gets 0. The regression also holds every other reason, age and sex,
the site, and the codes that travel with a reason unshown, so that none is confirmed on another's credit.
"""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import ndtr

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.drivers.reasons import Reasons
from ehr_rationale.evaluation.scored import MIN_COUNT, PATIENTS, patient_numbers
from ehr_rationale.metrics.calibration import log_odds_of
from ehr_rationale.metrics.logistic import Logistic

FALSE_DISCOVERY_RATE = 0.05
MAX_TESTED, MAX_COMPANIONS, MAX_SITES = 600, 200, 200
# Priors, in log odds. They are wide, and only keep a fit finite where everyone with a reason is a case.
REASON_SD, COMPANION_SD, LEVEL_SD = 2.5, 1.0, 10.0


def q_values(p_values: Array) -> Array:
    """Benjamini and Hochberg's: the lowest false discovery rate at which each is a discovery."""
    order = np.argsort(p_values)
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    return np.asarray(np.minimum.accumulate(scaled[::-1])[::-1][np.argsort(order)])


def _balanced(weights: Array, labels: Array) -> Array:
    """Scaled to count each patient about once. Scaling one class moves only the intercept."""
    means = np.bincount(labels, weights) / np.maximum(np.bincount(labels), 1)
    return np.asarray(weights / means[labels])


def _background(people: pl.DataFrame, from_tested: Array) -> sparse.csr_array:
    """An intercept for each site; what age and sex add; and what the reasons too rare to test add."""
    sites = np.zeros(len(people), np.int64)
    if "site" in people.columns and people["site"].n_unique() <= MAX_SITES:
        sites = np.unique(people["site"].fill_null("").to_numpy(), return_inverse=True)[1]
    baselines = log_odds_of(people["baseline"].fill_null(0.5).to_numpy())
    parts = np.c_[baselines, log_odds_of(people["risk"].to_numpy()) - baselines - from_tested]
    intercepts = sparse.csr_array((np.ones(len(people)), (np.arange(len(people)), sites)))
    return sparse.hstack([intercepts, sparse.csr_array(parts - parts.mean(0))], format="csr")


def _estimates(reasons: Reasons, shown: pl.DataFrame, tested: pl.DataFrame, people: pl.DataFrame) -> pl.DataFrame:
    cells = shown.join(tested.with_row_index("column"), on="driver")
    places = (people["example"].search_sorted(cells["example"]).to_numpy(), cells["column"].to_numpy())
    terms = sparse.csr_array((cells["log_odds"].to_numpy(), places), shape=(len(people), len(tested)))
    companions = reasons.companions.join(cells, on="fact", how="semi", maintain_order="left")["companion"]
    unshown = reasons.present(people)[:, companions.unique(maintain_order=True).head(MAX_COMPANIONS).to_numpy()]
    background = _background(people, terms.sum(1))
    priors = [
        tested["prior"].to_numpy(),
        np.full(unshown.shape[1], COMPANION_SD),
        np.full(background.shape[1], LEVEL_SD),
    ]
    labels = people["label"].to_numpy().astype(np.int64)
    regression = Logistic(
        design=sparse.hstack([terms, unshown, background], format="csr"),
        labels=labels,
        weights=_balanced(people["weight"].to_numpy(), labels),
        precisions=np.concatenate(priors) ** -2.0,
    )
    fitted = regression.fit()
    multiples, errors = (
        fitted[: len(tested)],
        regression.standard_errors(fitted, patient_numbers(people))[: len(tested)],
    )
    # Two-sided, to agree with the intervals. An effect in the wrong direction confirms nothing.
    p_values = np.where(multiples > 0, 2 * ndtr(-multiples / errors), 1)
    return tested.select("driver", multiple=multiples, error=errors, q_value=q_values(p_values))


def confirmations(reasons: Reasons, drivers: pl.Series, held_out: pl.DataFrame, beats_chance: bool) -> pl.DataFrame:
    """For each driver: its `multiple` with a standard `error`, its `q_value`, and whether it is `confirmed`.

    `drivers` gives each fact's driver. One that too few held-out patients have gets no q-value, and the prior's error.
    """
    people = held_out.filter(pl.col("weight") > 0)
    rows = reasons.rows.with_columns(driver=drivers.gather(reasons.rows["fact"]))
    size = pl.col("log_odds").pow(2).mean().sqrt().clip(1e-6)
    found = rows.group_by("driver").agg(prior=REASON_SD / size).sort("driver")
    shown = rows.join(people, on="example", how="semi")
    counts = shown.group_by("driver").agg(patients=PATIENTS, evidence=pl.col("log_odds").pow(2).sum())
    common = counts.filter(pl.col("patients") >= MIN_COUNT).sort(-pl.col("evidence"), "driver").head(MAX_TESTED)
    tested = found.join(common, on="driver", how="semi", maintain_order="left")
    estimates = found.clear().select("driver", multiple="prior", error="prior", q_value="prior")
    if len(tested) and people["label"].n_unique() > 1:
        estimates = _estimates(reasons, shown, tested, people)
    return found.join(estimates, on="driver", how="left").select(
        "driver",
        "q_value",
        multiple=pl.col("multiple").fill_null(0),
        error=pl.coalesce("error", "prior"),
        confirmed=(pl.col("q_value") <= FALSE_DISCOVERY_RATE).fill_null(False) & beats_chance,
    )


def confirmed_tokens(reasons: Reasons, held_out: pl.DataFrame, beats_chance: bool) -> dict[int, bool]:
    """For pages: each of the model's own facts that could be tested."""
    tests = confirmations(reasons, reasons.facts["fact"], held_out, beats_chance).drop_nulls("q_value")
    known = tests.join(reasons.facts.filter(~pl.col("unseen")), left_on="driver", right_on="fact")
    return dict(known.sort("token").select("token", "confirmed").iter_rows())
