"""The files that a replay writes."""

import csv
import hashlib
import io
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from msgspec.structs import asdict, replace

from cmdrift.features.values import shown
from cmdrift.results import Label, ModelUpdate, Predictions, Region
from cmdrift_worker.client.model_client import MODEL_FILES
from cmdrift_worker.errors import UserError
from cmdrift_worker.processing.messages import to_json
from cmdrift_worker.processing.outputs import Outputs, as_decided
from cmdrift_worker.text import FORMULA_STARTS, spreadsheet_cell

_LOGS = (
    "events.jsonl",
    "regions.jsonl",
    "open-regions.jsonl",
    "dead-letters.jsonl",
    "model/history.log",
)
FILES = (
    *_LOGS,
    "predictions.csv",
    "reading.json",
    "summary.json",
    "comparison.json",
    "report.html",
)
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}.") from error


def clear(folder: Path) -> None:
    """Remove a replay's files, and leave others alone."""
    for stale in [*(folder / name for name in FILES), *folder.glob(f"model/{MODEL_FILES}")]:
        stale.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / "model").rmdir()


class OutputFolder:
    """The files that grow as a replay goes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        (path / "model").mkdir(parents=True, exist_ok=True)
        self._files = ExitStack()
        self._logs = [self._files.enter_context((path / name).open("wb")) for name in _LOGS]
        self._events, self._regions, self._open_regions, self._dead_letters, self._history = (
            self._logs
        )
        self._table = self._files.enter_context((path / "predictions.csv").open("wb"))
        self._table.write(b"stream,position,id,label,prediction\r\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def write(self, outputs: Outputs) -> None:
        events = sorted(outputs.events, key=lambda event: event.sequence or 0)
        self._events.write(_json_lines(events))
        self._regions.write(_json_lines(outputs.regions))
        self._dead_letters.write(_json_lines(outputs.dead_letters))
        self._write_models(outputs)
        self._write_predictions(outputs.predictions)

    def write_open_regions(self, regions: list[Region]) -> None:
        """Apart from the others, as no worker sends them."""
        latest = (replace(each, id=f"{each.episode}-latest", final=False) for each in regions)
        self._open_regions.write(_json_lines(latest))

    def append(self, other: Path) -> None:
        """Add all that another folder holds, but for its models."""
        for name, log in zip(_LOGS, self._logs, strict=True):
            with (other / name).open("rb") as lines:
                shutil.copyfileobj(lines, log)
        with (other / "predictions.csv").open("rb") as rows:
            rows.readline()
            shutil.copyfileobj(rows, self._table)

    def take_model(self, other: Path, stream: str) -> None:
        if (model := _model_path(other, stream)).exists():
            model.replace(_model_path(self.path, stream))

    def _write_models(self, outputs: Outputs) -> None:
        latest: dict[str, list[ModelUpdate]] = {}
        for part in outputs.models:
            if part.part == 0:
                latest[part.stream] = []
            latest[part.stream].append(part)
            entry = asdict(part)
            del entry["data"]
            self._history.write(_json_lines([entry]))
        for stream, parts in latest.items():
            _model_path(self.path, stream).write_bytes(_json_lines(parts))

    def _write_predictions(self, runs: list[Predictions]) -> None:
        rows = as_decided(runs, chain.from_iterable(map(_rows, runs)))
        self._table.write("".join(rows).encode())


def _json_lines(messages: Iterable[Any]) -> bytes:
    return b"".join(to_json(message) + b"\n" for message in messages)


def _rows(run: Predictions) -> list[str]:
    """Lines of CSV. `csv` takes three times as long, so it writes only the cells that need it."""
    stream, ids = _cell(run.stream), run.ids
    starts = set(map(itemgetter(0), ids))
    if not starts.isdisjoint(FORMULA_STARTS) or _NEEDS_QUOTES.search("".join(ids)):
        ids = list(map(_cell, ids))
    positions = run.positions if isinstance(run.positions, range) else [""] * len(ids)
    columns = zip(positions, ids, map(_ending, run.labels, run.predictions), strict=True)
    return [f"{stream},{at},{name}{ending}" for at, name, ending in columns]


@lru_cache(maxsize=4096, typed=True)
def _ending(label: Label | None, prediction: Label | None) -> str:
    return f",{_cell(label)},{_cell(prediction)}\r\n"


@lru_cache(maxsize=4096, typed=True)
def _cell(value: Label | None) -> str:
    if value is None:
        return ""
    csv.writer(line := io.StringIO()).writerow([spreadsheet_cell(shown(value))])
    return line.getvalue().removesuffix("\r\n")


def _model_path(folder: Path, stream: str) -> Path:
    """Where a stream's latest model is kept, as the messages that Kafka would carry."""
    name = stream
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", stream):
        readable = re.sub(r"[^a-z0-9]+", "-", stream.lower())[:40]
        name = f"{readable}.{hashlib.sha256(stream.encode()).hexdigest()[:16]}"
    return folder / "model" / f"stream-{name}.jsonl"
