"""Every change to a schema after the warm-up, and what the user is told of it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from cmdrift.features.classes import Classes
from cmdrift.features.encoder import Encoder
from cmdrift.features.infer import (
    ENOUGH,
    Field,
    are_codes,
    describe,
    infer_field,
    is_dropped,
    listed,
)
from cmdrift.features.monitor import PATIENCE, STRETCH, FieldMonitor, Tell
from cmdrift.features.newcomers import Newcomer, Newcomers, Sighting
from cmdrift.features.recode import Learnt, rearranged, stored_numbers
from cmdrift.features.review import PERIOD, REFIT_COST, Plan, Review
from cmdrift.features.rows import Row, named
from cmdrift.features.values import Problem, class_key, first_lookalike, quoted, shown, to_category
from cmdrift.features.verdicts import MOST_WORDS, centred, outgrown
from cmdrift.results import Label

INSISTENT = 3  # times that a label must come in one period, to take the place of an idle class


class Evidence(msgspec.Struct):
    """All that may change the schema later."""

    review: Review = msgspec.field(default_factory=Review)
    newcomers: Newcomers = msgspec.field(default_factory=Newcomers)
    declared: set[str] = set()  # by the source, as categories
    overruled: set[str] = set()  # those of them that were taken for something else
    last_tag: int = -1  # of the latest label
    former_length: int | None = None  # of rows that come as lists
    odd_lists: tuple[int, int, int] = (0, 0, 0)  # their length, and the first and the next clock

    @property
    def is_due(self) -> bool:
        """Whether `Evolution.catch_up` has anything to do."""
        return self.review.clock // PERIOD > self.review.period or bool(self.overruled)

    def declare(self, names: frozenset[str], encoder: Encoder) -> None:
        for name in names - self.declared:
            field = encoder.fields.get(name)
            is_guessed = field and field.kind not in ("category", "unseen")
            if is_guessed and not is_dropped(name, encoder.config):
                self.overruled.add(name)
            self.declared.add(name)


class Demand(NamedTuple):
    """What one row asks of the schema, other than new categories."""

    length: int | None = None
    joining: dict[str, Newcomer] | None = None
    words: dict[str, str] | None = None  # by numeric field; they are to count as missing
    suspect: Field | None = None  # a numeric field whose text may be one more code


class Evolution(NamedTuple):
    encoder: Encoder
    classes: Classes
    monitor: FieldMonitor
    evidence: Evidence
    tell: Tell
    learnt: Learnt

    def note(self, row: Row, problem: Problem | None, sighting: Sighting) -> Demand | None:
        """Count what is odd about a row. The schema stays as it is."""
        encoder = self.encoder
        if isinstance(row, list) and encoder.length not in (None, len(row)):
            return self._note_length(len(row), sighting.clock)
        table = named(row)
        if problem and problem.field is not None:
            return self._note_text(table)
        # A row of unknown fields alone is how a renaming of all of them begins.
        names = encoder.new_fields(table)
        joining = self.evidence.newcomers.meet(table, names, sighting, encoder.config)
        return Demand(joining=joining) if joining else None

    def adapt(self, row: Row, demand: Demand | None) -> bool:
        """Meet a row's demand, and take up its new categories. Returns whether anything changed."""
        length, joining, words, suspect = demand or Demand()
        if length is not None:
            self._change_length(length)
        if joining:
            self._add_fields(joining)
        if words:
            self._accept_words(words)
        if suspect:
            numbers = stored_numbers(suspect, self.encoder, self.learnt)
            if not (are_codes(numbers) and self._revise([self._as_categories(suspect)])):
                return bool(words)
        return self._add_categories(named(row)) or demand is not None

    def is_insistent(self, label: Any, refusal: Problem) -> bool:
        """Count a refused label. IDs and measurements don't come again, and a true class does."""
        if refusal.cause != "too_many_classes":
            return False
        counts, key = self.evidence.review.labels, class_key(label)
        counts[key] = counts.get(key, 0) + 1
        return counts[key] % INSISTENT == 0

    def has_spare_class(self) -> bool:
        """Classes that are idle or came only once don't count, though a review must remove them."""
        review, classes = self.evidence.review, self.classes
        repeated = np.flatnonzero(np.bincount(self.learnt.held_codes()) > 1).tolist()
        live = sum(review.classes.is_recent(code, review.period) for code in repeated)
        return live < classes.limit and len(classes.labels) < 2 * classes.limit

    def add_class(self, label: Label) -> int:
        code = self.classes.add(label)
        self._check_spelling("The label", self.classes.labels)
        return code

    def catch_up(self) -> None:
        """Follow new declarations, and hold the review if a period has ended."""
        evidence, fields = self.evidence, self.encoder.fields
        if names := sorted(evidence.overruled):
            evidence.overruled = set()
            self._revise([self._as_categories(fields[name]) for name in names if name in fields])
        if evidence.review.clock // PERIOD > evidence.review.period:
            self._review()

    def rearrange(
        self, fields: list[Field], columns: Iterable[int] = (), codes: Iterable[int] = ()
    ) -> bool:
        """Take new fields, less some columns and classes. Refuses to leave no column."""
        encoder, classes, review = self.encoder, self.classes, self.evidence.review
        kept = sorted(set(range(len(classes.labels))).difference(codes))
        fields, recoding = rearranged(encoder, fields, kept, set(columns), self.learnt.marks_gaps)
        if not recoding.width:
            return False
        earlier = encoder.fields
        encoder.set_fields(fields)
        for name, field in earlier.items():
            now = encoder.fields.get(name)
            if now is None or (now.kind not in (field.kind, "unseen")):
                review.forget(name)
        self.monitor.keep_only(set(encoder.used))
        is_same = len(recoding.columns) == recoding.former_width == recoding.width
        if not is_same or len(kept) < len(classes.labels):
            classes.set_labels([classes.labels[code] for code in kept])
            review.columns.renumber({old: new for new, old in enumerate(recoding.columns)})
            review.classes.renumber({old: new for new, old in enumerate(kept)})
            self.learnt.recode(recoding)
        return True

    def _note_length(self, length: int, clock: int) -> Demand | None:
        evidence = self.evidence
        earlier, first, expected = evidence.odd_lists
        first = first if (earlier, expected) == (length, clock) else clock
        evidence.odd_lists = length, first, clock + 1
        is_lasting = length > 0 and clock + 1 - first >= PATIENCE
        return Demand(length=length) if is_lasting or length == evidence.former_length else None

    def _note_text(self, row: dict[str, Any]) -> Demand | None:
        misfits, counted = self.encoder.misfits(row), self.evidence.review.words
        # Text in several fields at once is a broken record, and says nothing of their kinds.
        suspect = misfits[0] if len(misfits) == 1 and misfits[0].name not in counted else None
        words = {}
        for field in misfits:
            counts, word = counted.setdefault(field.name, {}), str(to_category(row[field.name]))
            if word in counts or len(counts) < MOST_WORDS:
                counts[word] = counts.get(word, 0) + 1
                if counts[word] >= ENOUGH:
                    words[field.name] = word
        return Demand(words=words, suspect=suspect) if words or suspect else None

    def _change_length(self, length: int) -> None:
        was = self.evidence.former_length = self.encoder.length
        self.encoder.length = length
        text = f"Rows now have {length} values, where they had {was}."
        self._warn("schema_changed", f"{text} They are read by place: did any value move?")

    def _add_fields(self, joining: dict[str, Newcomer]) -> None:
        config, declared = self.encoder.config, self.evidence.declared
        fields = [
            centred(infer_field(name, newcomer.values, config, declared), newcomer.values)
            for name, newcomer in joining.items()
        ]
        self.encoder.add_fields(fields, marks_presence=self.learnt.marks_gaps)
        for name in joining:
            self.evidence.review.probes.pop(name, None)
        text = f"The records have new fields. {describe(fields)}"
        if gone := self.monitor.untold(self.monitor.absent(PATIENCE // 2)):
            text += f" Meanwhile {listed(gone)} stopped coming: was it renamed?"
        self.monitor.untold(f.name for f in fields if f.used and joining[f.name].is_rare)
        self._warn("schema_changed", text)

    def _accept_words(self, words: dict[str, str]) -> None:
        fields = dict(self.encoder.fields)
        for name, word in words.items():
            accepted = [*fields[name].categories, word][-MOST_WORDS:]
            fields[name] = replace(fields[name], categories=accepted)
        self.encoder.set_fields(list(fields.values()))
        found = listed([f"{quoted(word)} in {name}" for name, word in words.items()])
        self._warn("text_in_number", f"Text keeps coming in a number: {found}. It is now missing.")

    def _add_categories(self, row: dict[str, Any]) -> bool:
        encoder, declared = self.encoder, self.evidence.declared
        grown = encoder.add_categories(row)
        for field in grown:
            self._check_spelling(quoted(field.name), field.categories)
        guessed = (field for field in grown if not encoder.is_declared(field.name, declared))
        age = self.evidence.review.age
        turned = (outgrown(field, age(field.name) > 1, encoder.config) for field in guessed)
        if numbers := list(filter(None, turned)):
            self._revise(numbers)
        kept = (encoder.fields[field.name] for field in grown)
        if full := [f.name for f in kept if f.kind == "category" and not encoder.has_room(f)]:
            text = f"No room for more categories of {listed(full)}: new ones will count as one."
            self._warn("category_limit", f"{text} See max_categories and max_features.")
        return bool(grown)

    def _as_categories(self, field: Field) -> Field:
        numbers = stored_numbers(field, self.encoder, self.learnt) if field.used else []
        codes = list(dict.fromkeys(numbers))[: self.encoder.config.max_categories]
        codes = list(map(bool, codes)) if field.kind == "boolean" and {0, 1} >= {*codes} else codes
        return Field(field.name, "category", categories=codes)

    def _revise(self, revised: list[Field]) -> bool:
        by_name = {field.name: field for field in revised}
        is_done = self.rearrange([by_name.get(n, f) for n, f in self.encoder.fields.items()])
        if is_done:
            self._tell_of_revision(revised)
        return is_done

    def _review(self) -> None:
        encoder, evidence, review = self.encoder, self.evidence, self.evidence.review
        review.end_period(encoder, self.classes, self.monitor.runs)
        plan = review.plan(encoder, self.classes, evidence.declared, self.learnt)
        fields, gone = review.surviving(encoder, plan), self._described(plan)
        is_changed = any(plan) or fields != list(encoder.fields.values())
        if is_changed and self.rearrange(fields, plan.columns, plan.classes) and any(plan):
            review.credit -= REFIT_COST
            self._tell_of_revision(list(plan.revised.values()))
            if gone:
                self._warn("made_room", f"Forgetting what has not come for long: {gone}.")
        evidence.newcomers.forget_before(review.clock - PERIOD)
        if len(evidence.declared) > 4 * encoder.config.max_features:
            evidence.declared &= encoder.fields.keys()
        self.monitor.tell_of_crowd(evidence.newcomers.crowd(), self.tell)
        if review.clock % STRETCH == 0:
            self.monitor.notices = {}
        review.begin_period(encoder, evidence.declared)

    def _described(self, plan: Plan) -> str:
        if not any(plan):
            return ""
        fields = self.encoder.fields.values()
        staying = (f for f in fields if f.name not in plan.fields and f.name not in plan.revised)
        owners = (f for f in staying if f.kind == "category" and plan.columns & {*f.columns})
        parts = {
            "the fields": [field.name for field in fields if field.name in plan.fields],
            "some categories of": [field.name for field in owners],
            "the classes": [shown(self.classes.labels[code]) for code in sorted(plan.classes)],
        }
        return "; ".join(f"{what} {listed(names, 5)}" for what, names in parts.items() if names)

    def _tell_of_revision(self, fields: list[Field]) -> None:
        if fields:
            self._warn("kind_changed", f"Later values differ from the first. {describe(fields)}")

    def _check_spelling(self, what: str, names: list[Label]) -> None:
        if (other := first_lookalike(names)) is not None:
            text = f"{what} is written both {quoted(other)} and {quoted(names[-1])}."
            self._warn("lookalike", f"{text} They are taken as different; if not, fix the data.")

    def _warn(self, code: str, text: str) -> None:
        self.monitor.warn(self.tell, code, text)
