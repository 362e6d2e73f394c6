"""What a path holds: a file, the members of a zip, a folder's files or a database's tables."""

import bz2
import gzip
import lzma
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import unquote

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.addresses import Server
from ehr_rationale.reading.sources.databases import Database, Relation
from ehr_rationale.reading.sources.faults import naming

PARQUET, EXCEL, SAS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls"), (".sas7bdat", ".xpt")
DELIMITED = (".csv", ".tsv", ".txt", ".psv", ".tab", ".dat")
ARROW = (".arrow", ".feather", ".ipc")
STATISTICAL = (*SAS, ".dta", ".sav", ".zsav")
_BINARY = (*PARQUET, *ARROW, *EXCEL, *STATISTICAL)
READABLE = (*_BINARY, *DELIMITED)
_COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# What `prepare` writes beside a cohort, and what marks a run's folder.
FLOW_ENDING, LOST_ROWS_ENDING = ".flow.json", ".lost_rows.csv"
_PREPARED = {"patient_id", "code", "code_system", "date", "index_date", "label", "split"}
_RUN_MARKS = ("run.json", "started.json")
_PAPERWORK = re.compile(
    r"(?i)(readme|licen[cs]e|changelog|notice|citation|(sha\d+|md5)sums?)\b.*|thumbs\.db|desktop\.ini"
)
_SPARK_PART = re.compile(r"part-(r-|m-)?\d+([-.].*)?")
_HIVE_PART = re.compile(r"(part|data)?[-_]?[\d_]*(-.*)?|[0-9a-f]{32}(-\d+)?")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _unpacked_name(path: Path) -> str:
    return (path.stem if path.suffix.lower() in _COMPRESSED else path.name).lower()


def suffix_of(path: Path) -> str:
    return Path(_unpacked_name(path)).suffix


def beside(out: Path, ending: str) -> Path:
    return out.with_name(Path(out.name.removesuffix(".gz")).stem + ending)


@dataclass(frozen=True, eq=False)
class File:
    path: Path  # for a zip's member or a database's table, as if that were a folder; for parts, their folder
    archive: Path | None = None
    parts: tuple["File", ...] = ()
    frame: pl.LazyFrame | None = None  # a table given from Python
    relation: Relation | None = None  # a table in a database
    is_named: bool = False  # by the user, and not found in a folder

    @classmethod
    def of(cls, relation: Relation, is_named: bool = False) -> "File":
        return cls(Path(relation.name), relation=relation, is_named=is_named)

    @property
    def name(self) -> str:
        return self.relation.name if self.relation else str(self.path)

    @property
    def suffix(self) -> str:
        if self.relation:
            return ""
        return self.parts[0].suffix if self.parts else suffix_of(self.path)

    @property
    def stem(self) -> str:
        if self.relation:
            return self.relation.table.lower()
        return _unpacked_name(self.path).removesuffix(self.suffix).removesuffix(".snappy")

    @property
    def is_table(self) -> bool:
        is_json = self.suffix in (".json", ".ndjson", ".jsonl")
        return self.suffix in READABLE or bool(self.parts or self.relation) or (self.is_named and not is_json)

    @property
    def is_text(self) -> bool:
        return self.frame is None and self.relation is None and self.suffix not in _BINARY

    @property
    def is_earlier_output(self) -> bool:
        if self.is_named:
            return False
        if self.relation:
            return self.stem == "cohort" and set(self.relation.columns) >= _PREPARED
        return beside(self.path.absolute(), FLOW_ENDING).is_file()

    def neighbours(self) -> list["File"]:
        """The files of its folder, or the tables of its schema."""
        if self.relation:
            return [File.of(relation) for relation in self.relation.neighbours()]
        paths = sorted(self.path.parent.iterdir()) if self.frame is None and self.archive is None else []
        return [File(path) for path in paths if path.is_file()]

    @property
    def keys(self) -> dict[str, str | None]:
        """Hive keeps a partition's columns in the names of its folders."""
        folders = takewhile(lambda name: "=" in name, reversed(self.path.absolute().parent.parts))
        pairs = [map(unquote, name.split("=", 1)) for name in folders]
        return {key: None if value == _HIVE_NULL else value for key, value in reversed(pairs)}

    def _stored(self) -> IO[bytes]:
        if self.archive is None:
            return self.path.open("rb")
        with zipfile.ZipFile(self.archive) as archive:
            return archive.open(self.path.relative_to(self.archive).as_posix())

    def open(self) -> IO[bytes]:
        if (decompressing := _COMPRESSED.get(self.path.suffix.lower())) is None:
            return self._stored()
        return cast(IO[bytes], decompressing(self._stored() if self.archive else self.path))

    def content(self, scratch: Scratch) -> Path | bytes:
        """The file as a library can read it. What Polars cannot stream as it lies is unpacked."""
        ending = self.path.suffix.lower()
        if self.archive is None and (ending not in _COMPRESSED or (ending == ".gz" and self.is_text)):
            return self.path
        with self.open() as member:
            if (copy := scratch.path(self.suffix)) is None:
                return member.read()
            with copy.open("wb") as target:
                shutil.copyfileobj(member, target)
        return copy


