"""The messages that a group has taken from its topics, and has neither applied nor dead-lettered.

A reset must account for each: it is read again, or it is dead-lettered.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import msgpack

from cmdrift.stream.records import Source
from cmdrift_worker.kafka.cluster import Bounds
from cmdrift_worker.processing.inbox import Inbox, Message
from cmdrift_worker.processing.spool import DiskSpool
from cmdrift_worker.processing.task import Task
from cmdrift_worker.processing.topology import Stage

_BLOCK = 100  # messages


class Unsettled:
    """An origin is a partition of the source, or ~partition of the labels' topic."""

    def __init__(self, held: dict[int, Bounds], resume_at: str, is_compacted: bool) -> None:
        """`held` is what the topics still have of the origins that the state was built from."""
        self._held, self._resume_at, self._is_compacted = held, resume_at, is_compacted
        self.offsets: dict[int, int] = {}  # by origin, where reading resumes
        if resume_at != "current":
            self.offsets = {n: b.end if resume_at == "latest" else b.start for n, b in held.items()}
        self.waiting = 0
        self._spool = DiskSpool()
        self._keys: list[bytes] = []

    def resume_by(self, origin: int, offset: int) -> None:
        """At this offset or an earlier one."""
        if self._resume_at == "current" and origin in self._held:
            start, end = self._held[origin]
            offset = offset if offset <= end else start  # The partition was truncated.
            self.offsets[origin] = min(offset, self.offsets.get(origin, offset))

    def add_waiting(self, task: Task) -> None:
        """Under `label_wait` nearly all that follows a waiting record waits too, so reading from
        there restores the wait. Without it, or in an idle key's stream, that may be all history.
        """
        processor, settings = task.processor, task.processor.settings
        may_rewind = bool(settings.join.wait) and not self._is_compacted
        if processor.join_stage:
            self._add(processor.join_stage.join.waiting(), processor.partition, None, may_rewind)
        may_rewind &= not processor.join_stage and settings.records.stream_by != "key"
        for name, stream in processor.streams.items():
            self._add(stream.waiting(), processor.partition, name, may_rewind)

    def add_relayed(self, task: Task, stage: Stage, unread: Iterable[Message]) -> None:
        """What is in a stage's inbox, and on its way there."""
        inbox = task.inboxes.get(stage) or Inbox(task.processor.spool, None)
        if task.topology.stages[:1] == (stage,):
            for origin, offset in inbox.positions().items():
                self.resume_by(origin, offset)
        for records, refused, *_ in inbox.drain(unread):
            rows = range(len(records.ids))
            if records.turns:  # They have left a join. One without a label still waits there.
                labelled = (records.source(at) for at in rows if records.labels[at] is not None)
                self._add(labelled, 0, None, may_rewind=False)
            elif self._resume_at != "latest":  # These count as unread, which `latest` skips.
                sources = [*map(records.source, rows), *(source for source, _ in refused)]
                self._add([each for each in sources if not self._rewind(each)], 0, None, False)

    def dropped(self) -> Iterator[tuple[Source, str | None]]:
        """Those that will not be read again, each with its stream."""
        for key in self._keys:
            stream, sources = msgpack.decode(self._spool.get(key))
            for source in map(Source._make, sources):
                if not self._is_read_again(source):
                    yield source, stream

    def _add(
        self, sources: Iterable[Source], partition: int, stream: str | None, may_rewind: bool
    ) -> None:
        placed = (s._replace(origin=partition) if s.origin is None else s for s in sources)
        while block := list(islice(placed, _BLOCK)):
            self.waiting += len(block)
            if block := [each for each in block if not (may_rewind and self._rewind(each))]:
                self._keys.append(self._spool.put(msgpack.encode((stream, block))))

    def _rewind(self, source: Source) -> bool:
        if self._is_held(source):
            self.resume_by(source.origin or 0, source.offset)
        return self._is_read_again(source)

    def _is_held(self, source: Source) -> bool:
        start, end = self._held.get(source.origin or 0, (0, 0))
        return start <= source.offset < end

    def _is_read_again(self, source: Source) -> bool:
        first = self.offsets.get(source.origin or 0)
        return first is not None and source.offset >= first and self._is_held(source)
