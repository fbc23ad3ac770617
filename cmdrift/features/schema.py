"""Decides which rows are fit to learn, and grows the schema and the classes as rows demand."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cmdrift.features.classes import Classes
from cmdrift.features.encoder import Encoded, Encoder
from cmdrift.features.infer import describe, listed
from cmdrift.features.monitor import PATIENCE, FieldWatch
from cmdrift.features.rows import Features, named, pick, row_at, take
from cmdrift.features.values import Problem, first_lookalike, quoted
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.results import Label, Level

Tell = Callable[[Level, str, str], None]
"""Takes a notice's level, code and text."""

# A change of schema means encoding again what follows it, so encode this many rows at a time.
_CHUNK = 2048


class Run(NamedTuple):
    """Good rows, between which the schema and the classes do not change."""

    span: range  # indices into what was admitted, of these rows and of the refused among them
    rows: range | list[int]
    values: Floats
    codes: Ints


class Intake(NamedTuple):
    encoder: Encoder
    classes: Classes
    watch: FieldWatch

    def admit(
        self, features: Features, labels: list[Any], problems: dict[int, Problem], tell: Tell
    ) -> Iterator[Run]:
        """Yield the good rows in runs, and put the others in `problems`.

        The schema grows between runs, at exactly the row that demands it, so learn each run
        before asking for the next.
        """
        start, met = 0, -1
        while start < len(labels):
            chunk = range(start, min(start + _CHUNK, len(labels)))
            encoded = self.encoder.encode(take(features, chunk))
            codes = self.classes.codes(pick(labels, chunk))
            odd = encoded.novel | encoded.problems.keys()
            if None in codes:
                odd.update(at for at, code in enumerate(codes) if code is None)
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
                    yield from self._run(encoded, codes, start, range(done, at), problems, tell)
                    done, met = at, index
                    if self._grow(named(row_at(features, index)), tell):
                        end = at
                        break
                if problem:
                    problems[index] = problem
                elif codes[at] is None:
                    yield from self._run(encoded, codes, start, range(done, at), problems, tell)
                    done, codes[at] = at, self.classes.add(label)
                    _check_spelling("The label", self.classes.labels, tell)
            yield from self._run(encoded, codes, start, range(done, end), problems, tell)
            start += end

    def _run(
        self,
        encoded: Encoded,
        codes: list[int | None],
        start: int,
        span: range,
        problems: dict[int, Problem],
        tell: Tell,
    ) -> Iterator[Run]:
        kept = [at for at in span if start + at not in problems] if problems else span
        whole = range(start + span.start, start + span.stop)
        rows: range | list[int] = whole
        where: slice | list[int] = slice(span.start, span.stop)
        if len(kept) < len(span):
            rows, where = [start + at for at in kept], list(kept)
        missing = None if encoded.missing is None else encoded.missing[where]
        for names in self.watch.count_gaps(self.encoder.used, missing) if rows else ():
            text = f"No value for {listed(names)} in {PATIENCE} rows running. Rows are still used."
            tell("warning", "field_absent", text)
        if span:
            yield Run(whole, rows, encoded.values[where], np.array(pick(codes, kept), np.int64))

    def _grow(self, row: dict[str, Any], tell: Tell) -> bool:
        """Take up a row's new fields and categories. Returns whether the schema changed."""
        if fields := self.watch.meet(row, self.encoder.new_fields(row)):
            self.encoder.add_fields(fields)
            text = f"The records have new fields. {describe(fields)}"
            if gone := self.watch.untold(self.watch.absent(PATIENCE // 2)):
                text += f" Meanwhile {listed(gone)} stopped coming: was it renamed?"
            tell("warning", "schema_changed", text)
        grown = self.encoder.add_categories(row)
        for field in grown:
            _check_spelling(quoted(field.name), field.categories, tell)
        if full := [field.name for field in grown if not self.encoder.has_room(field)]:
            text = f"No room for more categories of {listed(full)}: new ones will count as one."
            tell("warning", "category_limit", f"{text} See max_categories and max_features.")
        return bool(fields or grown)


def _check_spelling(what: str, names: list[Label], tell: Tell) -> None:
    if (other := first_lookalike(names)) is not None:
        text = f"{what} is written both {quoted(other)} and {quoted(names[-1])}."
        tell("warning", "lookalike", f"{text} They are taken as different; if not, fix the data.")
