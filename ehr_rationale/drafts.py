"""Hidden folders in which patient data waits beside its destination, and what becomes of them when work is cut short.

An error or a signal removes a draft. A kill cannot, so each draft holds a lock, and the next writer sweeps away those
whose lock is free.
"""

import errno
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from filelock import FileLock

from ehr_rationale.errors import InputError

PREFIX, LOCK = ".draft-", ".ehr-rat.lock"
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
# On a network file system a process can take its own lock twice, so it must remember which drafts are its own.
_live: set[str] = set()


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the stack, as Ctrl-C does. A caller's own handler, or nohup, is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _STOP_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]

    def leave(received: int, _: FrameType | None) -> None:
        for number in taken:
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + received)

    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def cannot_write(path: Path, cause: object) -> InputError:
    return InputError(
        f"Cannot write {path}: {cause}. Free some space or choose another place; "
        "whatever was there before is unchanged."
    )


def _lack_of_room(error: BaseException) -> str | None:
    """Polars and Arrow give the system's complaint as text, without its number."""
    return next((cause for cause in _NO_ROOM if cause in str(error)), None)


@contextmanager
def blaming_a_full_disk(path: Path) -> Iterator[None]:
    """Files are read and scratch is written in one streamed query, so a full disk first looks like a bad input."""
    try:
        yield
    except Exception as error:
        original = error
        while isinstance(original.__cause__, Exception):
            original = original.__cause__
        if cause := _lack_of_room(original):
            raise cannot_write(path, cause) from original
        raise


def sweep(folder: Path) -> None:
    """Remove the drafts of processes that were killed."""
    for lock in folder.glob(f"{PREFIX}*/{LOCK}"):
        draft = lock.parent
        with suppress(OSError):
            # One with nothing in it may be about to take its lock.
            if draft.name in _live or draft.is_symlink() or list(draft.iterdir()) == [lock]:
                continue
            with FileLock(lock, timeout=0, mode=0o600):
                pass
            shutil.rmtree(draft)


@contextmanager
def draft_folder(out: Path) -> Iterator[Path]:
    """An empty folder beside `out`, for its owner only."""
    with exiting_on_signals(), blaming_a_full_disk(out):
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            sweep(out.parent)
            draft = Path(tempfile.mkdtemp(dir=out.parent, prefix=PREFIX))
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
        try:
            _live.add(draft.name)
            with FileLock(draft / LOCK, mode=0o600):
                (draft / "files").mkdir()
                yield draft / "files"
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            _live.discard(draft.name)
