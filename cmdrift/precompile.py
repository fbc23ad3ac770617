"""Compile every kernel ahead of use, by running the method on a short stream."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from cmdrift.engine.kernel import learn_run
from cmdrift.generators import sea
from cmdrift.numeric.compiled import CACHE_KEY
from cmdrift.pipeline import DriftPipeline
from cmdrift.region.locate import locate_drift


def compile_kernels() -> None:
    X, y = sea(1500, thresholds=(5, 5, 15), noise=0, features=14)
    # New territory, and then a change amid rows that follow each other, reach all of the code.
    X[500:650] += 20
    X[700:, -1] = np.arange(800) // 10 % 10
    for pipeline in (
        DriftPipeline(window=100),
        DriftPipeline(profile="paper", window=100, stride=50),
    ):
        pipeline.process(X, y, ids=range(len(y)))
        pipeline.predict(X[:2])
    DriftPipeline().process(*sea(10_000, thresholds=(8,)))  # until the memory is full
    wide = np.tile(X, 2)  # so that only some columns are used
    DriftPipeline(task="regression").process(wide, X[:, 0] + np.arange(1500) // 500)
    kinds = [{"size": size, "kind": "ab"[size > 5]} for size in X[:101, 0].tolist()]
    DriftPipeline().process(kinds, y[:101])
    _join_labels(X, y)
    _watch_inputs()
    locate_drift(X[:100], y[:100], X[-100:], y[-100:])


def _join_labels(X: Any, y: Any) -> None:
    """Each label comes after the next record."""
    labels = [None if at % 2 else label for at, label in enumerate(y[:400].tolist())]
    ids = [at // 2 - 1 + at % 2 * 2 for at in range(400)]
    DriftPipeline(window=100, warmup=50, late_labels=True).process(X[:400], labels, ids=ids)


def _watch_inputs() -> None:
    """Long enough for a model of the score, and then a fault."""
    X = np.random.default_rng(0).random((5200, 3))
    X[5000:, 0] /= 2
    DriftPipeline(task="unlabelled").process(X, None, scores=X[:, 1])


def is_cached() -> bool:
    """Whether an earlier run left compiled kernels, so that this one starts quickly."""
    folder = cast(Any, learn_run).stats.cache_path
    return bool(folder) and any(Path(folder).glob(f"*.{learn_run.__name__}_{CACHE_KEY}-*.nbc"))
