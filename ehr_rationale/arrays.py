"""The array type that every layer shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def stable_order(keys: Array) -> Array:
    """A stable argsort of whole numbers from 0. Sorting them with their places packed in is much quicker."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 64:
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.uint64) << np.uint64(bits) | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    return (packed & np.uint64(2**bits - 1)).view(np.int64)
