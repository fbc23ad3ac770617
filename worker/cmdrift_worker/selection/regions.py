"""Reads regions from a replay's folder, or from the workers' topic."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from cmdrift.region_filter import read_region
from cmdrift.results import Region
from cmdrift.state.codec import StateError
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.output_writer import STREAM_BY
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.tailer import TopicTailer

_STREAM_KINDS = {kind.encode(): kind for kind in ("topic", "partition", "key")}


def regions_in_folder(folder: Path) -> Iterator[Region]:
    if not (folder / "regions.jsonl").is_file():
        raise UserError(f"{folder} has no regions.jsonl. --regions takes a replay's --out.")
    for path in filter(Path.exists, (folder / "regions.jsonl", folder / "open-regions.jsonl")):
        try:
            with path.open("rb") as lines:
                yield from map(read_region, filter(bytes.strip, lines))
        except (OSError, StateError) as error:
            raise UserError(f"Cannot read {path}: {error}.") from error


def regions_in_topic(connection: Connection, topic: str) -> Iterator[tuple[Region, str | None]]:
    """All that it holds now, each with the `stream_by` of the workers that sent it."""
    with closing(TopicTailer(connection, [topic])) as tailer:
        while not tailer.is_caught_up:
            for message in tailer.poll(0.2):
                stream_by = dict(message.headers() or ()).get(STREAM_BY) or b""
                with suppress(StateError):  # A stray message must not hide the rest for good.
                    region = read_region(message.value() or b"")
                    yield region, _STREAM_KINDS.get(stream_by)
