import runpy
from pathlib import Path


def test_a_program_written_against_the_first_release_runs():
    assert runpy.run_path(str(Path(__file__).parent / "fixtures/first_release.py"))["finished"]
