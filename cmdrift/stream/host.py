"""A stream's engine: it starts after the warm-up, and is carried over each change of schema."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.score_errors import ErrorRun
from cmdrift.engine.loop import Engine, UnlabelledRows
from cmdrift.engine.monitor import Timer
from cmdrift.engine.output import EngineOutput
from cmdrift.engine.refit import held_codes, refitted
from cmdrift.features.recode import Recoding
from cmdrift.features.rows import pick
from cmdrift.features.schema import Schema, Segment
from cmdrift.features.values import class_key
from cmdrift.numeric.arrays import Floats, Ints, State
from cmdrift.regression.engine import NumericEngine
from cmdrift.stream.index import RowIndex
from cmdrift.stream.numbers import given_with
from cmdrift.stream.records import Arrival, Records
from cmdrift.stream.unlabelled import UnlabelledRecords
from cmdrift.stream.warmup import WarmUp


class EngineHost:
    """It holds all that goes by the schema's columns and class codes."""

    def __init__(self, config: Config, warmup: WarmUp, timer: Timer | None) -> None:
        self._config, self._warmup, self._timer = config, warmup, timer
        self.schema: Schema | None = None
        self.engine: Engine | None = None
        self.index = RowIndex(config.window)
        self.weights: dict[str, float] = {}  # by `class_key`, where not 1

    def take_up(self, schema: Schema, warmup: Records) -> None:
        """The stream's first schema, and the rows that it was inferred from."""
        self.schema = schema
        if schema.is_numeric:
            values = schema.encoder.encode(warmup.features).values
            self._start_warm(NumericEngine(self._config, values))

    def restore(self, schema: Schema | None, state: State, w_p: Any, w_c: Any) -> None:
        self.schema, self.weights = schema, dict(state["weights"])
        self.index = RowIndex(self._config.window, state["index"])
        if schema and state["engine"]:
            kind = NumericEngine if schema.is_numeric else Engine
            self._start(kind.from_state(self._config, state["engine"], w_p, w_c))
        self._weigh_codes()

    def suspend_detection(self, rows: int) -> None:
        if self.engine:
            self.engine.suspend_detection(rows)
        else:
            self._warmup.suspended = max(self._warmup.suspended, rows)

    def weigh(self, weights: dict[str, float]) -> None:
        if bad := [key for key, weight in weights.items() if not 0 < weight < math.inf]:
            raise ValueError(f"the weight of class {bad[0]!r} must be a positive number")
        if self.schema and self.schema.is_numeric:  # its rows are all thinned alike
            weights = {}
        self.weights = {key: float(weights[key]) for key in sorted(weights) if weights[key] != 1}
        self._weigh_codes()

    def follow(self, schema: Schema) -> None:
        """Make ready for the classes and columns that the schema has gained."""
        if self.weights and len(self.index.class_weights) < len(schema.classes.labels):
            self._weigh_codes()
        if self.engine and schema.encoder.late_columns:
            self.engine.add_late_columns(schema.encoder.late_columns)

    def learn(
        self,
        segment: Segment,
        records: Records,
        errors: ErrorRun | None,
        unlabelled: UnlabelledRecords | None,
    ) -> EngineOutput:
        """Learn a segment of some records, and predict the unlabelled ones up to the next.

        `errors` are those of the user's model on the segment.
        """
        schema, learnt, rows = self.schema, records.take(segment.rows), range(0)
        if unlabelled:
            is_last = segment.end == len(records.offsets)
            rows = unlabelled.advance(math.inf if is_last else records.order[segment.end])
        if not (schema and unlabelled and rows):
            return self._run(segment, learnt, errors)
        turns, arrivals = unlabelled.records.order, unlabelled.records.arrivals
        positions = self.index.end + np.searchsorted(learnt.order, pick(turns, rows))
        values = unlabelled.values(rows, schema.encoder)
        none = np.full(len(rows), np.nan if schema.is_numeric else -1)
        between = UnlabelledRows(values, positions, none)
        found = self._run(
            segment, learnt, errors, between, pick(arrivals, rows) if arrivals else ()
        )
        unlabelled.set_predictions(rows, schema.classes.decode(between.predictions))
        return found

    def forget_ids(self) -> None:
        """Those that the engine can no longer name, once they are many."""
        if self.engine and self.index.is_bloated:
            self.index.keep_only(self.engine.retained())

    def _run(
        self,
        segment: Segment,
        rows: Records,
        errors: ErrorRun | None,
        between: UnlabelledRows | None = None,
        arrivals: Sequence[Arrival | None] = (),
    ) -> EngineOutput:
        if isinstance(self.engine, NumericEngine):
            return self.engine.learn_numbers(segment.values, given_with(rows, arrivals), between)
        if self.engine:
            return _fed(self.engine, segment.values, segment.codes, errors, between)
        warmup, position, needed = self._warmup, self.index.end, self._config.warmup
        if segment.rows:
            warmup.encoded.append((segment.values.copy(), segment.codes))
        if not segment.rows or position + len(segment.rows) < needed:
            return EngineOutput(np.full(len(segment.rows), -1))
        (values, codes), warmup.encoded = warmup.encoded_rows(), []
        config = replace(self._config, warmup=max(needed, position + 1))  # if it was lowered
        engine = self._start_warm(Engine(config, values[: config.warmup]))
        found = _fed(engine, values, codes, errors, between)
        found.predictions = found.predictions[position:]
        return found

    def _start_warm(self, engine: Engine) -> Engine:
        suspended = self._warmup.suspended
        self._start(engine).suspend_detection(suspended and engine.config.warmup + suspended)
        return engine

    def _start(self, engine: Engine) -> Engine:
        self.engine, engine.timer = engine, self._timer or engine.timer
        engine.weigh(self.index.class_weights)
        return engine

    def _weigh_codes(self) -> None:
        labels = self.schema.classes.labels if self.schema and self.weights else []
        self.index.class_weights = [self.weights.get(class_key(label), 1.0) for label in labels]
        if self.engine:
            self.engine.weigh(self.index.class_weights)

    # What the schema needs of a learner: see `Learnt`.

    @property
    def marks_gaps(self) -> bool:
        return not self._config.is_paper

    def stored_values(self) -> Floats:
        if self.engine:
            return self.engine.stored_rows().values
        return self._warmup.encoded_rows()[0] if self._warmup.encoded else np.empty((0, 0))

    def held_codes(self) -> Ints:
        if self.engine:
            return held_codes(self.engine)
        return self._warmup.encoded_rows()[1] if self._warmup.encoded else np.empty(0, np.int64)

    def origin(self) -> Floats:
        return self.engine.parts.predictor.origin if self.engine else np.empty(0)

    def recode(self, recoding: Recoding) -> None:
        self.index.renumber(recoding.codes)
        if isinstance(self.engine, NumericEngine):
            self._start(self.engine.recoded(recoding))
        elif self.engine:
            self._start(refitted(self.engine, recoding))
        elif self._warmup.encoded:
            values, codes = self._warmup.encoded_rows()
            self._warmup.encoded = [(recoding.values(values), recoding.codes(codes))]
        self._weigh_codes()


def _fed(
    engine: Engine,
    values: Floats,
    codes: Ints,
    errors: ErrorRun | None,
    between: UnlabelledRows | None,
) -> EngineOutput:
    monitor = engine.parts.monitor
    if errors and len(errors.risks):
        monitor.add_scores(errors)
    found = engine.learn(values, codes, between)
    if monitor.scores:
        monitor.scores.forget()
    return found
