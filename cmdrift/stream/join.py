"""The label join: a record without a label is predicted, and waits for a label with its ID."""

from collections.abc import Iterator

import msgspec

from cmdrift.features.infer import listed
from cmdrift.features.rows import blank_rows, named, row_at
from cmdrift.features.values import MAX_TEXT, Problem, quoted
from cmdrift.numeric.arrays import State
from cmdrift.results import Level, Notice
from cmdrift.stream.label_pattern import LabelPattern, completes
from cmdrift.stream.learner import StreamLearner
from cmdrift.stream.output import Refusal, StreamOutput
from cmdrift.stream.records import Records, WaitingRecord, any_of
from cmdrift.stream.repeats import RecentRecords
from cmdrift.stream.unlabelled import UnlabelledRecords
from cmdrift.stream.waiting import JoinBuffer

# After this many records without a single label, say so at this level.
_UNLABELLED_ALERTS: dict[int, Level] = {100: "warning", 1000: "error"}
_EMPTY = Problem("no_features", None, "it has neither features nor a label")
_ORPHAN = Problem("orphan_label", None, "it has only a label, and no record with its ID is waiting")
_EXPIRED = Problem("label_expired", None, "its label did not come in time; see max_waiting")
_DUPLICATE = Problem("duplicate_id", None, "a later record without a label has the same ID")


