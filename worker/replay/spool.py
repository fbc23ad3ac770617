"""Keeps the records that are sent to a partition, to replay them afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import msgspec

from worker.decoder import Decoder
from worker.feed import Record
from worker.outputs import Batch
from worker.processor import Processor
from worker.replay.results import write_results
from worker.replay.run import keep_pace, start_runs
from worker.replay.settings import Variant

_BATCH_BYTES = 2 << 20


def spooled(records: Iterable[Record], spool: IO[bytes]) -> Iterator[Record]:
    for record in records:
        spool.write(msgspec.json.encode(record) + b"\n")
        yield record


def replay_spool(spool: IO[bytes], source: str, variant: Variant, out: Path) -> None:
    """As partition 0 from offset 0, so the outputs have the IDs that a worker gave them."""
    chunks = map(Decoder(variant.settings, 0).decode, _batches(spool))
    with ExitStack() as stack:
        runs = start_runs(stack, [Processor(variant.settings, source=source)], lambda _: out)
        for _ in keep_pace(runs, chunks):
            pass
    write_results(out, source, [], [variant], [[run.outcome() for run in runs]])


def _batches(spool: IO[bytes]) -> Iterator[Batch]:
    spool.seek(0)
    decode, start = msgspec.json.Decoder(Record).decode, 0
    while lines := spool.readlines(_BATCH_BYTES):
        keys, values = zip(*map(decode, lines), strict=True)
        yield Batch(range(start, start := start + len(lines)), keys, values, [])
