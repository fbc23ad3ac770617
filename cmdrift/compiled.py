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


def is_cached() -> bool:
    """Whether an earlier run left compiled kernels, so that this one starts quickly."""
    from cmdrift.learners.committee import learn_rows

    folder = Path(cast(Any, learn_rows).stats.cache_path)
    return any(folder.glob(f"*.{learn_rows.__name__}-*.nbc"))
