"""Keeps the records that are sent to a partition, to replay them afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import msgspec

from cmdrift_worker.cli.feed import Record
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.replay.replayer import replay_chunks, start_replayers
from cmdrift_worker.replay.results import write_results
from cmdrift_worker.settings.replay import Variant

_BATCH_BYTES = 2 << 20


def spooled(records: Iterable[Record], spool: IO[bytes]) -> Iterator[Record]:
    for record in records:
        spool.write(msgspec.json.encode(record) + b"\n")
        yield record


def replay_spool(spool: IO[bytes], source: str, variant: Variant, out: Path) -> None:
    """As partition 0 from offset 0, so the outputs have the IDs that a worker gave them."""
    chunks = map(Decoder(variant.settings, 0).decode, _batches(spool))
    with ExitStack() as stack:
        replayers = start_replayers(
            stack, [Processor(variant.settings, source=source)], lambda _: out
        )
        for _ in replay_chunks(replayers, chunks):
            pass
    write_results(out, source, [], [variant], [[replayer.outcome() for replayer in replayers]])


def _batches(spool: IO[bytes]) -> Iterator[Batch]:
    spool.seek(0)
    decode, start = msgspec.json.Decoder(Record).decode, 0
    while lines := spool.readlines(_BATCH_BYTES):
        keys, values = zip(*map(decode, lines), strict=True)
        yield Batch(range(start, start := start + len(lines)), keys, values, [])
