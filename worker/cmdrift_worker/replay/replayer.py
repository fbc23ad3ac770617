"""One partition or file on its way through a processor, into a folder."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from cmdrift.config.learner import OWN_LEARNERS, unfitted
from cmdrift.precompile import compile_kernels
from cmdrift.results import Predictions
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.processes import collect_rarely
from cmdrift_worker.processing.outputs import Counts, Outputs
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.spool import DiskSpool
from cmdrift_worker.replay.folder import OutputFolder
from cmdrift_worker.report.recorder import Recorder, Recording
from cmdrift_worker.report.summary import StreamSummary


class Outcome(NamedTuple):
    """What came of the records in the range."""

    counts: Counts
    streams: list[StreamSummary]
    recording: Recording
    seconds: float  # of CPU time in the processor


class Replayer:
    """Records before `starts` are only learnt: nothing that comes of them is reported."""

    def __init__(self, processor: Processor, folder: OutputFolder, starts: dict[int, int]) -> None:
        self._processor, self._folder, self._starts = processor, folder, starts
        self._recorder = Recorder(processor.settings.method)
        self._closing = Outputs(processor.generation, processor.partition)
        self._before = Counts()
        self._seconds = 0.0

    def lead_in(self, decoded: Decoded) -> None:
        self._recorder.add_notices(self._processor.apply(decoded).notices)
        self._before = deepcopy(self._processor.counts)

    def apply(self, decoded: Decoded) -> Outputs:
        began = time.thread_time()
        outputs = self._processor.apply(decoded)
        self._seconds += time.thread_time() - began
        if isinstance(spool := self._processor.spool, DiskSpool) and spool.has_doubled:
            spool.keep_only(self._processor.spooled())
        return self._keep(outputs)

    def finish(self) -> Outputs:
        """Settle the rows that are still held, and give each stream's model as it now stands."""
        outputs = self._processor.finish()
        outputs.models += self._processor.final_models()
        # An open episode's last region may rest on a few rows, so fit it to all that have come.
        self._closing = self._processor.close_episodes()
        self._folder.write_open_regions(self._closing.regions)
        return self._keep(outputs)

    def outcome(self) -> Outcome:
        recording, streams = self._recorder.finish(self._closing), self._processor.streams
        now, before = self._processor.counts, self._before
        waiting = now.waiting
        if before.read:
            waiting = sum(self._is_in_range(s.origin, s.offset) for s in self._processor.waiting())
        counts = Counts(
            read=now.read - before.read,
            labels=now.labels - before.labels,
            repeats=now.repeats - before.repeats,
            left_out=dict(Counter(now.left_out) - Counter(before.left_out)),
            dead_letters=dict(recording.causes),
            defaulted=now.defaulted - before.defaulted,
            tombstones=now.tombstones - before.tombstones,
            evicted=now.evicted - before.evicted,
        )
        counts.applied = counts.waiting - waiting
        latest = {history.stream: history for history in recording.histories}
        summaries = [StreamSummary.of(streams[name], latest.get(name)) for name in sorted(streams)]
        return Outcome(counts, summaries, recording, self._seconds)

    def _is_in_range(self, origin: int | None, offset: int) -> bool:
        return offset >= self._starts.get(
            self._processor.partition if origin is None else origin, 0
        )

    def _in_range(self, run: Predictions) -> Predictions:
        places = zip(
            run.partitions or [self._processor.partition] * len(run.ids), run.offsets, strict=True
        )
        first = next((at for at, p in enumerate(places) if self._is_in_range(*p)), len(run.ids))
        return Predictions._make([run.stream, *(column and column[first:] for column in run[1:])])

    def _keep(self, outputs: Outputs) -> Outputs:
        if self._before.read:
            # Records from before the range may settle inside it, when their wait ends.
            source = self._processor.source
            outputs.dead_letters = [
                letter
                for letter in outputs.dead_letters
                if self._is_in_range(
                    letter.partition if letter.source == source else ~letter.partition,
                    letter.offset,
                )
            ]
            outputs.predictions = [
                run for run in map(self._in_range, outputs.predictions) if run.ids
            ]
        self._folder.write(outputs)
        self._recorder.add(outputs, self._processor.streams)
        return outputs


def start_replayers(
    stack: ExitStack,
    processors: list[Processor],
    folder: Callable[[int], Path],
    starts: dict[int, int] | None = None,
) -> list[Replayer]:
    """One for each variant's processor. Their files close with `stack`."""
    collect_rarely()
    if len(processors) > 1:
        _load_code({processor.settings.method.learner for processor in processors})
    return [
        Replayer(processor, stack.enter_context(OutputFolder(folder(index))), starts or {})
        for index, processor in enumerate(processors)
    ]


def replay_chunks(replayers: list[Replayer], chunks: Iterable[Decoded]) -> Iterator[Outputs]:
    """Give every replayer each chunk, and then finish them. Yields the outputs of the first."""
    for chunk in chunks:
        outputs, *_ = [each.apply(chunk) for each in replayers]
        yield outputs
    outputs, *_ = [each.finish() for each in replayers]
    yield outputs


def _load_code(learners: set[str]) -> None:
    """Ahead of the timing, or whichever variant runs first would pay for it."""
    compile_kernels()
    for learner in learners.difference(OWN_LEARNERS):
        unfitted(learner, {}, seed=0)
