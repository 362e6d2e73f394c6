"""Building a cohort: its order, its shards and its splits."""

import datetime as dt

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ehr_rationale import InputError, prepare, simulate
from ehr_rationale.study import building


@pytest.fixture(scope="module")
def claims():
    return simulate(200, events=15).cohort.drop("split")


def test_neither_row_order_nor_sharding_changes_the_cohort(claims, monkeypatch):
    whole = prepare(claims, gap=30)
    monkeypatch.setattr(building, "SHARD_ENTRIES", 500)
    sharded = prepare(claims.sample(fraction=1, shuffle=True, seed=0), gap=30)
    assert_frame_equal(sharded.cohort, whole.cohort)
    assert_frame_equal(sharded.flow, whole.flow)


def test_a_prepared_cohort_prepares_to_itself(claims):
    once = prepare(claims, lookback=100).cohort
    assert once["code"].has_nulls()
    assert_frame_equal(prepare(once).cohort, once)


def test_the_index_date_can_follow_a_code(write):
    path = write("patient_id,code,date a,E119,2020-01-05 a,E119,2020-03-01 a,I10,2020-02-01 b,I10,2020-01-01")
    assert prepare(path, index_codes="E11").cohort.select("code", "index_date").rows() == [
        ("E11.9", dt.date(2020, 1, 6))
    ]


def test_a_patient_with_two_index_dates_is_in_one_split(claims):
    twice = pl.concat([claims, claims.with_columns(pl.col("index_date").dt.offset_by("100d"))])
    for how in ("patient", "time"):
        cohort = prepare(twice, split_by=how).cohort
        assert (cohort.n_unique(["patient_id", "index_date"]), cohort.n_unique(["patient_id", "split"])) == (400, 200)


def test_a_patient_given_in_two_splits_is_refused(write):
    with pytest.raises(InputError, match="Patient a has rows in two splits"):
        prepare(write("patient_id,code,split a,I10,train a,E119,test"))


def test_a_split_depends_on_the_id_and_split_seed_alone(claims):
    def splits(frame, **options):
        return dict(prepare(frame, **options).cohort.select("patient_id", "split").rows())

    everyone = splits(claims)
    assert splits(claims.head(500), seed=3).items() <= everyone.items()
    assert splits(claims, split_seed=1) != everyone


def test_splits_by_time_and_by_site(claims):
    periods = prepare(claims, split_by="time").cohort.sort("index_date")["split"].rle().struct.field("value")
    assert periods.to_list() == ["train", "val", "test"]
    by_site = prepare(claims.with_columns(clinic=pl.col("patient_id").str.tail(1)), split_by="clinic").cohort
    assert (by_site.n_unique(["clinic", "split"]), by_site["split"].n_unique()) == (10, 3)
