"""What the label join does with each message. It knows only hashes, and writes down decisions."""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.stream.deadlines import begin_wait, end_waits, observe_time
from cmdrift.stream.fingerprints import BAD_LABEL, NO_LABEL
from cmdrift.stream.items import Item, Table, codes, integers
from cmdrift.stream.lateness import observe_label, observe_overdue
from cmdrift.stream.record_fields import STUDIED, least_unlikeness
from cmdrift.stream.waiting import (
    DEAD_LETTERED,
    LABELLED,
    NO_NOTE,
    SETTLED,
    UNLABELLED,
    WITHDRAWN,
    Queue,
    append,
    look_up,
    remove,
)

# After so many records without a single label, the user is warned, and then told of an error.
UNLABELLED_ALERTS = 100, 1000
# A backlog that falls due at once is spread over the next messages, so that no step is long.
_RELEASES_PER_MESSAGE, MOST_RELEASES = 8, 200_000
_LEAST_REMEMBERED, _MOST_REMEMBERED = 10_000, 1_000_000  # IDs of learnt rows: as many as wait
_NOTE_BITS = 2**31 - 1
SPARE_DECISIONS = 8  # more than one message sets off, before anything is released

MESSAGE = np.dtype(
    [
        ("hash", np.uint64),
        *integers("time", "label", "slot", "unlikeness"),  # `label` is its class's checksum
        *((name, bool) for name in ("is_repeat", "has_id", "is_blank", "has_fields")),
        ("is_label", bool),  # beyond doubt
        ("was_learnt", bool),  # as a record, by mistake
    ],
    align=True,
)
TALLY = np.dtype(integers("credit", "has_said_none_joined"))

# A decision's `kind`. It concerns the message `at`, or else entry `number` of the queue `place`.
(
    ENQUEUE,
    HOLD_LABEL,
    PASS_OVER,
    LEARN,  # The `detail` is the slot of its late label.
    REFUSE,  # The `detail` is the cause.
    SUSPEND,  # for `number` rows
    REPEAT,
    LATE_LABEL,
    CORRECTED_LABEL,
    SAY_UNLABELLED,  # of `number` records
    SAY_NONE_JOINED,
) = codes(11)
RECORDS, OVERDUE, EARLY_LABELS, BATCH = codes(4)
EMPTY, ORPHAN, EXPIRED, CROWDED_OUT, DUPLICATE, NO_CLASS = codes(6)
DECISION = np.dtype(integers("kind", "at", "place", "number", "detail"))
# The last message that was taken, or -1; and so far the decisions, labels, and those that joined.
CURSOR = np.dtype(integers("at", "decided", "labels", "joined"))
DONE, FULL, PAUSED, TO_STUDY = range(4)


class Join(NamedTuple):
    records: Queue
    # Without `label_wait`: records whose turn has passed. A note is the low bits of its number.
    overdue: Queue
    early_labels: Queue
    classes: Ints  # of the late labels, by slot
    kinds: Item  # as in `RecordFields`
    tally: Item
    clock: Item
    lateness: Item
    wait: int  # 0 without `label_wait`
    max_waiting: int
    has_default: bool
    cursor: Item
    decisions: Table


@kernel
def decide(join: Join, messages: Table, pauses: bool) -> int:
    """Go on from the cursor, and say why it stopped. It stops before a message's releases."""
    cursor, kinds, tally = join.cursor, join.kinds, join.tally
    while cursor.at < 0 or _release(join):
        if cursor.at + 1 >= len(messages):
            return DONE
        cursor.at += 1
        message, known = messages[cursor.at], kinds.unlabelled
        if message.label != NO_LABEL:
            _take_labelled(join, message)
        elif message.is_repeat:
            _mark(join, REPEAT)
        elif message.is_blank:
            _write(join, REFUSE, BATCH, cursor.at, EMPTY)
        else:
            _take_unlabelled(join, message)
        tally.credit = min(tally.credit + _RELEASES_PER_MESSAGE, MOST_RELEASES)
        if known < kinds.unlabelled <= STUDIED:
            return TO_STUDY
        if pauses:
            return PAUSED
    return FULL


