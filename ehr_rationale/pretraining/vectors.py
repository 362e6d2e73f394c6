"""Pretrained code vectors, and the folder that holds them."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ehr_rationale.errors import InputError
from ehr_rationale.files import replacing

FILE = "vectors.safetensors"
FORMAT = 1
CODES = pl.Schema(dict.fromkeys(["code_system", "code", "description"], pl.String))


def _checksum(vectors: NDArray[np.float32], listing: bytes) -> bytes:
    return hashlib.sha256(vectors.tobytes() + listing).digest()


@dataclass(frozen=True)
class CodeVectors:
    """A code that is not listed takes the vector of its nearest listed ancestor, after `eras.equivalent`."""

    codes: pl.DataFrame  # CODES
    vectors: NDArray[np.float32]  # [codes, width]; summed over a patient's codes, a column has about unit spread
    about: dict[str, Any] = field(default_factory=dict)  # counts and settings, for people to read

    def save(self, folder: Path) -> None:
        """One file, so that it is there whole or not at all."""
        listing = json.dumps({"format": FORMAT, "about": self.about, "codes": self.codes.rows()}).encode()
        vectors = np.ascontiguousarray(self.vectors, dtype=np.float32)
        parts = {"listing": listing, "sha256": _checksum(vectors, listing)}
        tensors = {name: np.frombuffer(part, dtype=np.uint8) for name, part in parts.items()}
        with replacing(folder / FILE) as draft:
            draft.write_bytes(save({"vectors": vectors, **tensors}))

    @classmethod
    def load(cls, folder: str | Path) -> "CodeVectors":
        path = Path(folder) / FILE
        if not path.is_file():
            raise InputError(f"{folder} holds no pretrained vectors. Give a folder that `ehr-rat pretrain` wrote.")
        damaged = InputError(f"{path} is not as it was saved. Restore it from a copy, or pretrain again.")
        try:
            tensors = load(path.read_bytes())
            vectors, listing, checksum = tensors["vectors"], tensors["listing"].tobytes(), tensors["sha256"].tobytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except (SafetensorError, KeyError) as error:
            raise damaged from error
        if checksum != _checksum(vectors, listing):
            raise damaged
        content = json.loads(listing)
        if content["format"] > FORMAT:
            raise InputError(f"{path} has format {content['format']}, newer than this ehr-rat reads. Upgrade ehr-rat.")
        return cls(pl.DataFrame(content["codes"], schema=CODES, orient="row"), vectors, content["about"])
