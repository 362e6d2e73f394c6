"""Programs written against an earlier release keep working: whatever it offered is still there."""

import json
import runpy
from pathlib import Path

import pytest

from tests.product.interface import PARTS

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.__name__)
def test_nothing_that_was_released_is_gone(part):
    releases = [json.loads(path.read_text())[part.__name__] for path in FIXTURES.glob("interface-*.json")]
    released = set().union(*releases)
    assert released
    gone = released - set(part())
    assert not gone, "\n".join(sorted(gone))


def test_a_program_written_against_the_first_release_runs():
    assert runpy.run_path(str(FIXTURES / "first_release.py"))["finished"]
