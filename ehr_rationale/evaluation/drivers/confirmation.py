"""Whether each reason is more than chance.

Outcomes are regressed on what each reason added to the log odds. A reason that the model has right gets a `multiple`
near 1, and one that it took from chance gets 0 on held-out patients. The regression also holds every other reason, age
and sex, the site, and the codes that travel with a reason unshown, so that none is confirmed on another's credit.

The patients that the model was fitted to count too, once their evidence has paid for what they were used to choose:
the shape of each reason's curve, and the reason itself from among all that the model could have given.
"""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import chdtrc, ndtr, ndtri
from scipy.stats import false_discovery_control

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.drivers.reasons import Reasons
from ehr_rationale.evaluation.scored import PATIENTS, patient_numbers
from ehr_rationale.metrics.calibration import log_odds_of
from ehr_rationale.metrics.logistic import Logistic
from ehr_rationale.model.card import Card
from ehr_rationale.privacy import MIN_PEOPLE

FALSE_DISCOVERY_RATE, Z = 0.05, 1.96
MAX_TESTED, MAX_COMPANIONS, MAX_SITES = 600, 200, 200
MAX_FITTED = 30_000  # cases, and as many controls
# Priors, in log odds. They are wide, and only keep a fit finite where everyone with a reason is a case.
REASON_SD, COMPANION_SD, LEVEL_SD = 2.5, 1.0, 10.0
# A curve's degrees of freedom, beyond the one for having the fact.
FOR_TIMING, FOR_A_VALUE, FOR_A_SERIES = 1, 2, 4
# A fact is a whole candidate if its patients would have this many cases by chance, and a rarer one is part of one.
ENOUGH_CASES = 20
COURSES_TRIED, COURSES_SHARE = 50_000, 0.1  # together they count for this share of the facts
LEAST_MULTIPLE = 1 / 3  # a reason is refuted if the held-out patients rule out this much of it
_ESTIMATES = pl.Schema({"driver": pl.UInt32, "multiple": pl.Float64, "error": pl.Float64})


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


def _regression(reasons: Reasons, rows: pl.DataFrame, people: pl.DataFrame, beside: pl.Series) -> pl.DataFrame:
    """_ESTIMATES for the drivers that enough of `people` are shown. Having each of the facts `beside` is held equal."""
    shown = rows.join(people, on="example", how="semi")
    counts = shown.group_by("driver").agg(patients=PATIENTS, evidence=pl.col("log_odds").pow(2).sum(), shown=pl.len())
    tested = counts.filter(pl.col("patients") >= MIN_PEOPLE).sort(-pl.col("evidence"), "driver").head(MAX_TESTED)
    if tested.is_empty() or people["label"].n_unique() < 2:
        return pl.DataFrame(schema=_ESTIMATES)
    cells = shown.join(tested.with_row_index("column"), on="driver")
    places = (people["example"].search_sorted(cells["example"]).to_numpy(), cells["column"].to_numpy())
    terms = sparse.csr_array((cells["log_odds"].to_numpy(), places), shape=(len(people), len(tested)))
    companions = reasons.companions.join(cells, on="fact", how="semi", maintain_order="left")["companion"]
    held_equal = pl.concat([beside, companions]).unique(maintain_order=True).head(MAX_COMPANIONS).to_numpy()
    background = _background(people, terms.sum(1))
    sizes = (tested["evidence"] / tested["shown"]).sqrt().clip(1e-6).to_numpy()
    priors = np.r_[REASON_SD / sizes, np.full(len(held_equal), COMPANION_SD), np.full(background.shape[1], LEVEL_SD)]
    labels = people["label"].to_numpy().astype(np.int64)
    design = sparse.hstack([terms, reasons.present(people, held_equal), background], format="csr")
    regression = Logistic(design, labels, _balanced(people["weight"].to_numpy(), labels), priors**-2.0)
    fitted = regression.fit()
    errors = regression.standard_errors(fitted, patient_numbers(people))
    return tested.select("driver", multiple=fitted[: len(tested)], error=errors[: len(tested)])


def _estimates(reasons: Reasons, rows: pl.DataFrame, people: pl.DataFrame) -> pl.DataFrame:
    """A course must hold among those who have its facts, which is no test to put those facts themselves to."""
    people, members = people.filter(pl.col("weight") > 0), reasons.members["member"]
    found = _regression(reasons, rows, people, members.clear())
    if members.is_empty():
        return found
    is_course = pl.col("driver").is_in(reasons.members["fact"].implode())
    return pl.concat([found.filter(~is_course), _regression(reasons, rows, people, members).filter(is_course)])