class LabelJoin:
    """Stands in front of a learner, and gives it whole rows."""

    def __init__(self, learner: StreamLearner, max_waiting: int, label_path: str) -> None:
        self.learner, self.label_path = learner, label_path
        self.buffer = JoinBuffer(max_waiting)
        self._pattern = LabelPattern()
        self._recent = RecentRecords(not learner.config.is_paper, (learner.fields, max_waiting))

    def process(self, records: Records, output: StreamOutput) -> None:
        repeats = self._recent.repeats(records)
        has_bare_labels = isinstance(records.features, list) and not all(records.features)
        if not (
            self._pattern.may_be_late(records.ids) or has_bare_labels or None in records.labels
        ):
            records = _drop(records, repeats, output)
            self._pattern.unmatched += len(records.labels)
            self.learner.learn(records, output)
            return
        if repeats:  # A repeated label stays for now: a new record may wait under its ID.
            pairs = zip(records.offsets, records.labels, strict=True)
            records = _drop(records, repeats & {at for at, label in pairs if label is None}, output)
        unlabelled, is_certain = self._screen(records)
        if is_certain:
            self._join(records, unlabelled, repeats, output)
            return
        for part in self._while_fields_hold(records):
            if part is not records:
                unlabelled, _ = self._screen(part)
            self._join(part, unlabelled, repeats, output)

    def finish(self, output: StreamOutput) -> None:
        """The input has ended."""
        self.learner.end_warmup(output)
        if self.buffer.waiting and not self._pattern.has_labels and self._pattern.unlabelled < 1000:
            self._say_unlabelled("error", output)

    def state(self) -> State:
        pattern = msgspec.to_builtins(self._pattern, order="deterministic")
        return {"buffer": self.buffer.state(), "pattern": pattern, "recent": self._recent.state()}

    def restore(self, state: State) -> None:
        self.buffer.restore(state["buffer"])
        self._pattern = msgspec.convert(state["pattern"], LabelPattern)
        self._recent.restore(state["recent"])

    def _screen(self, records: Records) -> tuple[UnlabelledRecords, bool]:
        """Those without a label, and whether their problems hold whatever fields may be added."""
        rows = [at for at, label in enumerate(records.labels) if label is None]
        unlabelled, schema = UnlabelledRecords(records.take(rows)), self.learner.schema
        return unlabelled, not rows or (schema is not None and unlabelled.screen(schema.encoder))

    def _while_fields_hold(self, records: Records) -> Iterator[Records]:
        """Parts in which only the last record can change the fields. Apply each before the next."""
        ends = [at + 1 for at, label in enumerate(records.labels) if label is not None]
        start = labelled = 0
        while start < len(records.labels):
            labelled += self.learner.rows_to_next_field()
            stop = ends[labelled - 1] if labelled <= len(ends) else len(records.labels)
            yield records.take(range(start, stop))
            start = stop

    def _join(
        self,
        records: Records,
        unlabelled: UnlabelledRecords,
        repeats: set[int],
        output: StreamOutput,
    ) -> None:
        """Decide for each record whether it waits, completes another, or stands alone."""
        blank, row, learnt = blank_rows(records.features), 0, []
        joined: list[WaitingRecord | None] = []
        for at, (name, label) in enumerate(zip(records.ids, records.labels, strict=True)):
            if label is None:
                self._take_unlabelled(unlabelled, row, at in blank, output)
                row += 1
                continue
            waited = self._completed(records, at) if name in self.buffer.waiting else None
            if not waited and records.offsets[at] in repeats:
                output.repeats.append(name)
            elif not waited and self._is_orphan(records, at, at in blank):
                output.refused.append(Refusal(name, records.sources(at), _ORPHAN))
            else:
                learnt.append(at)
                joined.append(waited)
        labelled = _with_joined(records.take(learnt), joined)
        self.learner.learn(labelled, output, unlabelled if row else None)

    def _completed(self, records: Records, at: int) -> WaitingRecord | None:
        """Take out the waiting record of a labelled one's ID, if that is its label."""
        row, waiting = row_at(records.features, at), self.buffer.waiting[records.ids[at]]
        if not completes(row, waiting.row):
            return None
        self._pattern.note_joined(row, waiting.row)
        return self.buffer.pop(records.ids[at])

    def _is_orphan(self, records: Records, at: int, is_blank: bool) -> bool:
        """Whether a labelled record that completes none is a bare label."""
        pattern, features = self._pattern, records.features
        if is_blank:  # Flat formats cannot omit a field: their bare labels have empty ones.
            is_orphan = pattern.unlabelled > 0 or not row_at(features, at)
        else:
            is_orphan = pattern.expects_strays and pattern.is_bare_label(row_at(features, at))
        pattern.note_unmatched(records.ids[at])
        return is_orphan

    def _take_unlabelled(
        self, unlabelled: UnlabelledRecords, at: int, is_blank: bool, output: StreamOutput
    ) -> None:
        """Let a record wait, unless it has a problem."""
        records, pattern, buffer = unlabelled.records, self._pattern, self.buffer
        name, problem = records.ids[at], unlabelled.problems.get(at)
        if is_blank:
            unlabelled.problems[at] = _EMPTY
            return
        if problem and (problem.field or not pattern.lets_stranger_wait(name)):
            return
        if name in buffer.waiting:
            output.refused.append(Refusal(name, [buffer.pop(name).source], _DUPLICATE))
        theirs = records.user_predictions[at] if records.user_predictions else None
        waiting = WaitingRecord(records.sources(at)[0], row_at(records.features, at), theirs)
        unlabelled.waiting[at] = waiting
        buffer.add(name, waiting)
        pattern.note_waiting(waiting.row)
        if pattern.unlabelled in _UNLABELLED_ALERTS and not pattern.has_labels:
            self._say_unlabelled(_UNLABELLED_ALERTS[pattern.unlabelled], output)
        for oldest, expired in buffer.expire():
            output.refused.append(Refusal(oldest, [expired.source], _EXPIRED))

    def _say_unlabelled(self, level: Level, output: StreamOutput) -> None:
        latest = next(reversed(self.buffer.waiting.values()))
        fields = listed([name[:MAX_TEXT] for name in named(latest.row)])
        text = (
            f"None of {self._pattern.unlabelled:,} records has a label at "
            f"{quoted(self.label_path)}, so nothing is learnt. "
            f"Unless labels come later, set --label. The fields are {fields}."
        )
        output.notices.append(Notice(self.learner.id.stream, level, "no_labels", text))


def _drop(records: Records, repeats: set[int], output: StreamOutput) -> Records:
    output.repeats += records.ids_at(repeats)
    return records.without(repeats)


def _with_joined(labelled: Records, joined: list[WaitingRecord | None]) -> Records:
    """Late labels take the features, and the user's prediction, of the records that waited."""
    if not any(joined):
        return labelled
    rows = [each.row if each else row_at(labelled.features, at) for at, each in enumerate(joined)]
    theirs = list(labelled.user_predictions or [None] * len(joined))
    for at, each in enumerate(joined):
        if each and each.user_prediction is not None:
            theirs[at] = each.user_prediction
    return labelled._replace(features=rows, user_predictions=any_of(theirs), joined=joined)
