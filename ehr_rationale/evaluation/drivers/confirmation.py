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
RAISING_SHARE = 0.8  # of a two-sided test's chance of error, since most of what is recorded is bad news
# A fact is a whole candidate if its patients would have this many cases by chance, and a rarer one is part of one.
ENOUGH_CASES = 20
COURSES_TRIED, COURSES_SHARE = 50_000, 0.1  # together they count for this share of the facts
LEAST_MULTIPLE = 1 / 3  # a reason is refuted if the held-out patients show less of it, and rule out the whole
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


def _terms(reasons: Reasons, people: pl.DataFrame, present: sparse.csc_array) -> pl.DataFrame:
    """What each reason adds to each example's log odds, and whether it `is_shown` there.

    A fact with no value or timing means the same for all who have it, so those whose pages leave it out count too.
    """
    is_plain = (pl.col("days").n_unique() == 1) & (pl.col("value").n_unique() == 1)
    plain = reasons.rows.filter(is_plain.over("fact")).group_by("fact").agg(pl.mean("log_odds")).sort("fact")
    carriers = present[:, plain["fact"].to_numpy()].tocoo()
    others = plain[carriers.col].with_columns(people["example", "patient_id"][carriers.row], is_shown=False)
    shown = reasons.rows.join(people, on="example", how="semi").with_columns(is_shown=True).select(others.columns)
    return pl.concat([shown, others.join(reasons.entries, on=["example", "fact"], how="anti")])


def _regression(
    terms: pl.DataFrame, tested: pl.DataFrame, held_equal: sparse.csc_array, people: pl.DataFrame
) -> pl.DataFrame:
    cells = terms.join(tested.with_row_index("column"), on="driver")
    rows, values = people["example"].search_sorted(cells["example"]).to_numpy(), cells["log_odds"].to_numpy()
    columns = sparse.csr_array((values, (rows, cells["column"].to_numpy())), shape=(len(people), len(tested)))
    background = _background(people, np.bincount(rows, values * cells["is_shown"].to_numpy(), len(people)))
    priors = np.r_[
        REASON_SD / tested["size"].clip(1e-6).to_numpy(),
        np.full(held_equal.shape[1], COMPANION_SD),
        np.full(background.shape[1], LEVEL_SD),
    ]
    labels = people["label"].to_numpy().astype(np.int64)
    design = sparse.hstack([columns, held_equal, background], format="csr")
    regression = Logistic(design, labels, _balanced(people["weight"].to_numpy(), labels), priors**-2.0)
    fitted = regression.fit()
    errors = regression.standard_errors(fitted, patient_numbers(people))
    return tested.select("driver", multiple=fitted[: len(tested)], error=errors[: len(tested)])


def _estimates(reasons: Reasons, drivers: pl.Series, people: pl.DataFrame) -> pl.DataFrame:
    """_ESTIMATES for the drivers that enough of `people` have."""
    people = people.filter(pl.col("weight") > 0)
    if people["label"].n_unique() < 2:
        return pl.DataFrame(schema=_ESTIMATES)
    present, squares = reasons.present(people), pl.col("log_odds") ** 2
    terms = _terms(reasons, people, present).with_columns(driver=pl.lit(drivers).gather(pl.col("fact")))
    counts = terms.group_by("driver").agg(patients=PATIENTS, evidence=squares.sum(), size=squares.mean().sqrt())
    tested = counts.filter(pl.col("patients") >= MIN_PEOPLE).sort(-pl.col("evidence"), "driver").head(MAX_TESTED)
    used = terms.join(tested, on="driver", how="semi")
    companions = reasons.companions.join(used, on="fact", how="semi", maintain_order="left")["companion"]
    companions = companions.filter(~companions.is_in(used.filter(~pl.col("is_shown"))["fact"].implode()))

    def beside(facts: pl.Series) -> pl.DataFrame:
        held_equal = present[:, facts.unique(maintain_order=True).head(MAX_COMPANIONS).to_numpy()]
        return _regression(terms, tested, held_equal, people)

    if reasons.members.is_empty():
        return beside(companions)
    # A course must hold among those who have its facts, which is no test to put those facts themselves to.
    is_course = pl.col("driver").is_in(reasons.members["fact"].implode())
    of_courses = beside(pl.concat([reasons.members["member"], companions])).filter(is_course)
    return pl.concat([beside(companions).filter(~is_course), of_courses])


