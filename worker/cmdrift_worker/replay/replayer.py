"""One partition or file on its way through a processor, into a folder."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from cmdrift.config.learner import OWN_LEARNERS, unfitted
from cmdrift.precompile import compile_kernels
from cmdrift.results import Predictions
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.processes import collect_rarely
from cmdrift_worker.processing.outputs import Counts, Outputs
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.replay.folder import OutputFolder
from cmdrift_worker.report.recorder import Recorder, Recording
from cmdrift_worker.report.summary import StreamSummary

_MOST_HIGHLIGHTS = 60


class Outcome(NamedTuple):
    """What came of the records in the range."""

    counts: Counts
    streams: list[StreamSummary]
    recording: Recording
    seconds: float  # of CPU time in the processor
    highlights: Outputs  # the first few events and regions, to show of


class Replayer:
    """Records before `first_offset` are only learnt: nothing that comes of them is reported."""

    def __init__(self, processor: Processor, folder: OutputFolder, first_offset: int = 0) -> None:
        self._processor, self._folder, self._first = processor, folder, first_offset
        self._recorder = Recorder(processor.settings.method.window)
        self._highlights = Outputs(processor.generation, processor.partition)
        self._before = Counts()
        self._batch = Batch([], [], [], [])
        self._seconds = 0.0

    def lead_in(self, decoded: Decoded) -> None:
        self._recorder.add_notices(self._processor.apply(decoded).notices)
        self._before = structs.replace(self._processor.counts)
        self._batch = decoded.batch

    def apply(self, decoded: Decoded) -> Outputs:
        began = time.thread_time()
        outputs = self._processor.apply(decoded)
        self._seconds += time.thread_time() - began
        self._batch = decoded.batch
        return self._keep(outputs)

    def finish(self) -> Outputs:
        """Settle the rows that are still held, and give each stream's model as it now stands."""
        outputs = self._processor.finish()
        outputs.models += self._processor.final_models()
        return self._keep(outputs)

    def outcome(self) -> Outcome:
        recording, streams = self._recorder.finish(), self._processor.streams
        now, before = self._processor.counts, self._before
        waiting = sum(at >= self._first for s in streams.values() for at, _ in s.waiting())
        read, repeats = now.read - before.read, now.repeats - before.repeats
        counts = Counts(
            read=read,
            applied=read - repeats - recording.causes.total() - waiting,
            repeats=repeats,
            dead_letters=dict(recording.causes),
            tombstones=now.tombstones - before.tombstones,
            evicted=now.evicted - before.evicted,
        )
        traces = {history.stream: history.trace for history in recording.histories}
        summaries = [StreamSummary.of(streams[name], traces.get(name)) for name in sorted(streams)]
        told = replace(self._highlights, notices=recording.notices, dead_letters=recording.examples)
        return Outcome(counts, summaries, recording, self._seconds, told)

    def _keep(self, outputs: Outputs) -> Outputs:
        if self._before.read:
            # Records from before the range may settle inside it, when their wait ends.
            outputs.dead_letters = [d for d in outputs.dead_letters if d.offset >= self._first]
            kept = (_from_offset(each, self._first) for each in outputs.predictions)
            outputs.predictions = [each for each in kept if each.ids]
        self._folder.write(outputs)
        self._recorder.add(outputs, self._batch, self._processor.streams)
        told = self._highlights
        told.events += outputs.events[: _MOST_HIGHLIGHTS - len(told.events)]
        told.regions += outputs.regions[: _MOST_HIGHLIGHTS - len(told.regions)]
        return outputs


def start_replayers(
    stack: ExitStack,
    processors: list[Processor],
    folder: Callable[[int], Path],
    first_offset: int = 0,
) -> list[Replayer]:
    """One for each variant's processor. Their files close with `stack`."""
    collect_rarely()
    if len(processors) > 1:
        _load_code({processor.settings.method.learner for processor in processors})
    return [
        Replayer(processor, stack.enter_context(OutputFolder(folder(index))), first_offset)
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


def _from_offset(run: Predictions, offset: int) -> Predictions:
    if run.offsets[0] >= offset:
        return run
    rows = slice(bisect_left(run.offsets, offset), None)
    columns = "positions", "offsets", "ids", "labels", "predictions", "marks"
    return run._replace(**{name: getattr(run, name)[rows] for name in columns})
