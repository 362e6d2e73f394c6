"""Nobody is dropped for leaving, and nobody is a control for time in which nobody would have known."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from ehr_rationale import InputError, prepare, simulate
from ehr_rationale.api.inputs import Claims
from ehr_rationale.metrics.incidence import aalen_johansen
from ehr_rationale.risk import censoring
from ehr_rationale.settings import resolve
from ehr_rationale.study.flow import Flow
from ehr_rationale.study.follow_up import LEFT, OUTCOME, FollowUp
from ehr_rationale.study.vetting import vet
from tests.study.test_rules import CLAIMS, ONSET, by_patient, table

INDEX, PATIENTS, RISK = np.datetime64("2021-01-01"), 6000, 0.2


def extract(delay=lambda rng, count: 0, leaving=0.0, cut=365, rolling=False, seed=0):
    """Monthly visits, and an outcome of constant hazard. A claim is there if it was paid before the `cut`."""
    rng, ids = np.random.default_rng(seed), np.arange(PATIENTS)
    index = rng.integers(-365, cut, PATIENTS) if rolling else np.zeros(PATIENTS, int)
    onset = index + rng.exponential(-365 / np.log(1 - RISK), PATIENTS).astype(int)
    left = np.minimum(index + rng.exponential(-365 / np.log1p(-leaving - 1e-6), PATIENTS).astype(int), cut - 1)
    who, days = np.r_[ids, np.repeat(ids, 36)], np.r_[onset, rng.integers(-730, cut, 36 * PATIENTS)]
    codes = np.repeat(["I50.9", "I10"], [PATIENTS, 36 * PATIENTS])
    claims = pl.DataFrame({"patient_id": who, "date": INDEX + days, "code": codes})
    files = {
        "cohort": claims.filter((days <= left[who]) & (days + delay(rng, len(days)) < cut)),
        "patients": pl.DataFrame({"patient_id": ids, "index_date": INDEX + index}),
        "enrolment": pl.DataFrame({"patient_id": ids, "start_date": dt.date(2019, 1, 1), "end_date": INDEX + left}),
    }
    return Claims(**files), np.mean(onset - index < 365)


def read(claims, **options):
    return claims.read(resolve({"outcome": "I50", "horizon": 365} | options), Flow(), needs_labels=True)


def rate(cohort):
    seen = FollowUp.of(cohort.examples)
    return aalen_johansen(seen.days, seen.events == OUTCOME, seen.events == LEFT, 365)


DELAYS = {
    "all 60 days": lambda rng, count: 60,
    "60 on average": lambda rng, count: rng.exponential(60, count),
    "up to 120": lambda rng, count: rng.uniform(0, 120, count),
    "a long tail": lambda rng, count: rng.lognormal(3.6, 1, count),
}


@pytest.mark.parametrize("delay", DELAYS)
def test_follow_up_ends_where_late_claims_are_complete(delay):
    claims, true = extract(DELAYS[delay], leaving=0.2, rolling=True)
    cohort = read(claims)
    assert rate(cohort) == pytest.approx(true, abs=0.015)
    assert delay == "all 60 days" or "not yet paid" in " ".join(cohort.assumptions)
    with pytest.raises(InputError, match=r"complete only to 2021-.*--data-end"):
        read(extract(DELAYS[delay])[0])


@pytest.mark.parametrize("leaving", [0, 0.4])
def test_a_complete_extract_is_followed_to_its_end_and_its_table_keeps_those_who_left(leaving):
    claims, true = extract(leaving=leaving)
    cohort = read(claims)
    assert (rate(cohort), cohort.assumptions) == (pytest.approx(true, abs=0.015), ())
    prepared = pl.concat(cohort.tables())
    assert prepared.unique("patient_id")["label"].is_null().mean() == pytest.approx(0.9 * leaving, abs=0.03)
    again = Claims(prepared).read(resolve({}), Flow(), needs_labels=True)
    assert (rate(again), vet(again, resolve({})).settings.design.horizon) == (rate(cohort), 365)


def test_the_end_of_the_data_is_not_taken_for_the_ill_leaving():
    people = simulate(20_000, events=10, case_rate=0.2, censored=0.4).patients
    until_end = (dt.date(2024, 6, 30) - pl.col("index_date")).dt.total_days()
    event = pl.when(pl.col("followup_days") > until_end).then(LEFT).otherwise("event")
    seen = FollowUp.of(people.with_columns(followup_days=pl.min_horizontal("followup_days", until_end), event=event))
    illness = logit(people["true_risk"].to_numpy())
    labels, weights = censoring.status(seen, 365, 0.5 * illness)
    assert np.average(labels, weights=weights) == pytest.approx(people["label"].mean(), abs=0.007)
    labels, weights = censoring.status(seen, 365, 0 * illness)
    plain = aalen_johansen(seen.days, seen.events == OUTCOME, seen.events == LEFT, 365)
    assert np.average(labels, weights=weights) == pytest.approx(plain)


def test_it_is_the_file_with_the_outcome_that_must_be_complete_and_only_within_the_horizon():
    medical, _ = extract(DELAYS["all 60 days"])
    drugs = pl.concat([extract()[0].cohort.with_columns(code=pl.lit(code)) for code in ("Z79.01", "Z79.4")])
    claims = Claims([medical.cohort, drugs], medical.patients, medical.enrolment)
    with pytest.raises(InputError, match="complete only to 2021-11-01"):
        read(claims)
    assert read(claims, horizon=180).assumptions == ()


def test_leaving_unseen_is_no_late_payment_but_is_said_to_be_assumed_away():
    (assumption,) = read(Claims(extract(leaving=0.4)[0].cohort), index_date="2021-01-01").assumptions
    assert "no enrolment" in assumption


def test_an_extract_with_only_outcomes_after_the_index_is_complete():
    claims, _ = extract(cut=60)
    rows = claims.cohort.filter((pl.col("date") < INDEX.item()) | (pl.col("code") == "I50.9"))
    assert read(Claims(rows, claims.patients, claims.enrolment), horizon=60).assumptions == ()


def test_people_who_were_lost_are_not_dropped_for_want_of_a_label():
    rows = table("patient_id,code,label,followup_days,event a,I10,1,29,1 b,I10,0,40,0 c,I10,,3,0")
    with pytest.raises(InputError, match="--horizon"):
        Claims(rows).read(resolve({}), Flow(), needs_labels=True)


def test_shifted_dates_show_only_a_year_after_each_patients_last_record():
    study = {"index_codes": "I10", "outcome": "I50"}
    shifted = table("patient_id,date,code a,2120-01-01,I10 a,2120-03-01,I50.9 b,2150-01-01,I10 c,2190-01-01,I10")
    assert by_patient(prepare(shifted, **study, horizon=365)) == {"a": 1, "b": 0, "c": 0}
    with pytest.raises(InputError, match="shifted"):
        prepare(shifted, **study, horizon=366)


def test_a_death_with_no_date_ends_the_record_unless_it_may_be_the_given_outcome():
    claims, people = table(f"{CLAIMS} b,2021-01-10,I10"), table("patient_id,deceased a,N b,Y c,Y")
    assert by_patient(prepare(claims, patients=people, **ONSET), "followup_days") == {"a": 44, "b": 9}
    with pytest.raises(InputError, match="2 patients as deceased"):
        prepare(
            claims,
            patients=people.with_columns(death_date=pl.Series(["2021-03-01", None, None])),
            **ONSET | {"outcome": "@death"},
        )
    labelled = people.with_columns(label=pl.col("deceased") == "Y")
    assert by_patient(prepare(claims, patients=labelled, index_date="2021-01-01")) == {"a": 0, "b": 1, "c": 1}


def test_a_death_competes_and_one_that_later_care_contradicts_is_no_outcome(caplog):
    people = table("patient_id,death_date a, b,2021-01-20 c,2021-01-20")
    assert by_patient(prepare(table(CLAIMS), patients=people, **ONSET), "event") == {"a": 1, "b": 2, "c": 2}
    claims = table(f"{CLAIMS} b,2021-02-10,I10 b,2021-02-20,I10 c,2021-06-01,I10 c,2021-09-01,I10")
    assert by_patient(prepare(claims, patients=people, **ONSET | {"outcome": "@death"})) == {"a": 0, "b": 1}
    assert "after their date of death" in caplog.text
