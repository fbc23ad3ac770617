"""One stream's way from records to results: warm up, encode, run the engine, and report."""

from functools import partial
from typing import Any

import msgspec
import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.config.method import Config
from cmdrift.engine.loop import Engine
from cmdrift.engine.monitor import Timer
from cmdrift.engine.output import EngineOutput
from cmdrift.features.evolution import Evolution
from cmdrift.features.numbers import NO_CLASSES
from cmdrift.features.reselect import reselect
from cmdrift.features.rows import Block, Features
from cmdrift.features.schema import Schema, infer_schema
from cmdrift.features.strict import encode_strictly
from cmdrift.features.values import Problem
from cmdrift.numeric.arrays import Floats, State, grown
from cmdrift.regression.engine import NumericEngine
from cmdrift.regression.errors import Errors
from cmdrift.results import Label, ModelUpdate, Predictions
from cmdrift.stream.arrivals import Arrivals
from cmdrift.stream.host import EngineHost
from cmdrift.stream.index import RowIndex
from cmdrift.stream.notices import Notices
from cmdrift.stream.numbers import RELEASE
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.records import NO_RECORDS, Records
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
        self.config, self.fields, self.id = config, fields, stream_id
        self.warmup, self.times = WarmUp(), RowTimes(config.window)
        self.arrivals = Arrivals(config, fields, stream_id)
        self.user_model = UserModel(stream_id.stream, fields.score_classes)
        self.host = EngineHost(config, self.warmup, timer)
        self._notices, self._screen = Notices(stream_id.stream), PredictionScreen()
        self._declared: set[str] = set()  # as categories, until there is a schema to know it

    @property
    def name(self) -> str:
        return self.id.stream

    @property
    def schema(self) -> Schema | None:
        return self.host.schema

    @property
    def engine(self) -> Engine | None:
        return self.host.engine

    @property
    def index(self) -> RowIndex:
        return self.host.index

    @property
    def weights(self) -> dict[str, float]:
        return self.host.weights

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
            self._notices.check_task(self.fields.task, self.is_numeric, output)
            rest = labelled.take(range(done, total)) if done else labelled
            self._learn(self.schema, rest, output, unlabelled)
        if unlabelled:
            run, end = unlabelled.run(self.name), self.arrivals.position
            if self.is_unlabelled:
                run = run._replace(positions=range(end - len(run.ids), end))
                output.applied += len(run.ids)
            output.runs.append(run)
            self._notices.check_predicted(unlabelled, output)
            if not self.is_numeric:
                self.user_model.observe(unlabelled.records, output)
            in_turn(output, *told)

    def plain_rows(self) -> int:
        """How many good rows without scores may go straight to the engine, for `account_for`."""
        schema, engine = self.schema, self.engine
        has_classes = self.fields.task in ("auto", "classification") and not self.is_numeric
        if not (schema and engine and engine.version and has_classes):
            return 0
        predictor = engine.parts.predictor
        sizes = schema.encoder.width, len(schema.classes.labels)
        is_abreast = (len(predictor.origin), predictor.classes) == sizes
        is_scored = self.user_model.is_followed or engine.parts.monitor.scores
        return schema.quiet_rows() if is_abreast and not is_scored else 0

    def account_for(self, records: Records, found: EngineOutput, output: StreamOutput) -> None:
        """All of `learn` but the engine's part, which gave `found`."""
        assert self.schema
        self._learn(self.schema, records, output, known=found)

    def suspend_detection(self, rows: int) -> None:
        """The next rows are a biased sample, and so were all before them."""
        self.host.suspend_detection(rows)

    def weigh(self, weights: dict[str, float]) -> None:
        """Say how many rows a row of each class stands for, by `class_key`. Others stand for 1.

        Detection takes the rows as they come. Predictions and all reported rates are weighted.
        """
        self.host.weigh(weights)

    def end_warmup(self, turn: int, output: StreamOutput) -> None:
        """Infer the schema from the held rows and learn them, or refuse them all."""
        if not self.warmup.held:
            return
        records, tell = self.warmup.release(turn), partial(self._notices.tell, output)
        rows = records.features, records.labels
        found = infer_schema(*rows, self.fields, self._declared, tell, self._notices.failures)
        if isinstance(found, Schema):
            self._declared = set()
            self.host.take_up(found, records)
            self._screen.preview(records.user_predictions or [], records.labels)
            if not found.is_numeric:
                self.user_model.preview(records)
            else:  # The user's numbers so far were no probabilities.
                self.user_model = UserModel(self.name, self.fields.score_classes)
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
        schema, engine = self.host.schema, self.host.engine
        if schema and schema.is_numeric:
            raise ValueError(NO_CLASSES)
        if not (schema and engine):
            return np.empty((len(features), 0))
        values = encode_strictly(schema.encoder, features)
        return engine.predict_proba(values[:, : len(self.host.origin())])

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
        known: EngineOutput | None = None,
    ) -> None:
        host, start, tell = self.host, self.index.end, partial(self._notices.tell, output)
        problems: dict[int, Problem] = {}
        predictions, all_marks, terms = [], b"", b""
        for segment in schema.segments(records.features, records.labels, problems, tell, host):
            host.follow(schema)
            learnt, errors = records.take(segment.rows), None
            if not schema.is_numeric:
                errors = self.user_model.learn(learnt, self.position, self.weights, output)
            errors = errors and errors.since(self.config.warmup)
            found = known or host.learn(segment, records, errors, unlabelled)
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
            host.forget_ids()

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

    def state(self) -> tuple[State, Any, Any]:
        """Plain data: all but the two windows, and then w_p and w_c."""
        engine, w_p, w_c = self.engine.state() if self.engine else (None, None, None)
        retained = self.engine.retained() if self.engine else np.arange(self.position)
        state = {
            "warmup": self.warmup.state(),
            "failures": list(self._notices.failures),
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
        self._notices.failures = list(state["failures"])
        self._declared = set(state["declared"])
        self._screen = msgspec.convert(state["screen"], PredictionScreen)
        self.user_model.restore(state["user_model"])
        schema, earlier = None, self.fields
        if state["schema"]:
            schema, earlier = Schema.from_state(state["schema"], self.fields)
        self.host.restore(schema, state, w_p, w_c)
        self.times.restore(state["times"], self.position)
        if schema and earlier.choice() != self.fields.choice():
            return self._reselect(schema, earlier)
        return True

    def _reselect(self, schema: Schema, earlier: FeatureConfig) -> bool:
        stored, encoder = self.host.stored_values(), schema.encoder
        fields = reselect(encoder, earlier, grown(stored, len(stored), encoder.width))
        return Evolution(*schema, lambda *notice: None, self.host).rearrange(fields)

    def _declare(self, categorical: frozenset[str]) -> None:
        if self.schema:
            self.schema.evidence.declare(categorical, self.schema.encoder)
        else:
            self._declared |= categorical
