import datetime as dt
from dataclasses import replace

import polars as pl
import pytest

from ehr_rationale import InputError, evaluate
from ehr_rationale.evaluation.folds import fold_names, holding_out
from ehr_rationale.runs.run import Run


@pytest.fixture(scope="module")
def repeated(awkward_run):
    """Everyone has an index date in 2023, and a third have another in 2021 or 2022."""
    run = Run.open(awkward_run)
    earlier = run.cohort.examples.gather_every(3).with_columns(index_date=pl.date(2021 + pl.col("example") % 2, 1, 1))
    return replace(run.cohort, examples=pl.concat([run.cohort.examples, earlier])), run.card.settings


@pytest.mark.parametrize(("by", "count"), [("patient", 5), ("site", 3), ("clinic", 3), ("year", 3), ("risk", 2)])
def test_each_example_is_tested_once_by_a_model_that_never_saw_its_patient(repeated, by, count):
    cohort, settings = repeated
    names = fold_names(cohort, None, by, settings)
    folds = [holding_out(cohort, names == name, 0).examples for name in names.unique()]
    assert len(folds) == count
    assert sum(len(fold.filter(split="test")) for fold in folds) == len(cohort.examples)
    for fold in folds:
        assert fold.group_by("patient_id").agg(pl.n_unique("split"))["split"].max() == 1


def test_folds_of_patients_share_the_cases_and_years_stay_in_order(repeated):
    cohort, settings = repeated
    people = cohort.examples.with_columns(fold=fold_names(cohort, 7, "patient", settings))
    cases = people.filter(pl.col("index_date") >= dt.date(2023, 1, 1)).group_by("fold").agg(pl.sum("label"))["label"]
    assert cases.max() - cases.min() <= 1
    assert set(fold_names(cohort, 2, "year", settings)) == {"2021 to 2022", "2023"}


def test_cross_validation_scores_everyone_and_fits_the_rivals_in_the_same_folds(awkward_run):
    before = sorted(awkward_run.rglob("*"))
    figures = evaluate(awkward_run, folds_by="site")
    assert [fold["value"] for fold in figures["folds"]] == ["A", "B", "C"]
    assert figures["examples"] == sum(fold["examples"] for fold in figures["folds"]) == 900
    # The incumbent is the true risk, which no honest score beats, however well it fitted its own patients.
    truth = figures["baselines"]["incumbent"]["auc"]
    for name in ("regression", "rich_regression", "trees", "screen"):
        assert 0.75 < figures["baselines"][name]["auc"] < truth
        assert all(name in fold["baselines"] for fold in figures["folds"])
    assert 0.75 < figures["auc"] < truth
    assert sorted(awkward_run.rglob("*")) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to 20"),
        ({"folds_by": "ward"}, "by patient, year, site, clinic"),
        ({"folds_by": "year"}, "only 1 of 'year'"),
        ({"folds_by": "site", "folds": 4}, "too few for 4"),
        ({"folds": 3, "split": "val"}, "takes no"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(awkward_run, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(awkward_run, **options)
