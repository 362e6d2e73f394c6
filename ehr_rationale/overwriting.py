"""No output may replace, or be mistaken next time for, something that is read: an input, or a run's own files."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ehr_rationale.errors import InputError
from ehr_rationale.run_files import COHORT, FINISHED, MANIFEST, MODEL
from ehr_rationale.settings import chosen_settings

_FILE_SETTINGS = ("config", "plan", "vocabulary", "definitions", "pretrained", "encoder", "since")
_CODE_LISTS = ("outcome", "index_codes", "include", "exclude", "include_ever", "exclude_ever", "exclude_codes")


def files_named_in(options: Mapping[str, Any]) -> Iterator[object]:
    """Whatever a verb's options, or their config file, may name as a file to read."""
    chosen = chosen_settings(options, options.get("config"))
    for name in (*_FILE_SETTINGS, *_CODE_LISTS):
        yield from _names_in(chosen.get(name))


def _names_in(value: object) -> Iterator[object]:
    """However deep, since a definition's rule may take its codes from a file."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _names_in(item)
        return
    yield value
    if isinstance(value, str):
        yield from map(str.strip, value.split(","))


def _is_same(one: Path, other: Path) -> bool:
    """By identity and not by name, which sees through links and a file system that ignores case."""
    with suppress(OSError, ValueError):
        return one.samefile(other)
    return False


def _places(path: Path) -> list[Path]:
    """The path and the folders above it: where its name stands, and where a link of that name leads."""
    named, target = Path(os.path.realpath(path.parent)) / path.name, Path(os.path.realpath(path))
    return list(dict.fromkeys([target, *target.parents, *([] if path.name == ".." else named.parents)]))


def _with_links_in(source: Path) -> list[Path]:
    """A folder of links is read as the files that they lead to."""
    with suppress(OSError, ValueError):
        return [source, *(path for path in source.rglob("*") if path.is_symlink())]
    return [source]


def _mentions(manifest: Path, name: str) -> bool:
    """Searched as text, so that a damaged run is protected too."""
    return manifest.is_file() and f'"{name}"'.encode() in manifest.read_bytes()


def _is_a_runs_own(path: Path, folder: Path) -> bool:
    """Nothing else belongs in a model's folder, but a run's folder may hold the user's own files too."""
    if _mentions(folder / MANIFEST, "sha256"):
        return True
    if not ((folder / FINISHED).is_file() and (folder / MODEL).is_dir()):
        return False
    name = path.relative_to(folder).parts[0].lower()
    return name in (FINISHED, MODEL, COHORT) or _mentions(folder / FINISHED, name)


def refuse_overwriting(out: Path, inputs: Iterable[object]) -> None:
    """Whatever in `inputs` is no path, such as a frame, is passed over."""
    target, *folders = _places(out)
    for source in (Path(item) for item in inputs if isinstance(item, str | Path) and item):
        for read in _with_links_in(source):
            if _is_same(read, target):
                raise InputError(f"{out} is also an input, and would be lost. Give --out another name.")
            if any(_is_same(read, folder) for folder in folders):
                raise InputError(
                    f"{out} is inside {source}, which is an input: it could replace a file there, or be read as one "
                    "next time. Give --out a place outside that folder."
                )
    for folder in target.parents:
        if _is_a_runs_own(target, folder):
            raise InputError(f"{out} is among the files of the run in {folder}. Give --out another name or place.")
