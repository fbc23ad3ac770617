"""The six streams of the CM-DRIFT paper, and a test-then-train pass of the paper profile."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmdrift.config.method import Config, Metric
from cmdrift.engine.loop import Engine
from cmdrift.numeric.arrays import Floats, Ints


class Stream(NamedTuple):
    name: str
    window: int
    positive: int  # the class that precision and recall are about
    # The paper does everything after each row. These longer steps only save time.
    stride: int
    sweep_stride: int
    refit: int


STREAMS = {
    stream.name: stream
    for stream in (
        Stream("sea", window=500, positive=0, stride=1, sweep_stride=10, refit=100),
        Stream("rh", window=500, positive=0, stride=1, sweep_stride=10, refit=100),
        Stream("usenet1", window=100, positive=0, stride=1, sweep_stride=1, refit=1),
        Stream("usenet2", window=100, positive=0, stride=1, sweep_stride=1, refit=1),
        Stream("noaa_weather", window=365, positive=0, stride=1, sweep_stride=10, refit=100),
        Stream("spam", window=500, positive=1, stride=25, sweep_stride=250, refit=250),
    )
}


class Plan(NamedTuple):
    """What the command line asked for."""

    folder: Path
    streams: tuple[Stream, ...]
    every_row: bool
    repeats: int
    seed: int

    def path(self, stream: Stream) -> Path:
        return self.folder / f"{stream.name}.csv.gz"

    def step(self, rows: int) -> int:
        return 1 if self.every_row else rows

    def seeds(self) -> range:
        return range(self.seed, self.seed + self.repeats)


class Pass(NamedTuple):
    """What came of the rows after the first window."""

    labels: Ints
    predictions: Ints
    samples: dict[int, Ints]  # before each refit's first row, the positions in the sample

    @property
    def accuracy(self) -> float:
        return float((self.predictions == self.labels).mean())


@cache
def load(path: Path) -> tuple[Floats, Ints]:
    """Features and class codes. Codes follow the labels' alphabetical order."""
    cells = np.loadtxt(path, dtype=str, delimiter=",", skiprows=1)
    return cells[:, :-1].astype(np.float64), np.unique(cells[:, -1], return_inverse=True)[1]


@cache
def prequential(plan: Plan, stream: Stream, window: int, stride: int, metric: Metric) -> Pass:
    """Train on the first window, then predict each row before learning it."""
    X, y = load(plan.path(stream))
    config = Config.of(
        "paper", window=window, stride=plan.step(stride), metric=metric, seed=plan.seed
    )
    engine = Engine(config, X[:window])
    engine.learn(X[:window], y[:window])
    predictions, samples, step = [], {}, plan.step(stream.refit)
    for start in range(window, len(y), step):
        samples[start] = engine.sample_rows().positions
        predictions.append(
            engine.learn(X[start : start + step], y[start : start + step]).predictions
        )
    return Pass(y[window:], np.concatenate(predictions), samples)


def standard_pass(plan: Plan, stream: Stream) -> Pass:
    """The pass with the settings of Table I."""
    return prequential(plan, stream, stream.window, stream.stride, "euclidean")
