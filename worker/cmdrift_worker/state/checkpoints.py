"""A partition's checkpoint, as entries of the w_p, w_c and model tables.

A checkpoint is a snapshot of the processor, a journal of the records read since, and a commit
record that counts the chunks of both. Chunks are never rewritten, and the commit record is
written last, so the three tables change as one.

Each owner of a partition takes a higher epoch than any it sees, writes only keys of its own, and
deletes only its own old keys and those of lower epochs. So a former owner that wakes from a
freeze can add garbage, but cannot touch the checkpoint of the highest epoch.
"""

import re
import secrets
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import asdict

from cmdrift.state.codec import StateError
from cmdrift.state.formats import CHECKPOINT
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.processing.outputs import DeadLetter, Message, SnapshotPart
from cmdrift_worker.processing.topology import Input, Stage, Topology
from cmdrift_worker.state.renumbering import Revision

RELEASE = version("cmdrift")
CHUNK_BYTES = 512 * 1024
# The journal holds the newest records, which is w_c's job.
_TABLE_OF = {"w_p": "w_p", "w_c": "w_c", "model": "model", "journal": "w_c"}
_KEY = re.compile(rb"\d+/(?P<epoch>\d+)/(?P<owner>\w+)/(?:(?P<snapshot>\d+)/\w+/\d+|commit)")
_LENGTH = struct.Struct("<I")


class Slot(NamedTuple):
    table: str
    key: bytes


Entries = dict[Slot, bytes]


class Commit(msgspec.Struct, frozen=True, kw_only=True):
    topic: str
    topic_id: str
    generation: int
    next_offset: int
    records: int = 0  # read in this generation
    epoch: int
    owner: str  # tells apart two workers that took the same epoch
    snapshot: int = 0  # counts the owner's snapshots; 0 is a partition with no state yet
    chunks: dict[str, int] = {}  # in each section
    release: str = ""  # of cmdrift, which wrote the snapshot and first applied the journal
    revision: int = 0
    is_final: bool = False  # Its owner let go, and nothing was sent of any later record.
    # The group's own: what a stream is, which outlasts a reset, and `Topology.shards`.
    stream_by: str = "partition"
    shards: int = 0
    labels_id: str = ""  # of the labels' topic
    relay_offsets: dict[Stage, int] = {}  # where each relay topic resumes


class Header(msgspec.Struct):
    """What a snapshot holds besides the processor's parts."""

    settings: dict[str, Any]  # under which the snapshot was made, and its journal applied
    topology: Topology  # likewise
    revision: Revision
    unsent: list[Message]  # outputs that may be sent only once the snapshot is stored
    names: list[str] = []  # of the parts


@dataclass(frozen=True)
class Checkpoint:
    partition: int
    commit: Commit
    sections: dict[str, list[bytes]]

    @classmethod
    def blank(cls, partition: int, found: Entries, **origin: Any) -> Self:
        """No state, under an epoch that overrules all that was `found`."""
        return cls(partition, Commit(**origin, **_new_owner(found)), {})

    def claimed(self, found: Entries, **group: Any) -> Self:
        """The same state under a new owner, whose first write must be a snapshot."""
        is_final = self.commit.is_final and not self.has_successor(found)
        return self._with(self.sections, is_final=is_final, **_new_owner(found), **group)

    def has_successor(self, found: Entries) -> bool:
        """Whether a later owner has written anything."""
        return _highest_epoch(found) > self.commit.epoch

    def with_snapshot(self, parts: Iterable[SnapshotPart], header: Header, **progress: Any) -> Self:
        names, tables = [], {"w_p": _Chunker(), "w_c": _Chunker(), "model": _Chunker()}
        for name, *frames in parts:
            names.append(name)
            for chunker, frame in zip(tables.values(), frames, strict=True):
                chunker.add(frame)
        sections = {name: chunker.finish() for name, chunker in tables.items()}
        sections["model"][:0] = _chunk(CHECKPOINT.encode(asdict(header) | {"names": names}))
        progress |= {"snapshot": self.commit.snapshot + 1, "revision": header.revision.number}
        return self._with(sections, release=RELEASE, **progress)

    def with_records(self, batches: dict[Input, Batch], **progress: Any) -> Self:
        blocks = (batch._asdict() | {"input": input} for input, batch in batches.items())
        added = [chunk for block in blocks for chunk in _chunk(CHECKPOINT.encode(block))]
        journal = self.sections.get("journal", []) + added
        return self._with(self.sections | {"journal": journal}, **progress)

    def _with(self, sections: dict[str, list[bytes]], **changes: Any) -> Self:
        chunks = {name: len(section) for name, section in sections.items()}
        commit = msgspec.structs.replace(self.commit, chunks=chunks, **changes)
        return replace(self, commit=commit, sections=sections)

    def header(self) -> Header:
        with CHECKPOINT.reading():
            frame = next(_frames(self.sections["model"]))
            return msgspec.convert(CHECKPOINT.decode(frame), Header)

    def parts(self) -> Iterator[SnapshotPart]:
        w_p, w_c, model = (_frames(self.sections[name]) for name in ("w_p", "w_c", "model"))
        next(model)
        return map(SnapshotPart._make, zip(self.header().names, w_p, w_c, model, strict=True))

    def journal(self) -> Iterator[tuple[Input, Batch]]:
        with CHECKPOINT.reading():
            for frame in _frames(self.sections.get("journal", [])):
                block = CHECKPOINT.decode(frame)
                yield block.pop("input"), Batch(**block)

    def size(self, *names: str) -> int:
        """Bytes in the named sections, or else in all."""
        return sum(sum(map(len, self.sections.get(name, []))) for name in names or self.sections)

    def chunks_after(self, earlier: "Checkpoint") -> Entries:
        """The chunks to write, given that `earlier` is stored."""
        stored = earlier.commit.chunks if earlier.commit.snapshot == self.commit.snapshot else {}
        return {
            _chunk_slot(self.partition, self.commit, name, index): section[index]
            for name, section in self.sections.items()
            for index in range(stored.get(name, 0), len(section))
        }

    def commit_entry(self) -> Entries:
        key = f"{self.partition}/{self.commit.epoch}/{self.commit.owner}/commit"
        return {Slot("model", key.encode()): CHECKPOINT.encode(asdict(self.commit))}

    def supersedes(self, slot: Slot, ahead: int = 0) -> bool:
        """Whether an entry may go once this checkpoint is stored, or so many snapshots `ahead`."""
        key = _KEY.fullmatch(slot.key)
        if key is None:
            return False
        if key["owner"].decode() != self.commit.owner:
            return int(key["epoch"]) < self.commit.epoch
        return key["snapshot"] is not None and int(key["snapshot"]) < self.commit.snapshot + ahead


