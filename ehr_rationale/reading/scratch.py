"""Where large intermediate tables wait: in a folder the user chose, or in memory when there is none."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl


@dataclass
class Scratch:
    folder: Path | None = None
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def path(self, suffix: str = "") -> Path | None:
        return None if self.folder is None else self.folder / f"{next(self._numbers)}{suffix}"

    def hold(self, frame: pl.LazyFrame, large: bool = True) -> pl.LazyFrame:
        """Run the query once, so that its result can be read many times."""
        path = self.path(".parquet") if large else None
        if path is None:
            return frame.collect(engine="streaming").lazy()
        frame.sink_parquet(path, compression="lz4", statistics=False)
        return pl.scan_parquet(path, glob=False)

    def partition(self, frame: pl.LazyFrame, count: int) -> list[pl.LazyFrame]:
        """Split by the `shard` column, which runs from 0 to count - 1, in one pass over the input."""
        folder = self.path() if count > 1 else None
        if folder is None:
            held = self.hold(frame, large=False)
            return [held.filter(shard=shard).drop("shard") for shard in range(count)]
        target = pl.PartitionBy(folder, key="shard", include_key=False)
        frame.sink_ipc(target, compression="lz4", mkdir=True, maintain_order=False, record_batch_size=32_768)
        empty = pl.LazyFrame(schema=frame.drop("shard").collect_schema())
        parts = [sorted((folder / f"shard={shard}").glob("*")) for shard in range(count)]
        return [pl.scan_ipc(files, glob=False, hive_partitioning=False) if files else empty for files in parts]
