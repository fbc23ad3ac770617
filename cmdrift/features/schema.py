"""A stream's fields and classes: inferred from the warm-up, and grown as later rows demand."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.features.classes import Classes, continuous_target
from cmdrift.features.encoder import Encoded, Encoder
from cmdrift.features.infer import describe, listed, unmatched
from cmdrift.features.monitor import PATIENCE, FieldMonitor
from cmdrift.features.rows import Features, named, pick, row_at, take
from cmdrift.features.values import Problem, first_lookalike, quoted
from cmdrift.numeric.arrays import Floats, Ints, State
from cmdrift.results import Label, Level

Tell = Callable[[Level, str, str], None]
"""Takes a notice's level, code and text."""

# A change of schema means encoding again what follows it, so encode this many rows at a time.
_CHUNK = 2048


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

    def state(self) -> State:
        return {
            "encoder": self.encoder.state(),
            "labels": list(self.classes.labels),
            "monitor": asdict(self.monitor),
            "choice": self.encoder.config.choice(),
        }

    @classmethod
    def from_state(cls, state: State, config: FeatureConfig) -> tuple[Self, FeatureConfig]:
        """The schema, and the choice of features that it was saved under."""
        encoder = Encoder.from_state(state["encoder"], config)
        classes = Classes(list(state["labels"]), config.max_classes)
        monitor = FieldMonitor(**deepcopy(state["monitor"]))
        return cls(encoder, classes, monitor), FeatureConfig(**state["choice"])

    def segments(
        self,
        features: Features,
        labels: list[Any],
        problems: dict[int, Problem],
        tell: Tell,
        marks_gaps: bool,
    ) -> Iterator[Segment]:
        """Yield the good rows in segments, and put the others in `problems`.

        The schema grows between segments, at exactly the row that demands it, so learn each one
        before asking for the next. There is at least one, and any may be empty. With
        `marks_gaps`, a number that goes missing gains a column that says so.
        """
        start, met = 0, -1
        if not labels:
            yield Segment([], 0, np.empty((0, self.encoder.width)), np.empty(0, np.int64))
        while start < len(labels):
            chunk = range(start, min(start + _CHUNK, len(labels)))
            encoded = self.encoder.encode(take(features, chunk))
            codes = self.classes.codes(pick(labels, chunk))
            odd = encoded.novel | encoded.problems.keys()
            if None in codes:
                odd.update(at for at, code in enumerate(codes) if code is None)
            gaps = encoded.missing if marks_gaps else None
            if gaps is not None:
                odd.update(np.flatnonzero(self.encoder.unmarked_gaps(gaps).any(axis=1)).tolist())
            done, end = 0, len(chunk)
            for at in sorted(odd):
                index = start + at
                label, problem = labels[index], encoded.problems.get(at)
                if codes[at] is None:
                    codes[at] = self.classes.code(label)
                    if codes[at] is None and (refusal := self.classes.refusal(label)):
                        problems[index] = refusal
                        continue
                # A row of unknown fields alone is how a renaming of all of them begins.
                if at in encoded.novel and index > met and (not problem or problem.field is None):
                    yield self._segment(encoded, codes, start, range(done, at), problems, tell)
                    done, met = at, index
                    if self._grow(named(row_at(features, index)), tell, marks_gaps):
                        end = at
                        break
                if problem:
                    problems[index] = problem
                    continue
                if gaps is not None and self.encoder.unmarked_gaps(gaps[at]).any():
                    yield self._segment(encoded, codes, start, range(done, at), problems, tell)
                    done, marks = at, self.encoder.add_marks(gaps, at)
                    encoded = encoded._replace(values=np.hstack([encoded.values, marks]))
                if codes[at] is None:
                    yield self._segment(encoded, codes, start, range(done, at), problems, tell)
                    done, codes[at] = at, self.classes.add(label)
                    _check_spelling("The label", self.classes.labels, tell)
            else:
                yield self._segment(encoded, codes, start, range(done, end), problems, tell)
            start += end

    def _segment(
        self,
        encoded: Encoded,
        codes: list[int | None],
        start: int,
        span: range,
        problems: dict[int, Problem],
        tell: Tell,
    ) -> Segment:
        kept = [at for at in span if start + at not in problems] if problems else span
        rows: range | list[int] = range(start + span.start, start + span.stop)
        where: slice | list[int] = slice(span.start, span.stop)
        if len(kept) < len(span):
            rows, where = [start + at for at in kept], list(kept)
        missing = None if encoded.missing is None else encoded.missing[where]
        for names in self.monitor.count_gaps(self.encoder.used, missing) if rows else ():
            text = f"No value for {listed(names)} in {PATIENCE} rows running. Rows are still used."
            tell("warning", "field_absent", text)
        truths = np.array(pick(codes, kept), np.int64)
        return Segment(rows, start + span.stop, encoded.values[where], truths)

    def _grow(self, row: dict[str, Any], tell: Tell, marks_gaps: bool) -> bool:
        """Take up a row's new fields and categories. Returns whether the schema changed."""
        if fields := self.monitor.meet(row, self.encoder.new_fields(row), self.encoder.config):
            self.encoder.add_fields(fields, marks_presence=marks_gaps)
            text = f"The records have new fields. {describe(fields)}"
            if gone := self.monitor.untold(self.monitor.absent(PATIENCE // 2)):
                text += f" Meanwhile {listed(gone)} stopped coming: was it renamed?"
            tell("warning", "schema_changed", text)
        grown = self.encoder.add_categories(row)
        for field in grown:
            _check_spelling(quoted(field.name), field.categories, tell)
        if full := [field.name for field in grown if not self.encoder.has_room(field)]:
            text = f"No room for more categories of {listed(full)}: new ones will count as one."
            tell("warning", "category_limit", f"{text} See max_categories and max_features.")
        return bool(fields or grown)


def infer_schema(
    features: Features, labels: list[Any], config: FeatureConfig, tell: Tell, failures: list[str]
) -> Schema | list[Problem]:
    """The schema of the warm-up rows, or else each one's problem. A new cause joins `failures`."""
    classes = Classes([], config.max_classes)
    bad = set(filter(classes.refusal, set(labels)))
    good = [at for at, label in enumerate(labels) if label not in bad]
    encoder = Encoder.infer([row_at(features, at) for at in good], config)
    description = describe(encoder.fields.values())
    problem = continuous_target(pick(labels, good))
    if not problem and not encoder.used:
        detail = f"no field can serve as a feature. {description}".rstrip(". ")
        problem = Problem("no_features", None, detail)
    if problem:
        if good and problem.cause not in failures:
            failures.append(problem.cause)
            tell("error", problem.cause, f"Cannot learn: {problem.detail}.")
        return [classes.refusal(label) or problem for label in labels]
    tell("info", "schema", description)
    if unknown := unmatched(encoder.fields.values(), config):
        text = f"The settings name {listed(unknown)}, but the warm-up had no such field."
        tell("warning", "unknown_field", text)
    return Schema(encoder, classes, FieldMonitor())


def _check_spelling(what: str, names: list[Label], tell: Tell) -> None:
    if (other := first_lookalike(names)) is not None:
        text = f"{what} is written both {quoted(other)} and {quoted(names[-1])}."
        tell("warning", "lookalike", f"{text} They are taken as different; if not, fix the data.")
