"""Compile every kernel ahead of use, by running the method on a short stream."""

from pathlib import Path
from typing import Any, cast

from cmdrift.engine.kernel import learn_run
from cmdrift.generators import sea
from cmdrift.numeric.compiled import CACHE_KEY
from cmdrift.pipeline import DriftPipeline
from cmdrift.region.locate import locate_drift


def compile_kernels() -> None:
    X, y = sea(900, thresholds=(5, 5, 15), noise=0, features=14)
    X[300:450] += 20  # new territory, and a change after it, reach all of the code
    for pipeline in (
        DriftPipeline(window=100),
        DriftPipeline(profile="paper", window=100, stride=50),
    ):
        pipeline.process(X, y, ids=range(len(y)))
        pipeline.predict(X[:2])
    locate_drift(X[:100], y[:100], X[-100:], y[-100:])


def is_cached() -> bool:
    """Whether an earlier run left compiled kernels, so that this one starts quickly."""
    folder = cast(Any, learn_run).stats.cache_path
    return bool(folder) and any(Path(folder).glob(f"*.{learn_run.__name__}_{CACHE_KEY}-*.nbc"))
