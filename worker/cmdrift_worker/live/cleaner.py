"""Deletes relayed records and waiting blocks that no checkpoint needs any more."""

import time
from collections import defaultdict, deque
from typing import NamedTuple

import structlog
from confluent_kafka import KafkaException

from cmdrift_worker.live.publisher import Publisher
from cmdrift_worker.live.source import SourceTopic
from cmdrift_worker.processing.topology import Stage

log = structlog.get_logger()

# A worker that wakes from a freeze makes a checkpoint or two before it knows, and its successor
# may have begun from an earlier one. So only what has long been unused is deleted.
SECONDS, CHECKPOINTS = 60.0, 3


class _Unused(NamedTuple):
    since: float
    offsets: dict[Stage, int]  # All before these has been applied.
    names: list[bytes]  # in the changelog of waiting records


class Cleaner:
    def __init__(self, source: SourceTopic, publisher: Publisher) -> None:
        self._source, self._publisher = source, publisher
        self._unused: defaultdict[int, deque[_Unused]] = defaultdict(deque)
        self._has_warned = False

    def forget(self, partition: int) -> None:
        """Its next owner finds what is left."""
        self._unused.pop(partition, None)

    def after_checkpoint(
        self, partition: int, offsets: dict[Stage, int], names: list[bytes]
    ) -> None:
        """Blocks on the network."""
        unused, now = self._unused[partition], time.monotonic()
        unused.append(_Unused(now, offsets, names))
        if now - unused[0].since < 2 * SECONDS:
            return
        applied: dict[Stage, int] = {}
        while len(unused) > CHECKPOINTS and now - unused[0].since > SECONDS:
            _, applied, names = unused.popleft()
            self._publisher.spool(partition, ((name, None) for name in names))
        for stage, offset in applied.items():
            try:
                self._source.delete_before(stage, partition, offset)
            except KafkaException as failure:
                if not self._has_warned:
                    topic = self._source.names[stage]
                    log.warning(
                        f"Cannot delete applied records from {topic}, which grows until that "
                        "works. This user needs the Delete ACL on it.",
                        cause=failure.args[0].str(),
                    )
                self._has_warned = True