@inner
def _write(join: Join, kind: int, place: int, number: int, detail: int) -> None:
    decision = join.decisions[join.cursor.decided]
    decision.kind, decision.at, decision.place = kind, join.cursor.at, place
    decision.number, decision.detail = number, detail
    join.cursor.decided += 1


@inner
def _mark(join: Join, kind: int) -> None:
    _write(join, kind, BATCH, join.cursor.at, NO_NOTE)


@inner
def _take_unlabelled(join: Join, message: Item) -> None:
    earlier, status = look_up(join.records, message.hash)
    if status == UNLABELLED:
        _refuse(join, join.records, RECORDS, earlier, DUPLICATE)
    earlier, status = look_up(join.overdue, message.hash)
    if status == UNLABELLED:
        _refuse(join, join.overdue, OVERDUE, earlier, DUPLICATE)
    number = _enqueue(join, message, UNLABELLED)
    early, status = look_up(join.early_labels, message.hash)
    if status == LABELLED:
        _complete(join, number, remove(join.early_labels, early, SETTLED, 0))
    kinds = join.kinds
    kinds.unlabelled += message.has_id
    has_labels = kinds.has_joined + kinds.labelled + join.early_labels.counts.end > 0
    if number + 1 in UNLABELLED_ALERTS and not (has_labels or join.wait > 0):
        _write(join, SAY_UNLABELLED, BATCH, number + 1, NO_NOTE)


@inner
def _take_labelled(join: Join, message: Item) -> None:
    """A label, or a record that brings its own."""
    records = join.records
    own, overdue = look_up(records, message.hash), look_up(join.overdue, message.hash)
    if message.was_learnt and own[1] == SETTLED:  # That entry was this very label.
        records.ring[own[0] % len(records.ring)].status = WITHDRAWN
        own = own[0], WITHDRAWN
    if own[1] == UNLABELLED or overdue[1] == UNLABELLED or _is_label(join, message):
        join.cursor.labels += not message.was_learnt
        _take_label(join, message, own, overdue)
    elif message.is_repeat:
        _mark(join, REPEAT)
    else:
        join.kinds.labelled += 1
        if records.counts.waiting:
            join.lateness.reached = _enqueue(join, message, LABELLED) + 1
        else:
            _mark(join, LEARN)


@inner
def _is_label(join: Join, message: Item) -> bool:
    if message.is_label or not message.has_id:
        return bool(message.is_label)
    if message.is_blank:  # Flat formats cannot omit a field: their labels have empty ones.
        return bool(join.records.counts.end > 0 or not message.has_fields)
    return bool(message.unlikeness >= least_unlikeness(join.kinds))


@inner
def _take_label(join: Join, message: Item, own: tuple[int, int], overdue: tuple[int, int]) -> None:
    """The latest label stands until its row is learnt. After that nothing changes it."""
    (number, status), ring, queue = own, join.records.ring, join.early_labels
    early, early_status = look_up(queue, message.hash)
    if message.label == BAD_LABEL:
        _write(join, REFUSE, BATCH, join.cursor.at, NO_CLASS)
    elif status == UNLABELLED:
        _complete(join, number, message.slot)
    elif overdue[1] == UNLABELLED:
        _complete_overdue(join, overdue[0], message)
    elif status == LABELLED and ring[number % len(ring)].note != NO_NOTE:
        _correct(join, ring[number % len(ring)], message)
    elif early_status == LABELLED:
        _correct(join, queue.ring[early % len(queue.ring)], message)
    elif message.is_repeat:
        _mark(join, REPEAT)
    elif status in (LABELLED, SETTLED):
        _mark(join, LATE_LABEL)
    elif status == DEAD_LETTERED:
        _write(join, REFUSE, BATCH, join.cursor.at, ORPHAN)
    else:
        early = append(queue, message.hash, LABELLED, message.slot)
        begin_wait(queue.deadlines, early, message.time, join.clock.now, queue.counts.head)
        _mark(join, HOLD_LABEL)


@inner
def _complete(join: Join, number: int, slot: int) -> None:
    entry = join.records.ring[number % len(join.records.ring)]
    entry.status, entry.note = LABELLED, slot
    join.kinds.has_joined, join.cursor.joined = 1, join.cursor.joined + 1
    if not join.wait:
        observe_label(join.lateness, number, join.classes[slot])


