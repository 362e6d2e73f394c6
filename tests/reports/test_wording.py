import pytest

from ehr_rationale.reports.breakdown import break_down, rounded_to
from ehr_rationale.reports.readings import Readings
from ehr_rationale.reports.reasons import Reason
from ehr_rationale.reports.wording import about_period, frequency, percent


def reason(code, points, **more):
    return Reason(code=code, code_system="ICD10CM", dates=[], effect=points / 100, contribution=points / 100, **more)


def test_no_risk_reads_as_certain():
    assert [percent(risk) for risk in (0.0002, 0.034, 0.999)] == ["under 0.1%", "3.4%", "over 99%"]
    assert [frequency(risk) for risk in (0.004, 0.999)] == ["about 4 in 1,000", "about 99 in 100"]


def test_periods_are_said_as_people_say_them():
    assert [about_period(days) for days in (15, 45, 91, 365, 912)] == [
        "15 days", "45 days", "3 months", "1 year", "30 months",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([30, 45, 68], "68 mg/dL and rising"),
        ([68, 67, 68.5], "68.5 mg/dL"),
        ([20, 90, 22], "22 mg/dL (highest 90)"),
        ([90, 80, 50], "50 mg/dL, down from 90"),
        ([1234.4], "1,234 mg/dL"),
    ],
)
def test_a_measurement_is_its_last_value_and_its_course(values, words):
    assert Readings(values, "mg/dL", typical=19).summary == words


def test_rounding_keeps_the_sum():
    assert sorted(rounded_to(10, [3.4, 3.3, 3.3])) == [3, 3, 4]


def test_only_trivial_reasons_are_folded_and_they_keep_their_names():
    reasons = [reason("A", -20), *(reason(f"B{n}", 10) for n in range(7)), reason("C", 0.4, description="Cough")]
    breakdown = break_down(0.604, 0.1, "Start", reasons, fold=True)
    assert [step.name for step in breakdown.shown] == [*(f"B{n}" for n in range(7)), "A"]
    assert breakdown.folded[0].words == "1 small reason: C Cough"


def test_rare_siblings_are_one_reason_with_their_own_codes_under_it():
    siblings = [reason(code, 5, read_as="C78 Secondary cancer", patients=310) for code in ("C78.1", "C78.4")]
    first, second = break_down(0.28, 0.1, "Start", [reason("I50", 8), *siblings], fold=True).steps
    assert (first.name, first.points, first.evidence, second.name) == ("C78", "+10", "310", "I50")
    assert first.remarks == ["recorded as C78.1; C78.4"]
