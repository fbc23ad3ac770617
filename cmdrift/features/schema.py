"""A stream's fields and classes: inferred from the warm-up, and revised as later rows demand."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.features.classes import Classes, continuous_target, tag_of
from cmdrift.features.encoder import Encoded, Encoder
from cmdrift.features.evolution import Evidence, Evolution
from cmdrift.features.infer import describe, infer_fields, listed, unmatched
from cmdrift.features.monitor import PATIENCE, FieldMonitor, Tell
from cmdrift.features.newcomers import Sighting
from cmdrift.features.numbers import FEWEST_VALUES, Numbers, is_quantity, targets_of
from cmdrift.features.recode import Learnt
from cmdrift.features.review import PERIOD
from cmdrift.features.rows import Features, Row, named, pick, row_at, take
from cmdrift.features.values import Problem
from cmdrift.numeric.arrays import Floats, Ints, State

FEWEST_ENCODED = 16  # rows at once


class Segment(NamedTuple):
    """Good rows, between which the schema and the classes do not change."""

    rows: range | list[int]  # indices into what was given
    end: int  # the index at which the next segment begins
    values: Floats
    codes: Ints


class Schema(NamedTuple):
    encoder: Encoder
    classes: Classes
    monitor: FieldMonitor
    evidence: Evidence

    @property
    def is_numeric(self) -> bool:
        """Whether the labels are a number to predict."""
        return isinstance(self.classes, Numbers)

    def state(self) -> State:
        return {
            "encoder": self.encoder.state(),
            "labels": list(self.classes.labels),
            "is_numeric": self.is_numeric,
            "monitor": msgspec.to_builtins(self.monitor),
            "evidence": msgspec.to_builtins(self.evidence, order="deterministic"),
            "choice": self.encoder.config.choice(),
        }

    @classmethod
    def from_state(cls, state: State, config: FeatureConfig) -> tuple[Self, FeatureConfig]:
        """The schema, and the choice of features that it was saved under."""
        encoder = Encoder.from_state(state["encoder"], config)
        classes = Classes(list(state["labels"]), config.max_classes)
        classes = Numbers() if state["is_numeric"] else classes
        monitor = msgspec.convert(state["monitor"], FieldMonitor)
        evidence = msgspec.convert(state["evidence"], Evidence)
        return cls(encoder, classes, monitor, evidence), FeatureConfig(**state["choice"])

    def segments(
        self,
        features: Features,
        labels: list[Any],
        problems: dict[int, Problem],
        tell: Tell,
        learnt: Learnt,
    ) -> Iterator[Segment]:
        """Yield the good rows in segments, and put the others in `problems`.

        The schema changes between segments, at exactly the row that demands it, so learn each one
        before asking for the next. There is at least one, and any may be empty.
        """
        evolution, review = Evolution(*self, tell, learnt), self.evidence.review
        start, met, size = 0, -1, PERIOD
        if not labels:
            yield self._empty(0)
        while start < len(labels):
            if self.evidence.is_due:
                yield self._empty(start)
                evolution.catch_up()
            rows = range(start, min(start + min(size, PERIOD - review.clock % PERIOD), len(labels)))
            chunk = _Chunk(self, rows.start, take(features, rows), labels, problems, tell)
            end = len(rows)
            for at in chunk.odd_rows(learnt.marks_gaps):
                index, encoded = start + at, chunk.encoded
                label, problem = labels[index], encoded.problems.get(at)
                if chunk.codes[at] is None:
                    chunk.codes[at] = self.classes.code(label)
                is_new_class = chunk.codes[at] is None
                if is_new_class and index > met and (refusal := self.classes.refusal(label)):
                    if is_insistent := evolution.is_insistent(label, refusal):
                        yield chunk.segment_up_to(at)
                    if not (is_insistent and evolution.has_spare_class()):
                        problems[index] = refusal
                        continue
                if index > met and (problem or at in encoded.novel or at in encoded.uncoded):
                    met, row = index, row_at(features, index)
                    before = tag_of(labels[index - 1]) if index else self.evidence.last_tag
                    sighting = Sighting(review.clock + at, tag_of(label), before, bool(problem))
                    demand = evolution.note(row, problem, sighting)
                    if demand or (at in encoded.uncoded and not problem):
                        yield chunk.segment_up_to(at)
                        if evolution.adapt(row, demand):
                            end = at
                            break
                if problem:
                    problems[index] = problem
                    continue
                gaps = encoded.missing if learnt.marks_gaps else None
                if gaps is not None and self.encoder.unmarked_gaps(gaps[at]).any():
                    yield chunk.segment_up_to(at)
                    marks = self.encoder.add_marks(gaps, at)
                    chunk.encoded = encoded._replace(values=np.hstack([encoded.values, marks]))
                if is_new_class:
                    yield chunk.segment_up_to(at)
                    chunk.codes[at] = evolution.add_class(label)
            else:
                yield chunk.segment_up_to(end)
            review.observe(features, range(start, start + end))
            # After a change the rest of a chunk is encoded again, and changes come in bursts.
            start, size = start + end, min(FEWEST_ENCODED + 4 * end, PERIOD)
        if labels:
            self.evidence.last_tag = tag_of(labels[-1])

    def quiet_rows(self) -> int:
        """How many more rows make one segment and bring no notice, if none of them is odd."""
        if self.evidence.is_due:
            return 0
        longest = max((run for run in self.monitor.runs.values() if run < PATIENCE), default=0)
        return min(PERIOD - self.evidence.review.clock % PERIOD, PATIENCE - 1 - longest)

    def odd_rows(self, encoded: Encoded, marks_gaps: bool) -> set[int]:
        """Those that may be refused for their features, or may change the fields."""
        odd = encoded.novel.union(encoded.uncoded, encoded.problems)
        if marks_gaps and encoded.missing is not None:
            gaps = self.encoder.unmarked_gaps(encoded.missing)
            odd.update(gaps.nonzero()[0].tolist())
        return odd

    def _empty(self, end: int) -> Segment:
        return Segment([], end, np.empty((0, self.encoder.width)), np.empty(0, np.int64))


class _Chunk:
    """Rows that are encoded at once, and handed out in segments."""

    def __init__(
        self,
        schema: Schema,
        start: int,
        features: Features,
        labels: list[Any],
        problems: dict[int, Problem],
        tell: Tell,
    ) -> None:
        self._schema, self._start, self._problems, self._tell = schema, start, problems, tell
        self.encoded: Encoded = schema.encoder.encode(features)
        self.codes = schema.classes.codes(labels[start : start + len(features)])
        self._done = 0

    def odd_rows(self, marks_gaps: bool) -> list[int]:
        """Those that may be refused, or may change the schema."""
        odd = self._schema.odd_rows(self.encoded, marks_gaps)
        if None in self.codes:
            odd.update(at for at, code in enumerate(self.codes) if code is None)
        return sorted(odd)

    def segment_up_to(self, end: int) -> Segment:
        """The good rows since the last segment. They count as seen."""
        (encoder, _, monitor, evidence), start = self._schema, self._start
        span, self._done = range(self._done, end), end
        kept = [at for at in span if start + at not in self._problems] if self._problems else span
        rows: range | list[int] = range(start + span.start, start + span.stop)
        where: slice | list[int] = slice(span.start, span.stop)
        if len(kept) < len(span):
            rows, where = [start + at for at in kept], list(kept)
        values, codes = self.encoded.values[where], pick(self.codes, kept)
        if rows:
            missing = None if self.encoded.missing is None else self.encoded.missing[where]
            for names in monitor.count_gaps(encoder.used, missing):
                text = f"No value for {listed(names)} in {PATIENCE} rows running."
                monitor.warn(self._tell, "field_absent", f"{text} Rows are still used.")
            evidence.review.count(values, encoder.indicators, codes)
        return Segment(rows, start + end, values, np.array(codes, np.int64))


def infer_schema(
    features: Features,
    labels: list[Any],
    config: FeatureConfig,
    declared: set[str],
    tell: Tell,
    failures: list[str],
) -> Schema | list[Problem]:
    """The schema of the warm-up rows, or else each one's problem. A new cause joins `failures`."""
    classes = Classes([], config.max_classes)
    bad = set(filter(classes.refusal, set(labels)))
    good = [at for at, label in enumerate(labels) if label not in bad]
    rows, length = _of_usual_length(row_at(features, at) for at in good)
    fields, crowd = infer_fields(rows, config, declared)
    encoder = Encoder([], length, config)
    encoder.add_fields(fields)
    description = describe(fields)
    is_numeric, choice = _choose_task(pick(labels, good), take(features, good), encoder)
    problem = None if is_numeric else continuous_target(pick(labels, good))
    classes = Numbers() if is_numeric else classes
    if is_numeric and not any(code == 0 for code in classes.codes(labels)):
        problem = Problem("bad_label", None, "task is regression, but no label is a number")
    if not problem and not encoder.used:
        detail = f"no field can serve as a feature. {description}".rstrip(". ")
        problem = Problem("no_features", None, detail)
    if problem:
        if good and problem.cause not in failures:
            failures.append(problem.cause)
            tell("error", problem.cause, f"Cannot learn: {problem.detail}.")
        return [classes.refusal(label) or problem for label in labels]
    tell("info", "schema", description)
    if choice:
        tell("info", "task", choice)
    if unknown := unmatched(set().union(*map(named, rows)), config):
        text = f"The settings name {listed(unknown)}, but the warm-up had no such field."
        tell("warning", "unknown_field", text)
    schema = Schema(encoder, classes, FieldMonitor(), Evidence(declared=set(declared)))
    schema.monitor.tell_of_crowd(crowd, tell)
    schema.evidence.review.begin_period(encoder, declared)
    return schema


def _choose_task(labels: list[Any], features: Features, encoder: Encoder) -> tuple[bool, str]:
    """Whether the labels are a number to predict, and a note if that was a guess."""
    if encoder.config.task != "auto":
        return encoder.config.task == "regression", ""
    numbers = targets_of(labels)
    values = np.unique(numbers[~np.isnan(numbers)])
    if len(values) <= FEWEST_VALUES / 2:
        return False, ""
    seen = f"{len(values)} different values from {values[0]:,.6g} to {values[-1]:,.6g}"
    if is_quantity(labels, encoder.encode(features).values):
        advice = "If they are classes, set task to classification."
        return True, f"The label is taken as a number to predict ({seen}). {advice}"
    advice = "If it is a number to predict, set task to regression."
    return False, f"The label is taken as classes ({seen}). {advice}"


def _of_usual_length(given: Iterable[Row]) -> tuple[list[Row], int | None]:
    """Where most rows are lists, those of the commonest length, and that length."""
    rows = list(given)
    lengths = Counter(len(row) for row in rows if isinstance(row, list))
    if lengths.total() <= len(rows) / 2:
        return rows, None
    length = lengths.most_common(1)[0][0]
    return [row for row in rows if isinstance(row, dict) or len(row) == length], length
