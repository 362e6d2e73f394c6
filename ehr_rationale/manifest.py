"""A folder's manifest: written last, so that its presence means 'finished', and checked on every opening."""

import datetime as dt
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ehr_rationale.errors import RunError
from ehr_rationale.files import write_json

FORMAT = 3


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(manifest: Path, files: Iterable[Path], content: dict[str, Any]) -> None:
    listing = {
        path.relative_to(manifest.parent).as_posix(): {"bytes": path.stat().st_size, "sha256": _digest(path)}
        for path in sorted(files)
        if path.is_file()
    }
    content = {"format": FORMAT, "finished": dt.datetime.now(dt.UTC).isoformat(), **content, "files": listing}
    write_json(manifest, content | {"checksum": _checksum(content)})


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def damaged(folder: Path, cause: str) -> RunError:
    return RunError(f"The run in {folder} is damaged: {cause}. Restore it from a copy, or train again.")


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        is_newer = content["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(path.parent, f"{path.name} cannot be read") from error
    if is_newer:
        raise RunError(
            f"The run in {path.parent} has format {content['format']}, which is newer than this ehr-rat reads "
            f"({FORMAT}). Upgrade ehr-rat."
        )
    return content


def unseal(manifest: Path) -> dict[str, Any]:
    content = read_versioned(manifest)
    checksum = content.pop("checksum", None)
    # The first format had no checksum of its own.
    if (checksum or content["format"] > 1) and checksum != _checksum(content):
        raise damaged(manifest.parent, f"{manifest.name} is not as it was saved")
    if not isinstance(content.get("files"), dict):
        raise damaged(manifest.parent, f"{manifest.name} lists no files")
    for name, entry in content["files"].items():
        path = manifest.parent / name
        if not path.is_file():
            raise damaged(manifest.parent, f"{name} is missing")
        if _digest(path) != entry["sha256"]:
            raise damaged(manifest.parent, f"{name} is not as it was saved")
    return content
