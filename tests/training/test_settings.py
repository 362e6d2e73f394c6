"""Every setting takes effect, is warned of, or is refused."""

import pytest

from ehr_rationale import InputError, train
from ehr_rationale.settings import resolve, warn_of_idle_settings
from ehr_rationale.settings.training import NO_CAP


@pytest.mark.parametrize(
    ("idle", "beside"),
    [
        ({"temperature": 5}, {"method": "full"}),
        ({"temperature": 5}, {}),
        ({"budget": 3}, {"method": "full"}),
        ({"objective": "bounded"}, {"method": "vib"}),
        ({"causal_weight": 1}, {"method": "vib"}),
        ({"code_price": 0.1}, {"objective": "equation3"}),
        ({"mark_weight": 2}, {}),
        ({"wildcards": True}, {}),
        ({"epochs": 3}, {"encoder": "none"}),
        ({"width": 64}, {"encoder": "some/encoder"}),
        ({"pretrained_learning_rate": 0.1}, {}),
        ({"rationale_unit": "sentence"}, {}),
    ],
    ids=str,
)
def test_an_idle_setting_is_named_and_no_other(idle, beside, caplog):
    warn_of_idle_settings(idle | beside, resolve(idle | beside))
    (warning,) = caplog.messages
    assert f"{next(iter(idle))} does not apply" in warning


@pytest.mark.parametrize("idle", [{"lookback": 30}, {"min_patients": 2}, {"prevalence": 0.1}], ids=str)
def test_a_setting_for_claims_is_named_on_text(idle, caplog):
    warn_of_idle_settings(idle, resolve(idle, text=True), text=True)
    assert "not text" in caplog.text


def test_train_gives_the_warning(small, caplog):
    train(small.cohort, method="full", temperature=5, epochs=1, audit=False)
    assert "temperature does not apply" in caplog.text


@pytest.mark.parametrize(
    ("typed", "budget"), [("100%", NO_CAP), (" 100% ", NO_CAP), ("10%", 0.1), ("1", 1), (0.5, 0.5)]
)
def test_a_budget_as_people_type_it(typed, budget):
    assert resolve({"budget": typed}).training.budget == budget


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": "150%"}, "at most 100%"),
        ({"budget": 2.5}, "whole number"),
        ({"raising_only": True, "method": "vib"}, "needs the default method"),
        ({"variant": "soft"}, "expred only"),
        ({"screen": False}, "is a scorecard"),
        ({"encoder": "none", "method": "vib"}, "needs the default method"),
        ({"lowers": "Z09", "method": "vib"}, "need the default method"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
    ],
    ids=str,
)
def test_a_bad_combination_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        resolve(options)


def test_keywords_beat_the_file_which_beats_the_preset(write):
    config = write('preset = "paper"\nepochs = 3\n[training]\nbatch-size = 8\n', "study.toml")
    found = resolve({"epochs": 4}, config).flat()
    assert (found["epochs"], found["batch_size"], found["token_per"]) == (4, 8, "event")


def test_a_config_files_code_lists_are_beside_it(write):
    write("I50", "study/failure.txt")
    write("Z00", "failure.txt")
    write("E11", "study/diabetes.txt")
    text = (
        'outcome = "failure.txt"\nhorizon = 30\ninclude = "@dm"\n[definitions]\ndm = [{ codes = ["diabetes.txt"] }]\n'
    )
    design = resolve({}, write(text, "study/study.toml")).design
    assert (design.outcome, design.codes_under(design.include)) == (("I50",), ("E11",))