def _members(path: Path) -> list[File]:
    with naming(str(path)), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path} is protected by a password. Unpack it, and give its files.")
    return [File(path / member.filename.lstrip("/"), archive=path) for member in members]


def _found_in(folder: Path) -> Iterator[File]:
    if (folder / "_delta_log").is_dir():
        raise InputError(f"{folder} is a Delta table, whose folder keeps deleted rows. Export it as plain Parquet.")
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            is_run = any((path / mark).is_file() for mark in _RUN_MARKS)
            if not is_run and not path.name.startswith(".") and path.resolve() not in path.absolute().parents:
                yield from _found_in(path)
        elif path.suffix.lower() == ".zip" and not path.name.startswith("."):
            yield from _members(path)
        else:
            yield File(path)


def _is_data(file: File, root: Path) -> bool:
    *folders, name = file.path.relative_to(root).parts
    is_hidden = any(part.startswith((".", "~", "_temporary", "__MACOSX")) for part in (*folders, name))
    is_marker = name.startswith("_") and not file.is_table
    return not (is_hidden or is_marker or _PAPERWORK.fullmatch(name) or name.endswith((FLOW_ENDING, LOST_ROWS_ENDING)))


def _table_of(file: File) -> Path | None:
    """The table that a file is a part of, if it is one."""
    if file.suffix and not file.is_table:
        return None
    folder = file.path.parent
    while "=" in folder.name:
        folder = folder.parent
    if _SPARK_PART.fullmatch(file.stem) or (file.keys and _HIVE_PART.fullmatch(file.stem)):
        return folder
    return folder / file.path.name if file.keys else None


def _tables(database: Database, within: tuple[str, ...]) -> list[File]:
    relations, is_named = database.tables(within)
    return [File.of(relation, is_named) for relation in relations]


def files_at(path: Path | Server) -> list[File]:
    if isinstance(path, Server):
        return _tables(Database.on(path), path.within)
    stored = next((place for place in (path, *path.parents) if place.is_file()), None)
    if stored and (database := Database.at(stored)):
        return _tables(database, path.relative_to(stored).parts)
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return [File(path, is_named=True)]
    files: list[File] = []
    parts: dict[Path, list[File]] = {}
    for file in _found_in(path) if path.is_dir() else _members(path):
        if not _is_data(file, path):
            continue
        if (table := _table_of(file)) is None:
            files.append(file)
        else:
            parts.setdefault(table, []).append(file)
    files += [File(table, parts=tuple(pieces)) for table, pieces in parts.items()]
    if path.is_file() and len(files) == 1 and not files[0].suffix:
        return [replace(files[0], is_named=True)]  # whoever names a zip of one file names that file
    if not files:
        raise InputError(f"{path} holds no data file. Those read are {', '.join(READABLE)}, compressed or zipped too.")
    return files
