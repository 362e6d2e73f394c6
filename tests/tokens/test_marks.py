import polars as pl
import pytest

from ehr_rationale.api.inputs import Claims
from ehr_rationale.facts.marks import read_marks
from ehr_rationale.settings import Settings
from ehr_rationale.settings.reading import Reading
from ehr_rationale.study.flow import Flow


@pytest.fixture
def marked(write):
    claims = pl.DataFrame({"patient_id": "1", "code_system": "ICD9CM", "code": ["250.00", "272.4", "401.9", "428.0"]})
    cohort = Claims(claims).read(Settings(), Flow())

    def codes(text):
        marks = read_marks(write(text, "marks.txt"), cohort, Reading())
        return cohort.codes["code"].gather(marks.for_everyone).to_list()

    return codes


@pytest.mark.parametrize(
    "text",
    [
        "250\n428\n",
        "\ufeff250*\r\n\r\n4280\r\n",
        "250, 428\n",
        '"250.xx"\n"ICD9CM:428"\n',
        "code,description\n250,Diabetes type 2\n428,Heart failure\n",
        "Risk factors\n250 Diabetes type 2\n- 428: heart failure, class 4\n",
        "250  # not 272\n428\n",
    ],
)
def test_a_list_of_codes_as_people_type_it(marked, text):
    assert marked(text) == ["250.00", "428.0"]


def test_a_line_that_does_not_start_with_a_code_is_reported(marked, caplog):
    assert marked("250\nHeart failure 428\n") == ["250.00"]
    assert "Line 2" in caplog.text


def test_a_marked_code_that_is_not_in_the_history_is_reported(small, write, caplog):
    read_marks(write("patient_id,code P000001,Q99.9"), Claims(small.cohort).read(Settings(), Flow()), Reading())
    assert "row 2: Q99.9 for P000001" in caplog.text
