"""`RationaleModel` and `histories`, as a user of scikit-learn meets them."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

from ehr_rationale import InputError, LeakError, RationaleModel, histories, predict, simulate, train
from ehr_rationale.runs.run import Run

EVERYTHING = {"covariates": ["bmi", "smoker"], "site_column": "site", "time_to_event": True, "horizon": 365}


@pytest.fixture(scope="module")
def cohort():
    return simulate(600, events=15, signal=2.5).cohort


@pytest.fixture(scope="module")
def data(cohort):
    return histories(cohort, lookback=500)


@pytest.fixture(scope="module")
def model(data):
    return RationaleModel(budget=3, epochs=1).fit(*data)


@pytest.fixture(scope="module")
def rich_cohort():
    number = pl.col("patient_id").str.slice(1).cast(int)
    cohort = simulate(500, events=10, signal=2, measurements=True, sites=3, time_to_event=True).cohort
    return cohort.with_columns(bmi=18 + number * 7 % 23, smoker=number % 3 == 0)


def test_x_has_a_row_for_each_example_even_one_with_no_history(write):
    rows = "a,I10,2020-01-01,2020-06-01,0 a,I10,2020-01-01,2021-06-01,1 b,E11.9,2022-01-01,2021-01-01,0"
    X, y = histories(write(f"patient_id,code,date,index_date,label {rows}"))
    assert X["patient_id"].to_list() == ["a", "a", "b"]
    assert X["history"].list.len().to_list() == [1, 1, 0]
    assert y.tolist() == [0, 1, 0]


def test_patients_without_labels_have_no_y_and_are_scored(cohort, data, model):
    X, y = histories(cohort.drop("label"), lookback=500)
    assert y is None
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(data[0]))


def test_it_fits_the_model_that_train_does_with_values_covariates_sites_and_follow_up(rich_cohort):
    cohort = rich_cohort.with_columns(pl.col("split").replace("val", "train"))
    X, y = histories(cohort, **EVERYTHING)
    is_test = X["split"] == "test"
    model = RationaleModel(epochs=1).fit(X.filter(~is_test), y[~is_test])
    expected = predict(cohort, run=train(cohort, epochs=1, audit=False, **EVERYTHING), split="test")
    found = model.rationales(X.filter(is_test))
    assert found.schema == expected.schema
    np.testing.assert_allclose(found["risk"], expected["risk"], atol=1e-5)
    assert "creatinine" in found["rationale"].explode().struct.field("code")
    assert {"bmi", "hba1c"} <= set(model.model_.codes.vocabulary.table["code"])
    saved = predict(cohort, run=model.save("model"), split="test")
    np.testing.assert_allclose(saved["risk"], found["risk"], atol=1e-6)


def test_cross_validation_learns_and_writes_nothing(data, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    scores = cross_val_score(RationaleModel(epochs=1), *data, cv=2, scoring="roc_auc", error_score="raise")
    assert scores.min() > 0.65
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_grid_search_by_groups_on_pandas_sets_its_parameters(data):
    X, y = data[0].to_pandas(), data[1]
    search = GridSearchCV(RationaleModel(epochs=1), {"budget": [1, 5]}, cv=GroupKFold(2), scoring="neg_log_loss")
    search.fit(X, y, groups=X["patient_id"])
    assert search.best_params_ == {"budget": 5}
    assert search.best_estimator_.rationales(X)["rationale"].list.len().max() > 1


@pytest.mark.parametrize("convert", [pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_pandas_and_arrow_give_what_polars_does(rich_cohort, cohort, data, model, convert):
    assert histories(convert(cohort), lookback=500)[0].equals(data[0])
    np.testing.assert_array_equal(model.predict_proba(convert(data[0])), model.predict_proba(data[0]))


def test_answers_come_in_the_order_of_the_rows_with_any_repeats(data, model):
    X, order = data[0], np.random.default_rng(0).integers(600, size=200)
    np.testing.assert_allclose(model.predict_proba(X[order]), model.predict_proba(X)[order], atol=1e-5)
    assert model.rationales(X[order])["patient_id"].equals(X["patient_id"][order])
    assert model.predict(X).tolist() == (model.predict_proba(X)[:, 1] > 0.5).tolist()


def test_a_resample_is_fitted_with_each_patient_on_one_side_of_validation(data, monkeypatch):
    from ehr_rationale.api import estimator

    seen, (X, y), drawn = [], data, np.random.default_rng(0).integers(600, size=600)
    vet = estimator.vet
    monkeypatch.setattr(estimator, "vet", lambda cohort, *a, **k: seen.append(cohort.examples) or vet(cohort, *a, **k))
    RationaleModel(epochs=1).fit(X[drawn], y[drawn])
    assert set(seen[0]["split"]) == {"train", "val"}
    assert seen[0].n_unique(["patient_id", "split"]) == len(set(drawn))


def test_it_keeps_the_conventions_of_an_estimator(data, model):
    copy = clone(model)
    assert is_classifier(copy)
    assert repr(copy) == "RationaleModel(budget=3, epochs=1)"
    assert copy.set_params(seed=2).get_params()["seed"] == 2
    with pytest.raises(NotFittedError):
        copy.predict(data[0])
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(data[0]), model.predict_proba(data[0])
    )


def test_a_saved_model_cuts_new_claims_as_x_was_cut(cohort, data, model):
    saved = model.save("model")
    np.testing.assert_allclose(predict(cohort, run=saved)["risk"], model.predict_proba(data[0])[:, 1], atol=1e-6)
    assert Run.open(saved).profile.patients == 600
    assert {path.stat().st_mode & 0o077 for path in (saved, *saved.iterdir())} == {0}
    with pytest.raises(InputError, match="not an empty folder"):
        model.save("model")
    assert list(Path().iterdir()) == [saved]


def test_a_users_own_terms_reach_the_reasons(cohort, write):
    terms = write("code_system,code,description ICD10CM,H35.3132,Ours", "terms.csv")
    X, y = histories(cohort, vocabulary=str(terms))
    terms.unlink()
    reasons = RationaleModel(epochs=1).fit(X, y).rationales(X)["rationale"].explode().struct.unnest()
    assert set(reasons.filter(code="H35.3132")["description"]) == {"Ours"}


def test_covariates_can_be_searched_over(rich_cohort):
    X, y = histories(rich_cohort, **EVERYTHING)
    known = RationaleModel(covariates=(), epochs=1).fit(X.to_pandas(), y).model_.codes.vocabulary.table["code"]
    assert "bmi" not in known
    with pytest.raises(InputError, match="y differs"):
        RationaleModel(horizon=100).fit(X, y)


def test_expred_takes_its_marks_in_fit(small):
    X, y = histories(small.cohort)
    with pytest.raises(InputError, match="marks="):
        RationaleModel(method="expred").fit(X, y)
    model = RationaleModel(method="expred", epochs=1).fit(X, y, marks=small.causes)
    assert model.predict_proba(X).shape == (240, 2)


def test_unfamiliar_histories_are_refused(cohort, model):
    X, _ = histories(cohort.with_columns(code="X" + pl.col("code"), code_system=pl.lit("LOCAL")), lookback=500)
    with pytest.raises(InputError, match="too unlike"):
        model.predict_proba(X)
    assert len(pickle.loads(pickle.dumps(model)).set_params(allow_unfamiliar=True).predict(X)) == 600


def test_a_leak_stops_the_fit(cohort):
    leak = cohort.filter(label=1).unique("patient_id").with_columns(code=pl.lit("B55.0"))
    with pytest.raises(LeakError):
        RationaleModel().fit(*histories(pl.concat([cohort, leak])))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda X, y, cohort, model: RationaleModel(buget=3), "Did you mean 'budget'"),
        (lambda X, y, cohort, model: RationaleModel().fit(cohort, y), "table that `histories` gives"),
        (lambda X, y, cohort, model: RationaleModel().fit(np.zeros((600, 3)), y), "table that `histories` gives"),
        (lambda X, y, cohort, model: RationaleModel().fit(X, y[1:]), "a label for each"),
        (lambda X, y, cohort, model: RationaleModel().fit(X, np.where(y, "case", "control")), "1 or True"),
        (lambda X, y, cohort, model: RationaleModel().fit(X, 0 * y), "one class only"),
        (lambda X, y, cohort, model: RationaleModel(lookback=30).fit(X, y), "Give it to `histories`"),
        (lambda X, y, cohort, model: RationaleModel(covariates="bmi").fit(X, y), "lacks a covariate"),
        (lambda X, y, cohort, model: model.predict(histories(cohort)[0]), "lookback = None"),
        (lambda X, y, cohort, model: model.predict(X.clear()), "no rows"),
    ],
)
def test_mistakes_name_their_remedy(cohort, data, model, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(*data, cohort, model)


def test_a_row_of_no_weight_is_as_if_it_were_not_there(data):
    X, y = data
    is_used = np.arange(len(y)) % 4 > 0
    weighted = RationaleModel(encoder="none").fit(X, y, sample_weight=1.0 * is_used)
    dropped = RationaleModel(encoder="none").fit(X.filter(is_used), y[is_used])
    np.testing.assert_allclose(weighted.predict_proba(X), dropped.predict_proba(X), atol=1e-5)
    with pytest.raises(InputError, match="one class only"):
        RationaleModel().fit(X, y, sample_weight=1 - y)