def _bounded(fitted: pl.DataFrame) -> pl.DataFrame:
    """Sampling cases and controls at different rates moves only the intercept."""
    return fitted.filter(pl.int_range(pl.len()).shuffle(0).over("label") < MAX_FITTED)


def _choices(rows: pl.DataFrame) -> pl.DataFrame:
    """For each driver: the `freedom` that the model had to bend it, and the `allowance` for its direction."""
    has_values = pl.col("value").n_unique() > 1
    freedom = 1 + FOR_TIMING * (pl.col("days").n_unique() > 1) + FOR_A_VALUE * has_values
    own = rows.group_by("driver", "fact").agg(
        freedom=freedom + FOR_A_SERIES * pl.col("change").is_not_null().any(), added=pl.sum("log_odds")
    )
    one_way = pl.when(pl.sum("added") > 0).then(2 * RAISING_SHARE).otherwise(2 - 2 * RAISING_SHARE)
    allowance = pl.when(pl.sum("freedom") == 1).then(one_way).otherwise(1)
    return own.group_by("driver").agg(pl.sum("freedom"), allowance=allowance)


def _shares(reasons: Reasons, drivers: pl.Series, rate: float) -> pl.DataFrame:
    """Each candidate's share of the false discoveries allowed. No patient's outcome has a say in it."""
    facts = reasons.facts.select("course", driver=drivers, weight=pl.col("carriers") * rate / ENOUGH_CASES)
    found = facts.group_by("driver").agg(pl.sum("weight").clip(upper_bound=1), pl.first("course"))
    share = pl.when(pl.col("course").is_null()).then(pl.col("weight") / pl.sum("weight"))
    return found.select("driver", share=share.otherwise(COURSES_SHARE / COURSES_TRIED) / (1 + COURSES_SHARE))


def _on_everyone(reasons: Reasons, drivers: pl.Series, held_out: pl.DataFrame, fitted: pl.DataFrame) -> pl.DataFrame:
    """Each driver's one-sided `p_value`, from both sets of patients by Stouffer's method."""
    rows = reasons.rows.with_columns(driver=drivers.gather(reasons.rows["fact"]))
    own = _estimates(reasons, drivers, _bounded(fitted)).join(_choices(rows), on="driver")
    own = own.join(held_out, on="driver", how="left", suffix="_held")
    scores, held_scores = (own["multiple"] / own["error"]).to_numpy(), own["multiple_held"] / own["error_held"]
    # Scheffé's bound: the best of all curves with so many degrees of freedom does this well by chance.
    chances = chdtrc(own["freedom"].to_numpy(), scores.clip(0, 30) ** 2) / own["allowance"].to_numpy()
    paid = np.where(scores > 0, -ndtri(chances.clip(max=0.5)), scores)
    weights, held_weights = 1 / own["error"].to_numpy(), (1 / own["error_held"]).fill_null(0).to_numpy()
    combined = weights * paid + held_weights * held_scores.fill_null(0).to_numpy()
    is_refuted = (own["multiple_held"] < LEAST_MULTIPLE) & (own["multiple_held"] + Z * own["error_held"] < 1)
    p_values = pl.Series(ndtr(-combined / np.hypot(weights, held_weights)))
    return own.select("driver", p_value=pl.when(is_refuted).then(1).otherwise(p_values))


def confirmations(
    reasons: Reasons, drivers: pl.Series, held_out: pl.DataFrame, fitted: pl.DataFrame, card: Card
) -> pl.DataFrame:
    """For each driver that could be tested: its `q_value`, whether it is `confirmed`, and its held-out _ESTIMATES.

    `drivers` gives each fact's driver. Both sets of patients have their `weight`, `risk` and `baseline`.
    """
    estimates = _estimates(reasons, drivers, held_out)
    # A network can learn its own patients by heart, which no count of curves would pay for.
    if fitted.is_empty() or card.network in ("method", "encoder"):
        scores = (estimates["multiple"] / estimates["error"]).to_numpy()
        # Two-sided, to agree with the intervals.
        tests = estimates.select("driver", p_value=2 * ndtr(-scores))
    else:
        rate = float(fitted["label"].to_numpy().mean())
        tests = _on_everyone(reasons, drivers, estimates, fitted)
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
