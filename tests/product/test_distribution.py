"""What a user installs and reads."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import ehr_rationale
from ehr_rationale.settings import SECTION_OF

ROOT = Path(__file__).parents[2]
PACKAGES = ("ehr_rationale", "cli", "vocab")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    """Built from the source distribution, so that this is tested too."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as built:
        yield built


def test_the_wheel_holds_every_file_and_no_other_top_level_name(source, wheel):
    expected = {
        f"ehr_rationale/{path.relative_to(source).as_posix().removeprefix('ehr_rationale/')}"
        for name in PACKAGES
        for path in (source / name).rglob("*.*")
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_scores_and_draws_a_page_away_from_the_checkout(wheel, tmp_path):
    wheel.extractall("installed")
    saved = ROOT / "tests/product/fixtures/format-1"
    program = (
        "import sys; from ehr_rationale.cli.main import cli; cli(sys.argv[1:], standalone_mode=False)\n"
        "print(*(module.__file__ for name, module in sys.modules.items() if 'ehr_rationale' in name), file=sys.stderr)"
    )
    line = ["explain", "P000003", "--run", saved / "run", "--cohort", saved / "cohort.parquet", "--out", "page.html"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    done = subprocess.run([sys.executable, "-c", program, *line], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(file.startswith(str(tmp_path)) for file in done.stderr.splitlines()[-1].split())
    assert "P000003" in Path("page.html").read_text(encoding="utf-8")


def doc(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_examples_in_the_docs_run(capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", doc("python.md"), re.DOTALL)), {})
    assert "Risk of " in capsys.readouterr().out
    assert Path("model/model.json").exists()


def test_every_setting_and_public_name_is_documented():
    assert [name for name in SECTION_OF if f"`{name}`" not in doc("settings.md")] == []
    assert [name for name in ehr_rationale.__all__ if f"`{name}" not in doc("python.md")] == []


def test_every_link_in_the_docs_leads_to_a_page_and_its_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    broken = [
        f"{page.name}: {name}#{anchor}"
        for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
        for name, anchor in re.findall(r"\]\(([\w./-]+\.md|(?=#))#?([\w-]*)\)", page.read_text(encoding="utf-8"))
        for target in [page.parent / name if name else page]
        if not target.exists() or anchor not in anchors(target)
    ]
    assert broken == []