def _bounded(fitted: pl.DataFrame) -> pl.DataFrame:
    """Sampling cases and controls at different rates moves only the intercept."""
    return fitted.filter(pl.int_range(pl.len()).shuffle(0).over("label") < MAX_FITTED)


def _freedom(rows: pl.DataFrame) -> pl.DataFrame:
    """In how many ways the model could bend each driver to the patients that it was fitted to."""
    own = (
        1
        + FOR_TIMING * (pl.col("days").n_unique() > 1)
        + FOR_A_VALUE * (pl.col("value").n_unique() > 1)
        + FOR_A_SERIES * pl.col("change").is_not_null().any()
    )
    return rows.group_by("driver", "fact").agg(freedom=own).group_by("driver").agg(pl.sum("freedom"))


def _shares(reasons: Reasons, drivers: pl.Series, rate: float) -> pl.DataFrame:
    """Each candidate's share of the false discoveries allowed. No patient's outcome has a say in it."""
    facts = reasons.facts.select("course", driver=drivers, weight=pl.col("carriers") * rate / ENOUGH_CASES)
    found = facts.group_by("driver").agg(pl.sum("weight").clip(upper_bound=1), pl.first("course"))
    share = pl.when(pl.col("course").is_null()).then(pl.col("weight") / pl.sum("weight"))
    return found.select("driver", share=share.otherwise(COURSES_SHARE / COURSES_TRIED) / (1 + COURSES_SHARE))


def _on_everyone(reasons: Reasons, rows: pl.DataFrame, held_out: pl.DataFrame, fitted: pl.DataFrame) -> pl.DataFrame:
    """Each driver's one-sided `p_value`, from both sets of patients by Stouffer's method."""
    own = _estimates(reasons, rows, _bounded(fitted)).join(_freedom(rows), on="driver")
    own = own.join(held_out, on="driver", how="left", suffix="_held")
    scores, held_scores = (own["multiple"] / own["error"]).to_numpy(), own["multiple_held"] / own["error_held"]
    # Scheffé's bound: the best of all curves with so many degrees of freedom does this well by chance.
    paid = -ndtri(chdtrc(own["freedom"].to_numpy(), scores.clip(0, 30) ** 2))
    weights, held_weights = 1 / own["error"].to_numpy(), (1 / own["error_held"]).fill_null(0).to_numpy()
    combined = weights * np.maximum(paid, scores.clip(max=0)) + held_weights * held_scores.fill_null(0).to_numpy()
    is_refuted = (own["multiple_held"] + Z * own["error_held"] < LEAST_MULTIPLE).fill_null(False).to_numpy()
    return own.select("driver", p_value=np.where(is_refuted, 1, ndtr(-combined / np.hypot(weights, held_weights))))


def confirmations(
    reasons: Reasons, drivers: pl.Series, held_out: pl.DataFrame, fitted: pl.DataFrame, card: Card
) -> pl.DataFrame:
    """For each driver that could be tested: its `q_value`, whether it is `confirmed`, and its held-out _ESTIMATES.

    `drivers` gives each fact's driver. Both sets of patients have their `weight`, `risk` and `baseline`.
    """
    rows = reasons.rows.with_columns(driver=drivers.gather(reasons.rows["fact"]))
    estimates = _estimates(reasons, rows, held_out)
    # A network can learn its own patients by heart, which no count of curves would pay for.
    if fitted.is_empty() or card.network in ("method", "encoder"):
        scores = (estimates["multiple"] / estimates["error"]).to_numpy()
        # Two-sided, to agree with the intervals.
        tests = estimates.select("driver", p_value=2 * ndtr(-scores))
    else:
        rate = float(fitted["label"].to_numpy().mean())
        tests = _on_everyone(reasons, rows, estimates, fitted)
        tests = tests.join(_shares(reasons, drivers, min(rate, 1 - rate)), on="driver")
        tests = tests.with_columns(pl.col("p_value") / (pl.col("share") * pl.len()).clip(1e-12))
    q_values = false_discovery_control(tests["p_value"].clip(upper_bound=1).to_numpy())
    tests = tests.select(
        "driver", q_value=q_values, confirmed=(q_values <= FALSE_DISCOVERY_RATE) & card.outcome.beats_chance
    )
    return tests.join(estimates, on="driver", how="left")


def confirmed_reasons(reasons: Reasons, held_out: pl.DataFrame, card: Card) -> dict[int | str, bool]:
    """For pages: each of the model's own facts, by its token, and each course, by its name, that could be tested."""
    tests = confirmations(reasons, reasons.facts["fact"], held_out, reasons.people_besides(held_out), card)
    known = tests.join(reasons.facts.filter(~pl.col("unseen")), left_on="driver", right_on="fact")
    return {
        course or token: held for course, token, held in known.sort("driver")["course", "token", "confirmed"].rows()
    }
