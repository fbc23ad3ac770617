"""A schema's review after each period: kinds that the evidence overturns, and what has gone."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from cmdrift.features.classes import Classes
from cmdrift.features.encoder import Encoder
from cmdrift.features.infer import STOPPED, Field
from cmdrift.features.layout import rows_set
from cmdrift.features.lifetimes import Lifetimes
from cmdrift.features.recode import Learnt
from cmdrift.features.rows import Block, Features, named, take
from cmdrift.features.values import is_text, to_category
from cmdrift.features.verdicts import recentred, revised
from cmdrift.numeric.arrays import Floats, Ints

PERIOD = 1000  # labelled rows, learnt or not
SAMPLE_EVERY, PROBE_EVERY = 10, 250  # rows; the second is a multiple of the first
FEWEST_SAMPLED = 50
YOUNG, RECHECK_EVERY = 6, 10  # periods
FEWEST_STALE = 8  # columns or classes that are worth a refit
MOST_IDLE_NAMES = 50
# A refit costs about as much as learning 10,000 rows. Each period earns one credit.
REFIT_COST, MOST_CREDIT = 20, 60


class Plan(NamedTuple):
    """What a review would change."""

    revised: dict[str, Field]
    fields: set[str]  # these go, as do the following
    columns: set[int]
    classes: set[int]


class Review(msgspec.Struct):
    """The evidence so far."""

    clock: int = 0
    period: int = 0
    credit: int = MOST_CREDIT
    fields: Lifetimes[str] = msgspec.field(default_factory=Lifetimes)
    columns: Lifetimes[int] = msgspec.field(default_factory=Lifetimes)  # categories and marks
    classes: Lifetimes[int] = msgspec.field(default_factory=Lifetimes)
    # The rest are of this period.
    learnt: int = 0
    samples: dict[str, list[Any]] = {}  # of the fields whose kind is in doubt
    probes: dict[str, list[Any]] = {}  # a few values of every field but the categories
    words: dict[str, dict[str, int]] = {}  # text in numeric fields
    labels: dict[str, int] = {}  # that found no room

    def observe(self, features: Features, rows: range) -> None:
        """Let the clock pass some rows of one period."""
        if -self.clock % SAMPLE_EVERY < len(rows):
            for every, gathered in ((SAMPLE_EVERY, self.samples), (PROBE_EVERY, self.probes)):
                if gathered and (due := rows[-self.clock % every :: every]):
                    _gather(take(features, list(due)), gathered)
        self.clock += len(rows)

    def count(self, values: Floats, indicators: Ints, codes: list[int]) -> None:
        """Note the categories, marks and classes of rows that are learnt."""
        self.learnt += len(codes)
        self.classes.count(codes)
        if len(indicators):
            self.columns.add(rows_set(np.ascontiguousarray(values), indicators).tolist())

    def end_period(self, encoder: Encoder, classes: Classes, runs: dict[str, int]) -> None:
        """`runs` holds the latest rows in which each feature had no value."""
        present = [name for name in encoder.used if runs.get(name, 0) < self.learnt]
        present += [n for n, values in self.probes.items() if values and n not in encoder.expected]
        self.fields.count(present)
        self.fields.end_period(self.period, encoder.fields)
        self.columns.end_period(self.period, encoder.indicators.tolist())
        self.classes.end_period(self.period, range(len(classes.labels)))

    def plan(self, encoder: Encoder, classes: Classes, declared: set[str], learnt: Learnt) -> Plan:
        """All that is due, if any of it is worth a refit."""
        stale_columns = self.columns.stale(self.period)
        changes = self._revisions(encoder, stale_columns, declared, learnt)
        stale_names = self.fields.stale(self.period) - changes.keys()
        fields = {name for name in stale_names if encoder.fields[name].used}
        freed = sum(len(encoder.fields[name].columns) for name in fields)
        is_worth = bool(changes) or freed >= encoder.width / 10

        columns = self.columns.scarce(stale_columns) | stale_columns.intersection(encoder.marks)
        for field in encoder.fields.values():
            if field.kind == "category" and not encoder.has_room(field):
                columns |= (own := stale_columns.intersection(field.columns))
                is_worth |= len(own) >= max(len(field.columns) / 4, 1)
        is_worth |= len(columns) >= max(FEWEST_STALE, encoder.width / 5)

        owners = [field for field in encoder.fields.values() if field.columns]
        if owners and all(f.name in fields or columns.issuperset(f.columns) for f in owners):
            fields.discard(owners[0].name)  # the learners need one column
            columns.discard(owners[0].columns[0])

        codes = self.classes.stale(self.period)
        codes = codes if classes.is_full else self.classes.scarce(codes)
        if codes:
            codes.difference_update(learnt.held_codes().tolist())
        is_worth |= len(codes) >= (1 if classes.is_full else FEWEST_STALE)

        if not is_worth or self.credit < REFIT_COST:
            return Plan({}, set(), set(), set())
        return Plan(changes, fields, columns, codes)

    def surviving(self, encoder: Encoder, plan: Plan) -> list[Field]:
        """The fields after a plan. The names of a few that stopped stay, in case they return."""
        idle = {name for name in self.fields.stale(self.period) if not encoder.fields[name].used}
        gone = (idle | plan.fields) - plan.revised.keys()
        fields = []
        for name, field in encoder.fields.items():
            if name in gone and len(gone) > MOST_IDLE_NAMES:
                continue
            if name in plan.fields:
                field = Field(name, "unseen", STOPPED)
            elif field.kind == "boolean" and not set(self.probes.get(name, ())) <= {0, 1}:
                is_number = not any(isinstance(value, str) for value in self.probes[name])
                field = replace(field, kind="number") if is_number else field
            fields.append(plan.revised.get(name, field))
        return fields

    def begin_period(self, encoder: Encoder, declared: set[str]) -> None:
        self.period, self.learnt = self.clock // PERIOD, 0
        self.credit = min(self.credit + 1, MOST_CREDIT)
        unfinished = {
            n: values for n, values in self.samples.items() if len(values) < FEWEST_SAMPLED
        }
        self.samples = {
            name: unfinished.get(name, [])
            for name, field in encoder.fields.items()
            if self._is_in_doubt(field, encoder, declared, name in unfinished)
        }
        self.probes = {n: [] for n, field in encoder.fields.items() if field.kind != "category"}
        self.words, self.labels = {}, {}

    def age(self, name: str) -> int:
        """Periods since a field took its kind."""
        return self.period - self.fields.known[name].first if name in self.fields.known else 0

    def forget(self, name: str) -> None:
        """What was gathered about a field is of its former kind."""
        for gathered in (self.samples, self.probes, self.words, self.fields.known):
            gathered.pop(name, None)

    def _is_in_doubt(
        self, field: Field, encoder: Encoder, declared: set[str], is_due: bool
    ) -> bool:
        is_due |= self.age(field.name) < YOUNG or self.period % RECHECK_EVERY == 0
        if field.kind == "category":
            if encoder.is_declared(field.name, declared):
                return False
            has_numbers = not all(isinstance(category, str) for category in field.categories)
            return has_numbers or (is_due and not encoder.has_room(field))
        if field.used:
            return field.name in self.words or (is_due and bool(field.categories))
        return is_due and field.is_left_out_by_guess

    def _revisions(
        self, encoder: Encoder, stale: set[int], declared: set[str], learnt: Learnt
    ) -> dict[str, Field]:
        found: dict[str, Field | None] = {}
        origin = learnt.origin().tolist()
        for name, values in self.probes.items():
            field = encoder.fields[name]
            if field.used and field.columns[0] < len(origin):
                found[name] = recentred(field, values, origin[field.columns[0]])
        for name, values in self.samples.items():
            if len(values) >= FEWEST_SAMPLED and name not in declared:
                field = encoder.fields[name]
                pairs = zip(field.categories, field.columns, strict=False)
                has_text = any(is_text(each) and column not in stale for each, column in pairs)
                found[name] = revised(field, values, has_text, encoder.config) or found.get(name)
        return {name: new for name in encoder.fields if (new := found.get(name))}


def _gather(features: Features, gathered: dict[str, list[Any]]) -> None:
    if isinstance(features, Block):
        columns = dict(zip(features.names, features.numbers.T.tolist(), strict=True))
        columns |= features.others
    else:
        rows = list(map(named, features))
        columns = {name: [row.get(name) for row in rows] for name in gathered}
    for name, values in gathered.items():
        values += (each for each in map(to_category, columns.get(name, ())) if each is not None)
