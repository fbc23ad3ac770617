"""How hot loops are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

unsigned = np.uint64
"""An index wrapped in this skips numba's test for negative indices."""


def kernel(function: Function) -> Function:
    """Compile with numba, and cache on disk.

    Fast math stays off: it would let rounding depend on the processor's vector width, and a
    stream must give the same results on whichever worker owns it.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


@kernel
def uniform(counter: int) -> np.float32:
    """A random number from 0 up to 1 that depends only on the counter's low 32 bits.

    This is MurmurHash3's finaliser. Unlike a generator it has no state, so it vectorises.
    """
    bits = np.uint32(counter * 0x9E3779B9)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.float32(np.int32(bits >> np.uint32(9))) * np.float32(2.0**-23)


def is_cached() -> bool:
    """Whether an earlier run left compiled kernels, so that this one starts quickly."""
    from cmdrift.learners.committee import committee_chances

    folder = Path(cast(Any, committee_chances).stats.cache_path)
    return any(folder.glob(f"*.{committee_chances.__name__}-*.nbc"))
