"""The files that a replay writes."""

import csv
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, repeat
from operator import add, itemgetter
from pathlib import Path
from typing import Any, Self

import msgspec

from cmdrift.features.values import shown
from cmdrift.ledger import Score, score
from cmdrift.results import Label, ModelUpdate
from worker.messages import to_json
from worker.outputs import Outputs, Predictions
from worker.processor import Processor
from worker.summary import StreamSummary, Summary
from worker.text import FORMULA_STARTS, spreadsheet_cell

LOGS = ("events.jsonl", "regions.jsonl", "dead-letters.jsonl", "model/history.log")


def model_path(folder: Path, stream: str) -> Path:
    """Where a stream's latest model is kept, as the messages that Kafka would carry."""
    name = stream
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", stream):
        readable = re.sub(r"[^a-z0-9]+", "-", stream.lower())[:40]
        name = f"{readable}.{hashlib.sha256(stream.encode()).hexdigest()[:16]}"
    return folder / "model" / f"stream-{name}.jsonl"


class OutputFolder:
    """Replaces what an earlier replay wrote there, and leaves other files alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        (path / "model").mkdir(parents=True, exist_ok=True)
        for stale in [path / "summary.json", *path.glob("model/stream-*.jsonl")]:
            stale.unlink(missing_ok=True)
        self._files = ExitStack()
        logs = [self._files.enter_context((path / name).open("wb")) for name in LOGS]
        self._events, self._regions, self._dead_letters, self._history = logs
        table = (path / "predictions.csv").open("w", encoding="utf-8", newline="")
        self._predictions = csv.writer(self._files.enter_context(table))
        self._predictions.writerow(["stream", "position", "id", "label", "prediction"])
        self._scores: dict[str, Score] = {}
        self._episodes: Counter[str] = Counter()
        self._notices: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def write(self, outputs: Outputs) -> None:
        events = sorted(outputs.events, key=lambda event: event.offset or 0)
        self._events.write(_json_lines(events))
        self._regions.write(_json_lines(outputs.regions))
        self._dead_letters.write(_json_lines(outputs.dead_letters))
        self._write_models(outputs)
        self._write_predictions(outputs.predictions)
        for run in outputs.predictions:
            so_far = self._scores.get(run.stream, Score())
            self._scores[run.stream] = Score(*map(add, so_far, score(run.marks)))
        self._episodes.update(event.status for event in events)
        self._notices += outputs.notices[: 1000 - len(self._notices)]

    def summarize(self, processors: Sequence[Processor], source: str) -> Summary:
        """Write summary.json, which is there only if the replay reached its end."""
        counts = [processor.counts for processor in processors]
        total = Score(*map(sum, zip(*self._scores.values(), strict=True)))
        summary = Summary(
            source=source,
            read=sum(count.read for count in counts),
            applied=sum(count.applied for count in counts),
            dead_lettered=sum(count.dead_lettered for count in counts),
            waiting=sum(count.waiting for count in counts),
            tombstones=sum(count.tombstones for count in counts),
            evicted_streams=sum(count.evicted for count in counts),
            dead_letter_causes=dict(sum((Counter(c.dead_letters) for c in counts), Counter())),
            scored=total.scored,
            accuracy=total.accuracy,
            user_accuracy=total.user_accuracy,
            episodes=self._episodes["opened"],
            confirmed_episodes=self._episodes["confirmed"],
            notices=self._notices,
            streams=[
                StreamSummary.of(stream, self._scores.get(name, Score()))
                for processor in processors
                for name, stream in sorted(processor.streams.items())
            ],
        )
        (self.path / "summary.json").write_bytes(msgspec.json.format(to_json(summary)) + b"\n")
        return summary

    def _write_models(self, outputs: Outputs) -> None:
        latest: dict[str, list[ModelUpdate]] = {}
        for part in outputs.models:
            if part.part == 0:
                latest[part.stream] = []
            latest[part.stream].append(part)
            entry = msgspec.structs.asdict(part)
            del entry["data"]
            self._history.write(_json_lines([entry]))
        for stream, parts in latest.items():
            model_path(self.path, stream).write_bytes(_json_lines(parts))

    def _write_predictions(self, runs: list[Predictions]) -> None:
        rows: Iterable[Any] = chain.from_iterable(map(_rows, runs))
        if len({run.stream for run in runs}) > 1:
            # In the order in which they were decided, which does not depend on batches.
            order = (max(offset, run.released) for run in runs for offset in run.offsets)
            rows = map(itemgetter(1), sorted(zip(order, rows, strict=True), key=itemgetter(0)))
        self._predictions.writerows(rows)


def _json_lines(messages: Iterable[Any]) -> bytes:
    return b"".join(to_json(message) + b"\n" for message in messages)


def _rows(run: Predictions) -> Iterator[tuple[Any, ...]]:
    cells: dict[Label | None, object] = {None: ""}
    for label in {*run.labels, *run.predictions}:
        cells.setdefault(label, "" if label is None else spreadsheet_cell(shown(label)))
    ids: Iterable[object] = run.ids
    if not set(map(itemgetter(0), run.ids)).isdisjoint(FORMULA_STARTS):
        ids = map(spreadsheet_cell, ids)
    labels, predictions = (map(cells.__getitem__, side) for side in (run.labels, run.predictions))
    return zip(repeat(spreadsheet_cell(run.stream)), run.positions, ids, labels, predictions)
