"""One stream's way from records to results: warm up, encode, run the engine, and report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.config.method import Config
from cmdrift.detectors.statistics.score_errors import ErrorRun
from cmdrift.engine.loop import Engine, UnlabelledRows
from cmdrift.engine.monitor import Timer
from cmdrift.engine.output import EngineOutput
from cmdrift.engine.refit import held_codes, refitted
from cmdrift.features.evolution import Evolution
from cmdrift.features.numbers import NO_CLASSES
from cmdrift.features.recode import Recoding
from cmdrift.features.reselect import reselect
from cmdrift.features.rows import Block, Features, pick
from cmdrift.features.schema import Schema, Segment, infer_schema
from cmdrift.features.strict import encode_strictly
from cmdrift.features.values import Problem, class_key, quoted
from cmdrift.numeric.arrays import Floats, Ints, State, grown
from cmdrift.regression.engine import NumericEngine
from cmdrift.regression.errors import Errors
from cmdrift.results import Label, Level, ModelUpdate, Notice, Predictions
from cmdrift.stream.arrivals import Arrivals
from cmdrift.stream.index import RowIndex
from cmdrift.stream.numbers import RELEASE, given_with
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.records import NO_RECORDS, Arrival, Records
from cmdrift.stream.reporting import Reporter, StreamId
from cmdrift.stream.scores import scored
from cmdrift.stream.times import RowTimes
from cmdrift.stream.told_faults import in_turn
from cmdrift.stream.unlabelled import UnlabelledRecords
from cmdrift.stream.user_model import UserModel
from cmdrift.stream.user_predictions import PredictionScreen
from cmdrift.stream.warmup import WarmUp


class StreamLearner:
    def __init__(
        self, config: Config, fields: FeatureConfig, stream_id: StreamId, timer: Timer | None = None
    ) -> None:
        self.config, self.fields, self.id, self._timer = config, fields, stream_id, timer
        self.warmup = WarmUp()
        self.schema: Schema | None = None
        self.engine: Engine | None = None
        self.index, self.times = RowIndex(config.window), RowTimes(config.window)
        self.arrivals = Arrivals(config, fields, stream_id)
        self.weights: dict[str, float] = {}  # by `class_key`, where not 1
        self._declared: set[str] = set()  # as categories, until there is a schema to know it
        self._screen = PredictionScreen()
        self._errors: ErrorRun | None = None  # of the user's model, on the segment at hand
        self.user_model = UserModel(stream_id.stream, fields.score_classes)
        self._failures: list[str] = []  # causes that have been told, each only once

    @property
    def name(self) -> str:
        return self.id.stream

    @property
    def is_warming_up(self) -> bool:
        return self.schema is None

    @property
    def is_unlabelled(self) -> bool:
        return self.fields.task == "unlabelled"

    @property
    def is_numeric(self) -> bool:
        """Whether its labels are a number to predict. Not known in the warm-up."""
        return bool(self.schema and self.schema.is_numeric)

    @property
    def errors(self) -> Errors:
        """Of a numeric target, over the last window."""
        return self.engine.errors() if isinstance(self.engine, NumericEngine) else Errors()

    @property
    def position(self) -> int:
        """How many rows have been learnt."""
        return self.index.end

    @property
    def progress(self) -> int:
        """The position that the stream's owner sees. Without labels it counts records."""
        return self.arrivals.position if self.is_unlabelled else self.position

    @property
    def open_episodes(self) -> int:
        """Those that have been told."""
        is_told = self.engine and self.engine.open_episodes and not self.arrivals.told.is_withheld
        return bool(is_told) + len(self.arrivals.watch.episodes)

    def learn(
        self, labelled: Records, output: StreamOutput, unlabelled: UnlabelledRecords | None = None
    ) -> None:
        """Learn records, or hold them for the warm-up, and predict the unlabelled among them."""
        if self.is_unlabelled:
            unlabelled = UnlabelledRecords(labelled._replace(labels=[None] * len(labelled.ids)))
            labelled, unlabelled = NO_RECORDS, unlabelled if labelled.ids else None
        told = len(output.events), len(output.regions)
        if (
            unlabelled
            and unlabelled.is_watched
            and (self.is_unlabelled or not self.config.is_paper)
        ):
            self.arrivals.add(unlabelled.records, output)
        done, total = 0, len(labelled.offsets)
        for features in (labelled.features, unlabelled and unlabelled.records.features):
            if isinstance(features, Block) and features.categorical:
                self._declare(features.categorical)
        while self.schema is None and done < total:
            rows = range(done, min(total, done + self._rows_to_end_warmup()))
            self.warmup.hold(labelled.take(rows))
            done = rows.stop
            if len(self.warmup.held) >= self.config.warmup:
                self.end_warmup(labelled.order[done - 1], output)
            if unlabelled:  # those so far came before there was a model
                unlabelled.advance(labelled.order[done - 1])
        if self.schema:
            self._say_task_is_kept(output)
            rest = labelled.take(range(done, total)) if done else labelled
            self._learn(self.schema, rest, output, unlabelled)
        if unlabelled:
            run, end = unlabelled.run(self.name), self.arrivals.position
            if self.is_unlabelled:
                run = run._replace(positions=range(end - len(run.ids), end))
                output.applied += len(run.ids)
            output.runs.append(run)
            self._say_unpredicted(unlabelled, output)
            if not self.is_numeric:
                self.user_model.observe(unlabelled.records, output)
            in_turn(output, *told)

    def suspend_detection(self, rows: int) -> None:
        """The next rows are a biased sample, and so were all before them."""
        if self.engine:
            self.engine.suspend_detection(rows)
        else:
            self.warmup.suspended = max(self.warmup.suspended, rows)

    def weigh(self, weights: dict[str, float]) -> None:
        """Say how many rows a row of each class stands for, by `class_key`. Others stand for 1.

        Detection takes the rows as they come. Predictions and all reported rates are weighted.
        """
        if bad := [key for key, weight in weights.items() if not 0 < weight < math.inf]:
            raise ValueError(f"the weight of class {bad[0]!r} must be a positive number")
        weights = {} if self.is_numeric else weights  # its rows are all thinned alike
        self.weights = {key: float(weights[key]) for key in sorted(weights) if weights[key] != 1}
        self._weigh_codes()

    def _weigh_codes(self) -> None:
        labels = self.schema.classes.labels if self.schema and self.weights else []
        self.index.class_weights = [self.weights.get(class_key(label), 1.0) for label in labels]
        if self.engine:
            self.engine.weigh(self.index.class_weights)

    def end_warmup(self, turn: int, output: StreamOutput) -> None:
        """Infer the schema from the held rows and learn them, or refuse them all."""
        if not self.warmup.held:
            return
        records, tell = self.warmup.release(turn), partial(self._tell, output)
        rows = records.features, records.labels
        found = infer_schema(*rows, self.fields, self._declared, tell, self._failures)
        if isinstance(found, Schema):
            self.schema, self._declared = found, set()
            self._screen.preview(records.user_predictions or [], records.labels)
            if not found.is_numeric:
                self.user_model.preview(records)
            else:  # The user's numbers so far were no probabilities.
                self.user_model = UserModel(self.name, self.fields.score_classes)
                values = found.encoder.encode(records.features).values
                self._start_warm(NumericEngine(self.config, values))
            self._learn(found, records, output, is_warmup=True)
        else:
            for at, problem in enumerate(found):
                output.refused.append(Refusal(records.ids[at], records.sources(at), problem))

    def close_episode(self, cause: Records, output: StreamOutput) -> None:
        """The stream ends here, because of one record."""
        self.arrivals.close_episodes(cause, output)
        if self.engine and self.schema:
            self._report(self.schema, self.engine.close_episode(), cause, output)

    def _report(
        self, schema: Schema, found: EngineOutput, latest: Records, output: StreamOutput
    ) -> None:
        known = len(output.events), len(output.regions)
        self._reporter(schema).add(found, latest, output)
        if self.arrivals.told.faults:
            self.arrivals.told.leave_news(output, *known, latest, self.position)

    def predict(self, features: Features) -> list[Label | None]:
        """None while there is no model. Raises ValueError for a bad row."""
        if self.schema is None:
            return [None] * len(features)
        values = encode_strictly(self.schema.encoder, features)
        codes = self.engine.predict(values) if self.engine else np.full(len(values), -1)
        return self.schema.classes.decode(codes)

    def predict_proba(self, features: Features) -> Floats:
        """By class code; there are none while there is no model."""
        if self.is_numeric:
            raise ValueError(NO_CLASSES)
        if not (self.schema and self.engine):
            return np.empty((len(features), 0))
        values = encode_strictly(self.schema.encoder, features)
        return self.engine.predict_proba(values[:, : len(self.origin())])

    def final_model(self) -> ModelUpdate | None:
        """The model as it stands. Its ID ends in `final`, as a later version will differ."""
        if not (self.engine and self.engine.version and self.schema):
            return None
        reporter = self._reporter(self.schema)
        update = reporter.model_update(self.engine.publication("final"))
        update.id += "-final"
        return update

    def _reporter(self, schema: Schema) -> Reporter:
        return Reporter(self.id, schema, self.index, self.times, self.user_model)

    def _rows_to_end_warmup(self) -> int:
        return max(self.config.warmup - len(self.warmup.held), 1)

    def _learn(
        self,
        schema: Schema,
        records: Records,
        output: StreamOutput,
        unlabelled: UnlabelledRecords | None = None,
        is_warmup: bool = False,
    ) -> None:
        start, tell = self.index.end, partial(self._tell, output)
        problems: dict[int, Problem] = {}
        predictions, all_marks, terms = [], b"", b""
        for segment in schema.segments(records.features, records.labels, problems, tell, self):
            if self.weights and len(self.index.class_weights) < len(schema.classes.labels):
                self._weigh_codes()
            if self.engine and schema.encoder.late_columns:
                self.engine.add_late_columns(schema.encoder.late_columns)
            learnt = records.take(segment.rows)
            if not schema.is_numeric:
                errors = self.user_model.learn(learnt, self.position, self.weights, output)
                self._errors = errors and errors.since(self.config.warmup)
            if unlabelled:
                found = self._learn_and_predict(schema, segment, records, unlabelled)
            else:
                found = self._run_engine(segment, learnt)
            if isinstance(self.engine, NumericEngine):
                codes, marks = found.predictions, bytes(len(segment.rows))
                terms += self.engine.error_terms().tobytes()
                while self.engine.releases:
                    tell("info", "new_release", RELEASE.format(self.engine.releases.pop(0)))
            else:
                if theirs := learnt.user_predictions:
                    theirs = self._screen.screened(theirs, schema.classes, tell)
                    learnt = learnt._replace(user_predictions=theirs)
                codes, marks = scored(schema.classes, learnt, found.predictions, segment.codes)
            self.times.add(learnt.times, self.position, len(marks))
            self.index.add(learnt.ids, marks, segment.codes)
            predictions += schema.classes.decode(codes)
            all_marks += marks
            if found.readings or found.transitions or found.publications:
                self._report(schema, found, learnt, output)
            if self.engine and self.index.is_bloated:
                self.index.keep_only(self.engine.retained())

        if problems:
            for earlier, (at, problem) in enumerate(sorted(problems.items())):
                position = start + at - earlier if not is_warmup else None
                refusal = Refusal(records.ids[at], records.sources(at), problem, position)
                output.refused.append(refusal)
            records = records.take([at for at in range(len(records.ids)) if at not in problems])
        if count := len(predictions):
            late = (bool(each and each.label) for each in records.arrivals or ())
            output.applied += count + sum(late)
            offsets, origins = records.places()
            columns = records.ids, records.labels, predictions, all_marks, records.order
            positions = range(start, start + count)
            run = Predictions(self.name, positions, offsets, *columns, records.times, origins)
            output.runs.append(run._replace(error_terms=terms) if terms else run)

    def _learn_and_predict(
        self, schema: Schema, segment: Segment, records: Records, unlabelled: UnlabelledRecords
    ) -> EngineOutput:
        """Learn a segment, and predict the unlabelled records up to the next one."""
        is_last = segment.end == len(records.offsets)
        rows = unlabelled.advance(math.inf if is_last else records.order[segment.end])
        learnt, turns = records.take(segment.rows), unlabelled.records.order
        if not rows:
            return self._run_engine(segment, learnt)
        positions = self.position + np.searchsorted(learnt.order, pick(turns, rows))
        values = unlabelled.values(rows, schema.encoder)
        none = np.full(len(rows), np.nan if schema.is_numeric else -1)
        between = UnlabelledRows(values, positions, none)
        arrivals = unlabelled.records.arrivals
        found = self._run_engine(segment, learnt, between, pick(arrivals, rows) if arrivals else ())
        unlabelled.set_predictions(rows, schema.classes.decode(between.predictions))
        return found

    def _run_engine(
        self,
        segment: Segment,
        rows: Records,
        between: UnlabelledRows | None = None,
        arrivals: Sequence[Arrival | None] = (),
    ) -> EngineOutput:
        if isinstance(self.engine, NumericEngine):
            return self.engine.learn_numbers(segment.values, given_with(rows, arrivals), between)
        if self.engine:
            return self._feed(self.engine, segment.values, segment.codes, between)
        if segment.rows:
            self.warmup.encoded.append((segment.values.copy(), segment.codes))
        if not segment.rows or self.position + len(segment.rows) < self.config.warmup:
            return EngineOutput(np.full(len(segment.rows), -1))
        (values, codes), self.warmup.encoded = self.warmup.encoded_rows(), []
        config = replace(
            self.config, warmup=max(self.config.warmup, self.position + 1)
        )  # if lowered
        engine = self._start_warm(Engine(config, values[: config.warmup]))
        found = self._feed(engine, values, codes, between)
        found.predictions = found.predictions[self.position :]
        return found

    def _start_warm(self, engine: Engine) -> Engine:
        suspended = self.warmup.suspended
        self._start(engine).suspend_detection(suspended and engine.config.warmup + suspended)
        return engine

    def _feed(
        self, engine: Engine, values: Floats, codes: Ints, between: UnlabelledRows | None
    ) -> EngineOutput:
        monitor = engine.parts.monitor
        if self._errors and len(self._errors.risks):
            monitor.add_scores(self._errors)
        found = engine.learn(values, codes, between)
        if monitor.scores:
            monitor.scores.forget()
        return found

    def _start(self, engine: Engine) -> Engine:
        self.engine, engine.timer = engine, self._timer or engine.timer
        engine.weigh(self.index.class_weights)
        return engine

    def _say_task_is_kept(self, output: StreamOutput) -> None:
        kept, other = ("regression", "classification")[:: 1 if self.is_numeric else -1]
        if self.fields.task == other and "task_kept" not in self._failures:
            self._failures.append("task_kept")
            text = f"task is now {other}, but this stream began with {kept}, and keeps that."
            self._tell(output, "warning", "task_kept", f"{text} To change it, reset the stream.")

    def _say_unpredicted(self, unlabelled: UnlabelledRecords, output: StreamOutput) -> None:
        """Their dead letters come only with their labels, which may be days away."""
        is_news = unlabelled.problems and "unpredicted" not in self._failures
        if is_news and unlabelled.records.arrivals:
            self._failures.append("unpredicted")
            at, problem = min(unlabelled.problems.items())
            name = quoted(unlabelled.records.ids[at])
            text = f"Record {name} waits with no prediction, as {problem.detail}. More may follow."
            self._tell(output, "warning", "unpredicted", text)

    def _tell(self, output: StreamOutput, level: Level, code: str, text: str) -> None:
        output.notices.append(Notice(self.id.stream, level, code, text))

    def state(self) -> tuple[State, Any, Any]:
        """Plain data: all but the two windows, and then w_p and w_c."""
        engine, w_p, w_c = self.engine.state() if self.engine else (None, None, None)
        retained = self.engine.retained() if self.engine else np.arange(self.position)
        state = {
            "warmup": self.warmup.state(),
            "failures": list(self._failures),
            "declared": sorted(self._declared),
            "screen": msgspec.to_builtins(self._screen),
            "user_model": self.user_model.state(),
            "weights": [list(pair) for pair in self.weights.items()],
            "index": self.index.state(retained),
            "times": self.times.state(),
            "schema": self.schema and self.schema.state(),
            "engine": engine,
            "arrivals": self.arrivals.state(),
        }
        return state, w_p, w_c

    def restore(self, state: State, w_p: Any, w_c: Any) -> bool:
        """Take up a state, under any settings but those that need a reset.

        Returns False if the choice of features keeps none of its columns. Then start afresh.
        """
        self.warmup.restore(state["warmup"])
        self.arrivals.restore(state["arrivals"])
        self._failures, self.weights = list(state["failures"]), dict(state["weights"])
        self._declared = set(state["declared"])
        self._screen = msgspec.convert(state["screen"], PredictionScreen)
        self.user_model.restore(state["user_model"])
        self.index = RowIndex(self.config.window, state["index"])
        self.times.restore(state["times"], self.position)
        if state["engine"]:
            kind = NumericEngine if state["schema"]["is_numeric"] else Engine
            self._start(kind.from_state(self.config, state["engine"], w_p, w_c))
        if state["schema"]:
            self.schema, earlier = Schema.from_state(state["schema"], self.fields)
            self._weigh_codes()
            if earlier.choice() != self.fields.choice():
                return self._reselect(self.schema, earlier)
        return True

    def _reselect(self, schema: Schema, earlier: FeatureConfig) -> bool:
        stored, encoder = self.stored_values(), schema.encoder
        fields = reselect(encoder, earlier, grown(stored, len(stored), encoder.width))
        return Evolution(*schema, lambda *notice: None, self).rearrange(fields)

    def _declare(self, categorical: frozenset[str]) -> None:
        if self.schema:
            self.schema.evidence.declare(categorical, self.schema.encoder)
        else:
            self._declared |= categorical

    # What the schema needs of a learner: see `Learnt`.

    @property
    def marks_gaps(self) -> bool:
        return not self.config.is_paper

    def stored_values(self) -> Floats:
        if self.engine:
            return self.engine.stored_rows().values
        return self.warmup.encoded_rows()[0] if self.warmup.encoded else np.empty((0, 0))

    def held_codes(self) -> Ints:
        if self.engine:
            return held_codes(self.engine)
        return self.warmup.encoded_rows()[1] if self.warmup.encoded else np.empty(0, np.int64)

    def origin(self) -> Floats:
        return self.engine.parts.predictor.origin if self.engine else np.empty(0)

    def recode(self, recoding: Recoding) -> None:
        self.index.renumber(recoding.codes)
        if isinstance(self.engine, NumericEngine):
            self._start(self.engine.recoded(recoding))
        elif self.engine:
            self._start(refitted(self.engine, recoding))
        elif self.warmup.encoded:
            values, codes = self.warmup.encoded_rows()
            self.warmup.encoded = [(recoding.values(values), recoding.codes(codes))]
        self._weigh_codes()
