"""What Python callers may give: paths, database URIs, and Polars, pandas or Arrow frames."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.sources.addresses import Server, located


@runtime_checkable
class ArrowFrame(Protocol):
    """A pandas frame, an Arrow table, or anything else that speaks Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Input = str | Path | Server | pl.DataFrame | pl.LazyFrame | ArrowFrame
Inputs = Input | Sequence[Input]


def _from_pandas(frame: Any) -> pl.DataFrame:
    """A named index is a column, and a column of mixed Python objects is text."""
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    texts = {name: "string" for name, kind in frame.dtypes.items() if kind == "object"}
    return pl.from_pandas(frame.astype(texts).rename(columns=str))


def native(source: Input) -> str | Path | pl.DataFrame | pl.LazyFrame:
    """One table that is no part of a cohort's records, and so is never on a server."""
    found = _placed(source)
    if isinstance(found, Server):
        raise InputError(f"Only --cohort, --patients and --enrolment are read from {found.name}. Export this table.")
    return found


def _placed(source: Input) -> str | Path | Server | pl.DataFrame | pl.LazyFrame:
    if isinstance(source, Server | pl.DataFrame | pl.LazyFrame):
        return source
    if isinstance(source, str | os.PathLike):
        return located(source if isinstance(source, str) else Path(source))
    if not isinstance(source, ArrowFrame):
        raise InputError(f"Cannot read a {type(source).__name__}. Give a path, or a Polars, pandas or Arrow frame.")
    try:
        return _from_pandas(source) if hasattr(source, "reset_index") else pl.DataFrame(source)
    except (ValueError, TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot read the table: {str(error).splitlines()[0]}") from error


def name_of(source: Input) -> str:
    """For messages, which must not print a frame's rows or a password."""
    return str(_placed(source)) if isinstance(source, str | os.PathLike | Server) else "the table"


def remembered(sources: Iterable[Input]) -> list[str] | None:
    """Where to find them again from any folder, without a password. None if one is a frame."""
    found = [_placed(source) for source in sources]
    if any(isinstance(source, pl.DataFrame | pl.LazyFrame) for source in found):
        return None
    return [str(Path(source).resolve() if isinstance(source, str | Path) else source) for source in found]


def listed(inputs: Inputs | None) -> list[Input]:
    """Paths, servers and Polars frames, from one input or several of any kind."""
    if inputs is None:
        return []
    is_several = isinstance(inputs, Iterable) and not isinstance(inputs, str | ArrowFrame | dict)
    return [_placed(source) for source in cast(Iterable[Input], inputs if is_several else [inputs])]