def newest(partition: int, found: Entries) -> Checkpoint | None:
    """The checkpoint to resume from, or None if nothing is stored. Raises StateError."""
    keys = _parse_keys(found)
    if not keys:
        return None
    epochs = {slot: int(key["epoch"]) for slot, key in keys.items() if key["snapshot"] is None}
    if not epochs:
        raise StateError("the state is damaged: its commit record is missing")
    whole = []
    for slot, epoch in epochs.items():
        try:
            whole.append(_assemble(partition, found[slot], found))
        except StateError:
            if epoch == max(epochs.values()):  # Below it, a later owner deletes at will.
                raise
    return max(whole, key=_rank)


def last_commit(found: Entries) -> Commit | None:
    """Of the commit records that can be read, even if their chunks cannot."""
    commits = []
    for slot, key in _parse_keys(found).items():
        if key["snapshot"] is None:
            with suppress(StateError):
                commits.append(_commit(found[slot]))
    return max(commits, key=lambda commit: (commit.generation, commit.epoch), default=None)


def for_journal(batch: Batch, dead_letters: Iterable[DeadLetter]) -> Batch:
    """Empties each undecodable message, so that a schema that turns up later changes no past."""
    refused = {letter.offset for letter in dead_letters if letter.cause == "undecodable"}
    if not refused:
        return batch
    pairs = zip(batch.offsets, batch.values, strict=True)
    return batch._replace(values=[b"" if offset in refused else value for offset, value in pairs])


def _rank(checkpoint: Checkpoint) -> tuple[int, ...]:
    commit = checkpoint.commit
    return commit.generation, commit.revision, commit.records, commit.epoch


def _commit(record: bytes) -> Commit:
    with CHECKPOINT.reading():
        return msgspec.convert(CHECKPOINT.decode(record), Commit)


def _assemble(partition: int, record: bytes, found: Entries) -> Checkpoint:
    commit = _commit(record)
    sections: dict[str, list[bytes]] = {name: [] for name in commit.chunks}
    for name, count in commit.chunks.items():
        for index in range(count):
            slot = _chunk_slot(partition, commit, name, index)
            chunk = found.get(slot)
            if chunk is None or chunk[-4:] != _checksum(memoryview(chunk)[:-4]):
                fault = "is missing" if chunk is None else "fails its checksum"
                raise StateError(
                    f"the state is damaged: {slot.key.decode()} in table {slot.table} {fault}"
                )
            sections[name].append(chunk)
    return Checkpoint(partition, commit, sections)


def _parse_keys(found: Entries) -> dict[Slot, re.Match[bytes]]:
    return {slot: key for slot in found if (key := _KEY.fullmatch(slot.key))}


def _highest_epoch(found: Entries) -> int:
    return max((int(key["epoch"]) for key in _parse_keys(found).values()), default=0)


def _new_owner(found: Entries) -> dict[str, Any]:
    return {"epoch": _highest_epoch(found) + 1, "owner": secrets.token_hex(4)}


def _chunk_slot(partition: int, commit: Commit, section: str, index: int) -> Slot:
    key = f"{partition}/{commit.epoch}/{commit.owner}/{commit.snapshot}/{section}/{index}"
    return Slot(_TABLE_OF[section], key.encode())


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


class _Chunker:
    """Joins frames, each behind its length, and cuts them to fit Kafka's messages as they come."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._rest = bytearray()

    def add(self, frame: bytes) -> None:
        self._rest += _LENGTH.pack(len(frame))
        self._rest += frame
        while len(self._rest) >= CHUNK_BYTES:
            self._cut()

    def finish(self) -> list[bytes]:
        if self._rest:
            self._cut()
        return self._chunks

    def _cut(self) -> None:
        with memoryview(self._rest)[:CHUNK_BYTES] as piece:
            self._chunks.append(b"".join((piece, _checksum(piece))))
        del self._rest[:CHUNK_BYTES]


def _chunk(frame: bytes) -> list[bytes]:
    chunker = _Chunker()
    chunker.add(frame)
    return chunker.finish()


def _frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    for chunk in chunks:
        buffer += memoryview(chunk)[:-4]
        while len(buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
            if len(buffer) < end:
                break
            yield bytes(buffer[_LENGTH.size : end])
            del buffer[:end]
