"""Named token columns, in memory or mapped from files so that a large cohort need not fit."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from ehr_rationale.arrays import Array

MappedFile = tuple[Path, str]  # and the type of its values


def _mapped(path: Path, kind: str) -> Array:
    return np.asarray(np.memmap(path, kind, mode="r")) if path.stat().st_size else np.zeros(0, kind)


@dataclass(frozen=True)
class TokenStore:
    columns: Mapping[str, Array]
    files: Mapping[str, MappedFile] = field(default_factory=dict)

    @classmethod
    def of(cls, chunks: Iterable[Mapping[str, Array]], folder: Path | None = None) -> Self:
        """With a folder, one chunk is in memory at a time."""
        if folder is None:
            held = list(chunks)
            return cls({name: np.concatenate([chunk[name] for chunk in held]) for name in held[0]})
        files = {}
        for chunk in chunks:
            for name, values in chunk.items():
                files[name] = (folder / f"{name}.tokens", values.dtype.str)
                with files[name][0].open("ab") as file:
                    file.write(values.tobytes())
        return cls._reopened({}, files)

    @classmethod
    def _reopened(cls, held: Mapping[str, Array], files: Mapping[str, MappedFile]) -> Self:
        return cls({**held, **{name: _mapped(*file) for name, file in files.items()}}, files)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is sent the files' names, not their contents."""
        held = {name: values for name, values in self.columns.items() if name not in self.files}
        return self._reopened, (held, self.files)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def split(self, names: Collection[str]) -> tuple["TokenStore", "TokenStore"]:
        """The other columns, and the named ones."""

        def part(is_named: bool) -> TokenStore:
            columns = {name: values for name, values in self.columns.items() if (name in names) == is_named}
            return TokenStore(columns, {name: file for name, file in self.files.items() if name in columns})

        return part(False), part(True)

    def with_columns(self, columns: Mapping[str, Array]) -> "TokenStore":
        files = {name: file for name, file in self.files.items() if name not in columns}
        return TokenStore({**self.columns, **columns}, files)
