"""The committee's weights for rows whose labels come late.

Members that lean on the last few labels are then out of date, by how much depends on the delay.
So the members' scores of rows that come without a label are noted, and learnt from when it comes.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from cmdrift.learners.committee import MEMBERS, MIXES
from cmdrift.learners.stacking import Stack, predict_then_learn
from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, uniform

# The late weights add to these shares of the prompt ones, which have learnt from more rows.
INHERITED = tuple(0.55 if weight else 0.0 for weight in MEMBERS.values())
SLOTS = 512
CANDIDATES = 4  # the likeliest classes, whose scores are noted
# A label may never come, so a slot is free again after a time: the first after so many rows, and
# the others ever later. Some rows thus stay however late the labels are.
SHORTEST_WAIT, SLOTS_PER_DOUBLING = 128, 32
LATE_ROWS = 10  # after fewer, the prompt weights still do better
MEMORY = 8  # labels that tell whether they are late
MOSTLY_LATE = 0.5  # of them
HABIT = 16  # times that a caller asks between labels before that counts, so a few tests do not
HASH, POSITION, CLASSES = 0, 1, 2  # a slot's tags


class Pending(NamedTuple):
    """Rows that were predicted and wait for their label, each in the slot that its hash picks."""

    tags: Ints  # (slots, CLASSES + CANDIDATES)
    scores: Singles  # (members, slots, CANDIDATES), and last the inherited part of the logits

    @classmethod
    def empty(cls, slots: int = 0) -> Self:
        tags = np.zeros((slots, CLASSES + CANDIDATES), np.int64)
        return cls(tags, np.zeros((len(MEMBERS) + 1, slots, CANDIDATES), np.float32))


def _first_stack() -> Stack:
    """The inherited part counts as one more member, whose weight stays 1.

    The others move slowly, since late labels mislead after each change. The two quick class mixes
    have more to learn: a delay may even reverse what they say.
    """
    weights = [0.0 if member.startswith("class_mix") else 0.1 for member in MEMBERS]
    variances = [0.005 if MIXES <= at < MIXES + 2 else 0.0003 for at in range(len(MEMBERS))]
    return Stack(np.array([*weights, 1]), np.diag([*variances, 0]), wander=1e-7)


@kernel
def late_weights(late: Floats, prompt: Floats) -> Floats:
    weights = np.empty_like(prompt)
    for member, share in enumerate(INHERITED):
        weights[member] = late[member] + share * prompt[member]
    return weights


@inner
def _filed(row: Floats) -> tuple[int, int]:
    """A row's hash, which columns of 0 don't change, and its slot."""
    bits, key = row.view(np.int64), 1
    for column in range(len(bits)):
        mixed = (bits[column] ^ (bits[column] >> 32)) * ((2 * column + 1) * 0x2545F4914F6CDD1D)
        key += mixed ^ (mixed >> 29)
    return key, int(uniform(key) * SLOTS)


@kernel
def note(
    tags: Ints,
    noted: Singles,
    values: Floats,
    position: int,
    scores: Singles,
    chances: Floats,
    prompt: Floats,
) -> None:
    for i in range(len(values)):
        key, slot = _filed(values[i])
        wait = SHORTEST_WAIT << (slot // SLOTS_PER_DOUBLING)
        if tags[slot, HASH] and position < tags[slot, POSITION] + wait:
            continue
        tags[slot, HASH], tags[slot, POSITION], left = key, position, chances[i].copy()
        for place in range(CANDIDATES):
            label = left.argmax()
            tags[slot, CLASSES + place] = label if left[label] >= 0 else -1
            left[label] = -1
            noted[-1, slot, place] = 0
            for member, share in enumerate(INHERITED):
                noted[member, slot, place] = scores[member, i, label]
                noted[-1, slot, place] += share * prompt[member] * scores[member, i, label]


@kernel
def settle_rows(
    pending: Pending, stack: Stack, values: Floats, labels: Ints, position: int, late_share: float
) -> float:
    tags, chance, work = pending.tags, np.empty(CANDIDATES), np.empty((2, len(stack.weights)))
    for i, label in enumerate(labels):
        key, slot = _filed(values[i])
        if tags[slot, HASH] != key:
            continue
        tags[slot, HASH], is_late = 0, tags[slot, POSITION] + LATE_ROWS <= position + i
        late_share += (is_late - late_share) / MEMORY
        truth, count = -1, 0
        for place in range(CANDIDATES):
            truth = place if tags[slot, CLASSES + place] == label else truth
            count += tags[slot, CLASSES + place] >= 0
        if is_late:
            predict_then_learn(stack, pending.scores, slot, truth, chance[:count], work)
    return late_share


class Hindsight(NamedTuple):
    """How to predict rows that come without a label."""

    weights: Floats  # the late ones, or none
    tags: Ints  # this and the next are the `Pending` in which to note the rows
    scores: Singles


NO_HINDSIGHT = Hindsight(np.empty(0), *Pending.empty())


@dataclass
class Lateness:
    stack: Stack = field(default_factory=_first_stack)
    late_share: float = 0.0  # of the latest labels, those that were late
    records: Pending = field(default_factory=Pending.empty)
    # Calls of `predict` are no part of the stream, so what they teach is kept apart and not stored.
    queries: "Lateness | None" = field(default=None, init=False)
    _asked_at: set[int] = field(default_factory=set, init=False)

    @property
    def _weights(self) -> Floats:
        return self.stack.weights if self.late_share > MOSTLY_LATE else NO_HINDSIGHT.weights

    def for_records(self) -> Hindsight:
        if not len(self.records.tags):
            self.records = Pending.empty(SLOTS)
        return Hindsight(self._weights, *self.records)

    def for_queries(self, position: int) -> Hindsight:
        if not self.queries:
            self._asked_at.add(position)
            if len(self._asked_at) < HABIT:
                return NO_HINDSIGHT._replace(weights=self._weights)
            self.queries = Lateness()
        own = self.queries.for_records()
        return own if len(own.weights) else own._replace(weights=self._weights)

    def settle(self, values: Floats, labels: Ints, position: int) -> None:
        """Learn from those of some labelled rows that were noted."""
        self.late_share = settle_rows(
            self.records, self.stack, values, labels, position, self.late_share
        )
