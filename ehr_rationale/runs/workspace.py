"""A run in the making: claimed by one training, resumable at any moment, and finished by a single rename."""

import datetime as dt
import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ehr_rationale.drafts import PREFIX, blaming_a_full_disk, draft_folder
from ehr_rationale.errors import EhrRatError, InputError, RunError
from ehr_rationale.files import write_json
from ehr_rationale.manifest import FORMAT, read_versioned, seal
from ehr_rationale.observer import log
from ehr_rationale.run_files import FINISHED, MANIFEST, MODEL, STARTED
from ehr_rationale.runs.run import folders_with

RUNS = Path("runs")
WORK, SCRATCH, LOCK = "work", "scratch", ".lock"


def unfinished(out: Path | None) -> Path:
    """The run that --resume means."""
    if out is None:
        candidates = [folder for folder in folders_with(STARTED) if not (folder / FINISHED).exists()]
        out = max(candidates, key=lambda folder: (folder / STARTED).stat().st_mtime_ns, default=None)
    if out is None or not any((out / name).exists() for name in (STARTED, FINISHED)):
        raise RunError(f"There is no unfinished run in {out or 'this folder'}. Train without --resume.")
    return out


def _new_folder() -> Path:
    stamp = dt.datetime.now().strftime("%Y-%m-%d_%H%M%S")
    for attempt in itertools.count(1):
        folder = RUNS / (stamp if attempt == 1 else f"{stamp}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700, parents=True)
            return folder
    raise AssertionError


@dataclass(frozen=True)
class Workspace:
    path: Path

    @property
    def work(self) -> Path:
        return self.path / WORK

    def checkpoint(self, name: str) -> Path:
        return self.work / f"{name}.checkpoint"

    @property
    def has_progress(self) -> bool:
        return any(self.work.glob("*.checkpoint"))

    def discard_progress(self) -> None:
        for checkpoint in self.work.glob("*.checkpoint"):
            checkpoint.unlink(missing_ok=True)

    def scratch(self) -> Path:
        """An empty folder. Whatever an earlier attempt left there is never reused."""
        self.discard_scratch()
        (self.work / SCRATCH).mkdir(parents=True)
        return self.work / SCRATCH

    def discard_scratch(self) -> None:
        shutil.rmtree(self.work / SCRATCH, ignore_errors=True)

    def started(self) -> dict[str, Any]:
        return read_versioned(self.path / STARTED)

    def note(self, **facts: Any) -> None:
        earlier = self.started() if (self.path / STARTED).exists() else {}
        write_json(self.path / STARTED, earlier | {"format": FORMAT} | facts)

    def require_same_data(self, fingerprint: str) -> None:
        if self.has_progress and self.started().get("fingerprint") != fingerprint:
            raise RunError(
                f"The data differ from those the run in {self.path} began with, so it cannot resume. "
                "Give the original files, or train a new run."
            )
        self.note(fingerprint=fingerprint)

    def finish(self) -> None:
        seal_run(self.path)
        (self.path / STARTED).unlink()
        shutil.rmtree(self.work, ignore_errors=True)
        if self.work.exists():
            log.warning("%s could not be removed, and may hold patient data. The run does not need it.", self.work)


def seal_run(folder: Path) -> None:
    """The model has its own manifest, so that it can be copied alone. Listing that one ties it to this run."""
    for draft in list(folder.rglob(f"{PREFIX}*")):
        shutil.rmtree(draft, ignore_errors=True)
    left_out = (WORK, MODEL, LOCK, STARTED)
    files = [path for path in folder.rglob("*") if path.relative_to(folder).parts[0] not in left_out]
    seal(folder / FINISHED, [*files, folder / MODEL / MANIFEST], {})


@contextmanager
def new_run(out: Path) -> Iterator[Path]:
    """For a run that is made at one go: a draft, which takes its name once it is complete."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RunError(f"{out} is not an empty folder, and is left as it is. Choose another --out.")
    out = out.resolve()
    with draft_folder(out) as draft:
        yield draft
        seal_run(draft)
        draft.chmod(0o700)
        if out.exists():
            out.rmdir()
        draft.rename(out)


def _check_free(folder: Path, resume: bool) -> None:
    if (folder / FINISHED).exists():
        raise RunError(f"{folder} already holds a finished run, which is left as it is. Choose another --out.")
    if not resume and Workspace(folder).has_progress:
        raise RunError(f"{folder} holds an unfinished run. Continue it with --resume, or choose another --out.")
    foreign = [path for path in folder.iterdir() if path.name != LOCK and not path.name.startswith(PREFIX)]
    if foreign and not (folder / STARTED).exists():
        raise RunError(f"{folder} is not empty and is not a run. Choose another --out.")


@contextmanager
def claim(out: Path | None, resume: bool) -> Iterator[Workspace]:
    """A failure before the first checkpoint leaves nothing behind; a later one leaves a run to resume."""
    try:
        existed = out is not None and out.exists()
        folder = out or _new_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _check_free(folder, resume)
        lock = FileLock(folder / LOCK, timeout=0, mode=0o600)
        lock.acquire()
    except Timeout as error:
        raise RunError(f"Another training is using {out}. Wait for it, or choose another --out.") from error
    except OSError as error:
        raise InputError(f"Cannot make a run in {out or RUNS}: {error.strerror}. Choose another --out.") from error
    space, is_lost = Workspace(folder), False
    try:
        _check_free(folder, resume)
        folder.chmod(0o700)
        with blaming_a_full_disk(folder):
            yield space
    except EhrRatError:
        is_lost = not resume and not space.has_progress and not (folder / FINISHED).exists()
        raise
    finally:
        space.discard_scratch()
        # Windows cannot delete a lock that is held.
        lock.release()
        if is_lost:
            _clear(folder, keep_folder=existed)


def _clear(folder: Path, keep_folder: bool) -> None:
    shutil.rmtree(folder / WORK, ignore_errors=True)
    for name in (STARTED, LOCK):
        (folder / name).unlink(missing_ok=True)
    if not keep_folder:
        with suppress(OSError):
            folder.rmdir()
            if folder.parent == RUNS:
                RUNS.rmdir()