@inner
def _complete_overdue(join: Join, number: int, message: Item) -> None:
    """It is learnt out of order. A run of such rows, and all before it, is a biased sample."""
    join.kinds.has_joined, join.cursor.joined = 1, join.cursor.joined + 1
    end, note = join.records.counts.end, remove(join.overdue, number, SETTLED, 0)
    rows = observe_overdue(join.lateness, end - ((end - note) & _NOTE_BITS), message.label)
    if rows:
        _write(join, SUSPEND, BATCH, rows, NO_NOTE)
    _write(join, LEARN, OVERDUE, number, message.slot)


@inner
def _correct(join: Join, entry: Item, message: Item) -> None:
    is_same = join.classes[entry.note] == message.label
    if not is_same:
        entry.note = message.slot
    _mark(join, REPEAT if is_same else CORRECTED_LABEL)


@inner
def _enqueue(join: Join, message: Item, status: int) -> int:
    queue, clock = join.records, join.clock
    number = append(queue, message.hash, status, NO_NOTE)
    _mark(join, ENQUEUE)
    observe_time(clock, message.time, queue.deadlines.marks.wait // 100)
    begin_wait(queue.deadlines, number, message.time, clock.now, queue.counts.head)
    if join.wait:
        end_waits(queue.deadlines, clock.now, queue.counts.end)
    return number


@inner
def _release(join: Join) -> bool:
    """Deal with the oldest entries while their fate is known. False if decisions have no room."""
    room, queue = len(join.decisions) - SPARE_DECISIONS, join.early_labels
    while join.cursor.decided < room and join.tally.credit > 0 and _release_record(join):
        join.tally.credit -= 1
    early = queue.counts
    if early.waiting:
        end_waits(queue.deadlines, join.clock.now, early.end)
    while join.cursor.decided < room and early.waiting > 0:
        if early.head >= queue.deadlines.marks.due and early.end - early.head <= join.max_waiting:
            break
        _refuse(join, join.early_labels, EARLY_LABELS, early.head, ORPHAN)
    return bool(join.cursor.decided < room)


@inner
def _release_record(join: Join) -> bool:
    own, overdue, limit = join.records.counts, join.overdue.counts, join.max_waiting
    head, span = own.head, own.end - own.head + overdue.end - overdue.head
    entry = join.records.ring[head % len(join.records.ring)]
    if own.waiting > 0 and entry.status == LABELLED:
        _settle(join)
    elif own.waiting + overdue.waiting > limit or span > 4 * limit:
        if overdue.waiting:
            _refuse(join, join.overdue, OVERDUE, overdue.head, CROWDED_OUT)
        else:
            _refuse(join, join.records, RECORDS, head, CROWDED_OUT)
    elif not own.waiting:
        return False
    elif not join.wait and head < join.lateness.reached - 1 - join.lateness.horizon:
        append(join.overdue, entry.hash, UNLABELLED, head & _NOTE_BITS)
        remove(join.records, head, SETTLED, _remembered(join))
        _write(join, PASS_OVER, RECORDS, head, NO_NOTE)
    elif not join.wait or head >= join.records.deadlines.marks.due:
        return False
    else:
        _end_wait(join, head)
    return True


@inner
def _end_wait(join: Join, head: int) -> None:
    if head >= UNLABELLED_ALERTS[1] and not join.kinds.has_joined + join.tally.has_said_none_joined:
        join.tally.has_said_none_joined = 1
        _write(join, SAY_NONE_JOINED, RECORDS, head, NO_NOTE)
    if join.has_default:
        _settle(join)
    else:
        _refuse(join, join.records, RECORDS, head, EXPIRED)


@inner
def _settle(join: Join) -> None:
    head = join.records.counts.head
    _write(join, LEARN, RECORDS, head, remove(join.records, head, SETTLED, _remembered(join)))
    join.lateness.learnt += 1


@inner
def _refuse(join: Join, queue: Queue, place: int, number: int, cause: int) -> None:
    remove(queue, number, DEAD_LETTERED, _remembered(join) if place == RECORDS else 0)
    _write(join, REFUSE, place, number, cause)


@inner
def _remembered(join: Join) -> int:
    return int(min(max(join.records.counts.waiting, _LEAST_REMEMBERED), _MOST_REMEMBERED))
