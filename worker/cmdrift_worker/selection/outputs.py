"""Where selected records go: a new file, or a topic."""

import csv
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cmdrift.config.features import MOST_FEATURES
from cmdrift.features.rows import plain
from cmdrift.features.values import shown
from cmdrift_worker.decode.files.numbers import readings
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.sender import BY_KEY, Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.replay.folder import writing_to
from cmdrift_worker.selection.rows import OutputRow
from cmdrift_worker.settings.topics import TopicSettings
from cmdrift_worker.text import FORMULA_STARTS, spreadsheet_cell

_to_json = msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode


class Output(NamedTuple):
    write: Callable[[Iterable[OutputRow]], None]
    is_flat: bool


@contextmanager
def file_output(path: Path, columns: list[str]) -> Iterator[Output]:
    """The file appears once it is whole. A table has at least these `columns`."""
    if (suffix := path.suffix.lower()) not in (".csv", ".jsonl"):
        raise UserError(f"--out must end in .csv or .jsonl, and {path.name} does not.")
    with writing_to(path):
        _check_new(path)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".cmdrift-select-") as scratch:
            whole = Path(scratch, "whole")
            yield from _table(whole, columns) if suffix == ".csv" else _json_lines(whole)
            _check_new(path)
            whole.rename(path)


def _check_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise UserError(f"{path} exists already. Remove it, or choose another --out.")


def _json_lines(path: Path) -> Iterator[Output]:
    with path.open("wb") as file:
        yield Output(lambda rows: file.writelines(_to_json(r.fields) + b"\n" for r in rows), False)


def _table(path: Path, first: list[str]) -> Iterator[Output]:
    """The last record may bring a new field, so the rows wait on disk for their header."""
    columns = dict.fromkeys(first)

    def write(rows: Iterable[OutputRow]) -> None:
        lines = []
        for _, fields in rows:
            if not columns.keys() >= fields.keys():
                columns.update(dict.fromkeys(fields))
                if len(columns) > MOST_FEATURES:
                    raise UserError(
                        f"The records have over {MOST_FEATURES:,} fields. Write .jsonl."
                    )
            lines.append(list(map(_cell, map(fields.get, columns))))
        body.write(_to_json(lines) + b"\n")

    with tempfile.TemporaryFile(dir=path.parent) as body:
        yield Output(write, True)
        body.seek(0)
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(spreadsheet_cell, columns))
            for lines in map(msgspec.json.decode, body):
                writer.writerows(line + [""] * (len(columns) - len(line)) for line in lines)


def _cell(value: Any) -> object:
    if type(value) is not str:
        return "" if value is None or value != value else shown(value)
    # A number such as -1,5 or -5% is no formula.
    is_safe = not value.startswith(FORMULA_STARTS) or (len(value) < 100 and readings(value))
    return value if is_safe else spreadsheet_cell(value)


@contextmanager
def topic_output(connection: Connection, topic: str, new_topics: TopicSettings) -> Iterator[Output]:
    """A missing topic is created with the first record, and has one partition."""
    is_provided = False

    def write(rows: Iterable[OutputRow]) -> None:
        nonlocal is_provided
        if not is_provided:
            with cluster.kafka_errors():
                admin = TopicAdmin(connection, cluster.connect(connection), new_topics)
                admin.provide_source(topic, 1)
            is_provided = True
        for key, fields in rows:
            sender.send(topic, BY_KEY, key, _to_json(fields))

    with Sender(connection, 4 * cluster.TIMEOUT) as sender:
        yield Output(write, False)
        sender.flush()
