import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from ehr_rationale.settings import SECTIONS

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_module_and_no_other_top_level_name(tmp_path):
    source, packages = tmp_path / "source", ("ehr_rationale", "cli", "vocab")
    for name in packages:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"ehr_rationale/{path.relative_to(source).as_posix().removeprefix('ehr_rationale/')}"
        for name in packages
        for path in (source / name).rglob("*.*")
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_example_in_the_docs_runs(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(example, {})
    assert "patients like this one" in capsys.readouterr().out


def test_every_setting_is_documented():
    page = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert not [name for model in SECTIONS.values() for name in model.model_fields if f"`{name}`" not in page]
