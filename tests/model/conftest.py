import pytest

from ehr_rationale import simulate
from tests.model.toys import RECIPES


@pytest.fixture(scope="session")
def few_labs():
    return simulate(400, events=10, signal=2.5, measurements=True)


@pytest.fixture(scope="session")
def method_run(few_labs, shared_run):
    """A short run of one of the toys' RECIPES, on codes and values, with marks."""

    def trained(recipe):
        options = {"rationales": few_labs.causes, "epochs": 4, "audit": False} | RECIPES[recipe]
        return shared_run(f"method-{recipe}", few_labs.cohort, **options)

    return trained
