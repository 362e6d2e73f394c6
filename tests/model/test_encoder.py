"""The encoder reads the shown facts' events in order, and is kept only where that pays."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.planted_token import on_claims, spurious
from ehr_rationale import predict, train
from ehr_rationale.model.correcting import _placements
from ehr_rationale.runs.run import Run
from ehr_rationale.tokens.examples import EVENT_COUNT, FIRST_EVENT, MOMENT, RECENCY, UNIT, Examples, token_columns
from ehr_rationale.tokens.sequences import AGO, EARLIER, HOUR, NEWEST, SINCE, TIME, UNTIL, sequences
from tests.model import sequences as simulated
from tests.model.reasons import cut_to_rationales
from tests.model.sequences import COUGH, FLARE, VACCINE
from tests.training.test_interruptions import Interrupter, weights


@pytest.fixture(scope="module")
def truth():
    return simulated.cohort()


@pytest.fixture(scope="module")
def cohort(truth):
    return truth.drop("quickens")


@pytest.fixture(scope="module")
def encoder_run(cohort, shared_run):
    return shared_run("encoder", cohort)


@pytest.fixture(scope="module")
def tested(cohort, truth, encoder_run):
    labels = truth.select("patient_id", "label", "quickens").unique()
    return predict(cohort, run=encoder_run, split="test").join(labels, on="patient_id", maintain_order="left")


def reasons(predicted):
    return predicted.explode("rationale").drop_nulls("rationale").unnest("rationale")


def test_the_encoder_finds_what_no_named_course_does(cohort, encoder_run, tested):
    plain = train(cohort, encoder="none", audit=False)
    without = predict(cohort, run=plain, split="test")["risk"]
    assert roc_auc_score(tested["label"], tested["risk"]) > roc_auc_score(tested["label"], without) + 0.02
    kept, untried = Run.open(encoder_run).card, Run.open(plain).card
    assert (kept.network, untried.network, untried.encoder_gain) == ("encoder", "none", None)
    assert kept.encoder_gain > 0.02


def test_a_correction_goes_to_its_own_facts_and_names_them(tested):
    flares = reasons(tested).filter(code=FLARE)
    assert (
        flares.filter("quickens")["contribution"].sum() > 5 * flares.filter(~pl.col("quickens"))["contribution"].sum()
    )
    assert flares.filter("quickens")["course"].str.contains("timing of .*obstructive").mean() > 0.5
    bystanders = reasons(tested).filter(~pl.col("code").is_in([FLARE, COUGH, VACCINE]))
    assert bystanders["course"].count() < 0.05 * len(tested)


def test_the_rationale_alone_gives_the_same_risk(cohort, encoder_run, tested):
    assert tested["rationale"].list.len().sum() < 0.7 * tested["history_codes"].sum()
    alone = predict(cut_to_rationales(cohort, tested), run=encoder_run, all_codes=True, allow_unfamiliar=True)
    np.testing.assert_allclose(alone["risk"], tested["risk"], atol=1e-5)


def test_contributions_add_up_and_no_disease_lowers_the_risk(tested):
    added = tested["rationale"].list.eval(pl.element().struct.field("contribution")).list.sum()
    np.testing.assert_allclose(added, tested["risk"] - tested["baseline"], atol=1e-5)
    assert reasons(tested).filter(code=FLARE)["contribution"].min() >= 0


def test_a_saved_encoder_scores_as_it_did_in_training(encoder_run, tested):
    saved = pl.read_parquet(encoder_run / "predictions.parquet").join(tested, on="patient_id")
    np.testing.assert_allclose(saved["risk"], saved["risk_right"], atol=1e-5)


def test_a_fact_whose_direction_was_reviewed_is_never_read(cohort):
    run = Run.open(train(cohort, raises=[FLARE], audit=False, epochs=2))
    assert (
        not reasons(predict(cohort, run=run.path, split="test"))["course"].str.contains("timing of .*obstructive").any()
    )
    assert (run.card.encoder_gain or 0) < 0.02


def test_an_interrupted_encoder_resumes_to_the_same_model(cohort, encoder_run):
    with pytest.raises(KeyboardInterrupt):
        train(cohort, observer=Interrupter("Encoder, with the courses", act=Mock(side_effect=KeyboardInterrupt)))
    assert weights(train(cohort, resume=True)) == weights(encoder_run)


def test_no_network_is_trained_where_order_says_nothing(run):
    assert (Run.open(run).card.network, Run.open(run).card.encoder_gain) == ("none", None)


def test_an_encoder_that_is_no_better_is_not_kept(cohort):
    card = Run.open(train(cohort, audit=False, epochs=1, learning_rate=1e-7)).card
    assert card.network == "none"
    assert card.encoder_gain < 0.005


def test_a_pretrained_encoder_reads_events_in_place_of_words(cohort, tiny_encoder):
    run = train(cohort, encoder=tiny_encoder, epochs=5, audit=False)
    assert Run.open(run).card.network == "encoder"
    scored = predict(cohort, run=run, split="test").join(pl.read_parquet(run / "predictions.parquet"), on="patient_id")
    np.testing.assert_allclose(scored["risk"], scored["risk_right"], atol=1e-5)


def test_expred_learns_which_of_a_codes_events_were_marked(cohort):
    few = cohort.filter(pl.col("patient_id") < "P0800")
    marks = few.filter(pl.col("code") == COUGH, pl.col("index_date") - pl.col("date") < pl.duration(days=270))
    marks = marks.select("patient_id", "code", "date")
    run = train(few, method="expred", rationales=marks, token_per="event", screen=False, epochs=4, audit=False)
    found = reasons(predict(few, run=run, split="test")).explode("dates").select("patient_id", "code", date="dates")
    wanted = marks.join(found, on="patient_id", how="semi")
    assert 2 * len(found.join(wanted, on=wanted.columns)) / (len(found) + len(wanted)) > 0.85


def facts(*hours, recency=0):
    """One example, with a fact for each list of hours."""
    counts, places = np.array([len(own) for own in hours]), np.arange(len(hours))
    tokens = token_columns(places, places, places, **{RECENCY: np.full(len(hours), recency)})
    tokens |= {FIRST_EVENT: np.cumsum(counts) - counts, EVENT_COUNT: counts, MOMENT: np.concatenate(hours) * 1.0 * HOUR}
    return Examples.of(tokens, np.array([len(hours)]), np.zeros(1))


def test_events_are_placed_by_time_and_tell_nothing_of_a_fact_that_is_not_chosen():
    events = sequences(facts([-9, -4], [-6, -1], [-7]), np.array([True, False, True]))
    hours = {name: np.expm1(events.column(name)).round(3) for name in (AGO, SINCE, UNTIL)}
    np.testing.assert_equal(hours, {AGO: [9, 4, 7], SINCE: [np.nan, 5, np.nan], UNTIL: [5, np.nan, np.nan]})
    alone = sequences(facts([-9, -4], [-7]), np.array([True, True])).columns()
    for name in set(alone) - {"id", UNIT}:
        np.testing.assert_equal(events.column(name), alone[name])


def test_without_an_index_date_only_gaps_are_read():
    early, late = (sequences(facts([start, start + 5], recency=-1), np.array([True])) for start in (100, 400_000))
    np.testing.assert_equal(early.columns(), late.columns())
    assert early.column(TIME).tolist() == [-5, 0]


def test_a_long_history_gives_its_first_event_and_its_newest():
    events = sequences(facts(np.arange(-1000, 0)), np.array([True]))
    assert events.column(EARLIER).tolist() == [0, *range(1000 - NEWEST, 1000)]


def test_the_error_of_an_auc_agrees_with_its_spread_over_samples():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3 == 0
    people, samples = facts([0]).take(np.zeros(300, int)), (labels + rng.normal(size=(300, 300))).round()
    errors = [np.linalg.norm(_placements(replace(people, labels=labels), scores)) for scores in samples]
    assert np.mean(errors) == pytest.approx(np.std([roc_auc_score(labels, scores) for scores in samples]), rel=0.1)


def test_a_sites_habit_does_not_come_back_through_the_encoder():
    found = on_claims(3000, True, spurious, Path(), {})
    assert found["Marker shown"] == 0
    assert found["AUC"] > 0.75
