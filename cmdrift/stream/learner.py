"""The course of one stream's labelled rows: held for the warm-up, then encoded and learnt."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.config.method import Config
from cmdrift.engine.loop import Asked, Engine
from cmdrift.engine.monitor import Timer
from cmdrift.engine.output import Findings
from cmdrift.features.classes import Classes, continuous_target
from cmdrift.features.encoder import Encoder
from cmdrift.features.infer import describe, listed, unmatched
from cmdrift.features.monitor import FieldWatch
from cmdrift.features.rows import Features, canonical, named, pick, row_at
from cmdrift.features.schema import Intake, Run
from cmdrift.features.strict import encode_strictly
from cmdrift.features.values import Problem
from cmdrift.numeric.arrays import Floats, Ints, State, grown
from cmdrift.results import Label, Level, ModelUpdate, Notice
from cmdrift.stream.index import USER_CORRECT, USER_SCORED, Ledger, marks_of
from cmdrift.stream.records import Examples, Questions
from cmdrift.stream.reporting import Origin, Report, Reporter


@dataclass
class Step(Report):
    """What came of some rows. Rows are counted from the oldest one that was being held."""

    start: int = 0  # position of the first row that was learnt
    settled: int = 0  # rows learnt or refused; any others are being held
    released: int = 0  # of those, how many were settled by the end of the warm-up
    problems: dict[int, Problem] = field(default_factory=dict)  # by row, of those refused
    predictions: list[Label | None] = field(default_factory=list)  # of those learnt
    marks: bytes = b""


class Course:
    def __init__(
        self, config: Config, fields: FeatureConfig, origin: Origin, timer: Timer | None = None
    ) -> None:
        self.config, self.fields, self.origin, self._timer = config, fields, origin, timer
        self.held: list[list[Any]] = []  # row, label, ID and the user's prediction
        self.intake: Intake | None = None
        self.engine: Engine | None = None
        self.ledger = Ledger(config.window)
        self._early: list[tuple[Floats, Ints]] = []  # encoded, but too few to start the engine
        self._told: list[str] = []

    def feed(self, examples: Examples, questions: Questions | None = None) -> Step:
        """Learn examples, or hold them for the warm-up, and answer each question in its turn."""
        step = Step(start=self.ledger.end)
        done, total = 0, len(examples.labels)
        while self.intake is None and done < total:
            stop = min(total, done + self.config.warmup - len(self.held))
            for at in range(done, stop):
                theirs = examples.user_predictions and examples.user_predictions[at]
                row = row_at(examples.features, at)
                self.held.append([row, examples.labels[at], examples.ids[at], theirs])
            done = stop
            if len(self.held) == self.config.warmup:
                self._settle(step)
        if self.intake and questions and (first := questions.following(range(done - 1, done))):
            encoded = self.intake.encoder.encode(first.features)
            first.fill_in(self._answers(self.intake, encoded.values), encoded.problems)
        if self.intake and done < total:
            if questions and done:
                questions = questions._replace(turns=[turn - done for turn in questions.turns])
            self._learn(self.intake, examples.take(range(done, total)), step, questions)
        return step

    def finish(self) -> Step:
        """End the warm-up early, with the rows that are held."""
        step = Step(start=self.ledger.end)
        if self.held:
            self._settle(step)
        return step

    def screen(self, features: Features) -> tuple[dict[int, Problem], bool]:
        """The problems of rows as questions, and whether new fields could change those."""
        if self.intake is None:
            return {}, True
        encoder = self.intake.encoder
        encoded = encoder.encode(features)
        new_fields = (encoder.new_fields(named(row_at(features, at))) for at in encoded.novel)
        lacks_features = any(problem.field is None for problem in encoded.problems.values())
        return encoded.problems, lacks_features or any(new_fields)

    def rows_to_next_schema(self) -> int:
        """The fewest examples that could bring a change of fields, with the last of them."""
        if self.intake is None:
            return self.config.warmup - len(self.held)
        return self.intake.watch.rows_to_next_field()

    def predict(self, features: Features) -> list[Label | None]:
        """None while there is no model. Raises ValueError for a bad row."""
        if self.intake is None:
            return [None] * len(features)
        return self._answers(self.intake, encode_strictly(self.intake.encoder, features))

    def final_model(self) -> ModelUpdate | None:
        """The model as it stands. Its ID ends in `final`, as a later version will differ."""
        if not (self.engine and self.intake):
            return None
        reporter = Reporter(
            self.origin, self.intake.encoder, self.intake.classes.labels, self.ledger
        )
        update = reporter.model_update(self.engine.publication("final"))
        update.id += "-final"
        return update

    def _settle(self, step: Step) -> None:
        """Infer the schema from the held rows and learn them, or refuse them all."""
        rows, labels, ids, theirs = map(list, zip(*self.held, strict=True))
        self.held = []
        classes = Classes([], self.fields.max_classes)
        bad = set(filter(classes.refusal, set(labels)))
        good = [at for at, label in enumerate(labels) if label not in bad]
        encoder = Encoder.infer(pick(rows, good), self.fields)
        schema = describe(encoder.fields.values())
        problem = continuous_target(pick(labels, good))
        if not problem and not encoder.used:
            detail = f"no field can serve as a feature. {schema}".rstrip(". ")
            problem = Problem("no_features", None, detail)
        if problem:
            for at, label in enumerate(labels, step.settled):
                step.problems[at] = classes.refusal(label) or problem
            step.settled += len(rows)
            if good and problem.cause not in self._told:
                self._told.append(problem.cause)
                self._tell(step, "error", problem.cause, f"Cannot learn: {problem.detail}.")
        else:
            self._tell(step, "info", "schema", schema)
            if unknown := unmatched(encoder.fields.values(), self.fields):
                text = f"The settings name {listed(unknown)}, but the warm-up had no such field."
                self._tell(step, "warning", "unknown_field", text)
            self.intake = Intake(encoder, classes, FieldWatch(self.fields))
            self._learn(self.intake, Examples(rows, labels, ids, theirs), step)
        step.released = step.settled

    def _learn(
        self, intake: Intake, examples: Examples, step: Step, questions: Questions | None = None
    ) -> None:
        problems: dict[int, Problem] = {}
        tell = partial(self._tell, step)
        for run in intake.admit(examples.features, examples.labels, problems, tell):
            if between := questions and questions.following(run.span):
                findings = self._advance_asking(intake, run, between)
            else:
                findings = self._advance(run)
            guesses, marks = _scored(intake.classes, examples, run, findings.predictions)
            self.ledger.add(pick(examples.ids, run.rows), marks)
            step.marks += marks
            step.predictions += self._labels(intake, guesses)
            if findings.readings or findings.transitions or findings.publications:
                labels = intake.classes.labels
                Reporter(self.origin, intake.encoder, labels, self.ledger).add(findings, step)
            if self.engine and self.ledger.is_bloated:
                self.ledger.keep_only(self.engine.retained())
        for at, problem in problems.items():
            step.problems[step.settled + at] = problem
        step.settled += len(examples.labels)

    def _answers(self, intake: Intake, values: Floats) -> list[Label | None]:
        if self.engine is None:
            return [None] * len(values)
        return self._labels(intake, self.engine.answer(values))

    def _advance_asking(self, intake: Intake, run: Run, questions: Questions) -> Findings:
        encoded = intake.encoder.encode(questions.features)
        positions = self.ledger.end + np.searchsorted(run.rows, questions.turns)
        asked = Asked(encoded.values, positions.tolist(), np.full(len(positions), -1))
        findings = self._advance(run, asked)
        questions.fill_in(self._labels(intake, asked.answers), encoded.problems)
        return findings

    def _advance(self, run: Run, asked: Asked | None = None) -> Findings:
        if self.engine:
            return self.engine.learn(run.values, run.codes, asked)
        if run.rows:
            self._early.append((run.values.copy(), run.codes))
        if self.ledger.end + len(run.codes) < self.config.warmup:
            return Findings(np.full(len(run.codes), -1))
        values, codes = self._early_rows()
        self._early = []
        self._start(engine := Engine(self.config, values[: self.config.warmup]))
        findings = engine.learn(values, codes, asked)
        findings.predictions = findings.predictions[self.ledger.end :]
        return findings

    def _early_rows(self) -> tuple[Floats, Ints]:
        width = self._early[-1][0].shape[1]
        padded = [grown(rows, len(rows), width) for rows, _ in self._early]
        return np.vstack(padded), np.concatenate([codes for _, codes in self._early])

    def _start(self, engine: Engine) -> None:
        self.engine = engine
        if self._timer:
            engine.timer = self._timer

    def _tell(self, step: Step, level: Level, code: str, text: str) -> None:
        step.notices.append(Notice(self.origin.stream, level, code, text))

    @staticmethod
    def _labels(intake: Intake, codes: Ints) -> list[Label | None]:
        labels = [*intake.classes.labels, None]  # the code -1 means no prediction
        return [labels[code] for code in codes.tolist()]

    def state(self) -> State:
        retained = self.engine.retained() if self.engine else np.arange(self.ledger.end)
        return {
            # MessagePack has no room for huge integers.
            "held": json.dumps([(canonical(row), *rest) for row, *rest in self.held]),
            "told": list(self._told),
            "early": list(self._early_rows()) if self._early else None,
            "ledger": self.ledger.state(retained),
            "engine": self.engine and self.engine.state(),
            "intake": self.intake
            and {
                "schema": self.intake.encoder.state(),
                "labels": list(self.intake.classes.labels),
                "watch": self.intake.watch.state(),
            },
        }

    def restore(self, state: State) -> None:
        self.held, self._told = json.loads(state["held"]), list(state["told"])
        self._early = [tuple(state["early"])] if state["early"] else []
        self.ledger = Ledger(self.config.window, state["ledger"])
        if state["engine"]:
            self._start(Engine.from_state(self.config, state["engine"]))
        if intake := state["intake"]:
            self.intake = Intake(
                Encoder.from_state(intake["schema"], self.fields),
                Classes(list(intake["labels"]), self.fields.max_classes),
                FieldWatch(self.fields, intake["watch"]),
            )


def _scored(classes: Classes, examples: Examples, run: Run, guesses: Ints) -> tuple[Ints, bytes]:
    """Our guesses and the ledger's marks. A row whose label was late is scored by its answer."""
    if examples.answers:
        given = {at: a.label for at, a in enumerate(pick(examples.answers, run.rows)) if a}
        guesses[list(given)] = _codes(classes, list(given.values()))
    marks = marks_of(guesses, run.codes)
    if examples.user_predictions:
        theirs = pick(examples.user_predictions, run.rows)
        marks[[guess is not None for guess in theirs]] += USER_SCORED
        marks[_codes(classes, theirs) == run.codes] += USER_CORRECT
    return guesses, marks.tobytes()


def _codes(classes: Classes, labels: list[Any]) -> Ints:
    return np.array([-1 if code is None else code for code in classes.codes(labels)], np.int64)
