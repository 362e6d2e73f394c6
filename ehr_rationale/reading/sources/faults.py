"""A library's complaint about a file, as a message that names the file and shows no patient's record."""

import csv
import errno
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from ehr_rationale.errors import InputError

STRAY_QUOTE = (
    'a stray quote (") runs on into the rows after it. Correct it, or give --no-quotes if quotes are plain text here'
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNPACKING = (EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, UnicodeError, csv.Error, *_UNPACKING)


def _explained(file: str, error: Exception) -> str:
    text = str(error).strip()
    # Polars passes the system's error on as text.
    number = re.search(r"os error (\d+)", text)
    if (int(number[1]) if number else getattr(error, "errno", None)) in _NO_ROOM:
        return "There is no room left for the working files beside --out. Free some space or choose another place."
    if isinstance(error, UnicodeError) or "invalid utf-8" in text:
        return (
            f"{file} is not in the expected encoding. Give --encoding, such as cp1252 or utf-16, or save it as UTF-8. "
            "If it is no text file, its name must end in what it is, such as .zip, .gz or .parquet."
        )
    if text.startswith(("CSV malformed", 'could not parse `"')):
        return f"Cannot read {file}: {STRAY_QUOTE}."
    cause = text.partition("\n")[0] or type(error).__name__
    if "more fields" in cause:
        cause = "a row has more fields than the header, often from a separator in an unquoted value"
    return f"Cannot read {file}: {cause}. Check that the file is whole, or export it again."


@contextmanager
def naming(file: str) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise InputError(_explained(file, error)) from error
