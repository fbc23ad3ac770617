import random
from functools import cache
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from cmdrift.state.codec import StateError
from cmdrift_worker.errors import RegistryUnavailable, UserError
from cmdrift_worker.processing.outputs import SnapshotPart
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.topology import DIRECT
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state.checkpoints import Checkpoint, Header, newest
from cmdrift_worker.state.renumbering import Revision
from tests.input.driver import orders
from tests.input.registry import Registry
from tests.kafka.memory import apply, batch_of, save, take_over, write, writes
from tests.kafka.traffic import flipping

TINY = {"window": 20, "warmup": 10, "sample_size": 20}
SETTINGS = build(Settings, TINY)
RECORDS = list(islice(flipping(period=60), 2000))


def feed(partition, count):
    start = partition.next_offset
    apply(partition, batch_of(RECORDS[start : start + count], start))


@cache
def uninterrupted(count):
    processor = Processor(SETTINGS)
    if count:
        processor.process(batch_of(RECORDS[:count]))
    return list(processor.snapshot())


@pytest.fixture
def store():
    """A snapshot of 100 records, and a journal of 3."""
    entries = {}
    partition = take_over(entries, SETTINGS)
    for count in (100, 3):
        feed(partition, count)
        save(partition, entries)
    assert partition.checkpoint.commit.chunks["journal"] == 1
    return entries


@hypothesis_settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_any_interleaving_of_present_and_former_owners_leaves_a_true_checkpoint(rng):
    entries, owners = {}, []

    def work(partition):
        while True:
            feed(partition, rng.choice([1, 2, 5, 40]))
            yield from writes(partition, entries)

    for _ in range(80):
        if not owners or rng.random() < 0.08:
            owners.append(work(take_over(entries, SETTINGS)))
        write(entries, *next(rng.choice(owners[-3:])))
        recovered = take_over(dict(entries), SETTINGS)
        assert list(recovered.processor.snapshot()) == uninterrupted(recovered.next_offset)
    assert recovered.next_offset > 0


def test_state_above_the_message_limit_is_cut_into_chunks():
    noise = random.Random(0).randbytes
    parts = [
        SnapshotPart("", b"", b"", b"x"),
        SnapshotPart("a", noise(1_200_000), noise(10), noise(3_000_000)),
    ]
    blank = take_over({}, SETTINGS).checkpoint
    checkpoint = blank.with_snapshot(parts, Header({}, DIRECT, Revision(), []), next_offset=1)
    entries = checkpoint.chunks_after(blank) | checkpoint.commit_entry()
    assert max(map(len, entries.values())) < 600_000
    assert {slot.table for slot in entries} == {"w_p", "w_c", "model"}
    assert list(newest(0, entries).parts()) == parts


def test_any_missing_or_altered_entry_is_refused(store):
    assert len(store) == 6
    for slot, value in store.items():
        without = {other: store[other] for other in store if other != slot}
        with pytest.raises(StateError, match="is missing"):
            newest(0, without)
        with pytest.raises(StateError, match="checksum"):
            newest(0, without | {slot: value[:-1] + bytes([value[-1] ^ 1])})


def test_a_later_format_is_refused_by_its_version(store):
    (slot,) = (slot for slot in store if slot.key.endswith(b"commit"))
    store[slot] = store[slot][:4] + b"\x63\x00" + store[slot][6:]
    with pytest.raises(StateError, match="format version 99"):
        newest(0, store)


def test_a_relay_that_is_not_in_use_keeps_the_offset_at_which_a_reset_left_it():
    origin = {"topic": "t", "topic_id": "", "generation": 2, "next_offset": 0}
    store = Checkpoint.blank(0, {}, **origin, relay_offsets={"learn": 7}).commit_entry()
    save(take_over(store, SETTINGS), store)
    assert newest(0, store).commit.relay_offsets == {"learn": 7}


def test_a_skipped_record_stays_skipped_once_the_setting_is_gone(store):
    partition = take_over(store, build(Settings, TINY | {"skip_records": ("0:104",)}))
    save(partition, store)
    feed(partition, 2)
    save(partition, store)
    assert take_over(store, SETTINGS).processor.counts.dead_letters == {"skipped": 1}


@pytest.mark.parametrize("per_checkpoint", [10, 50, 5000])
def test_the_changelog_stays_under_three_times_the_input_and_what_it_keeps_is_flat(per_checkpoint):
    entries, records = {}, flipping(period=None, features=10)
    partition = take_over(entries, build(Settings, {}))
    apply(partition, batch_of(islice(records, 5000)))
    save(partition, entries)
    full = sum(map(len, entries.values()))
    read = written = 0
    for _ in range(5000 // per_checkpoint):
        read += apply(partition, batch_of(islice(records, per_checkpoint), partition.next_offset))[
            1
        ]
        written += save(partition, entries)
        assert sum(map(len, entries.values())) < 2 * full
    assert 0 < written < 3 * read


def test_a_registry_outage_is_waited_out_and_blames_no_record(store, monkeypatch):
    partition, process, outages = take_over(store, SETTINGS), Processor.process, [1, 2]

    def flaky(self, batch):
        if outages:
            raise RegistryUnavailable(outages.pop())
        return process(self, batch)

    monkeypatch.setattr(Processor, "process", flaky)
    monkeypatch.setattr("time.sleep", lambda _: None)
    feed(partition, 7)
    assert not outages
    assert list(partition.processor.snapshot()) == uninterrupted(110)


@pytest.mark.parametrize("makes_room", [False, True])
def test_a_record_that_only_fails_when_saved_is_named_too(store, makes_room, monkeypatch):
    partition, snapshot = take_over(store, SETTINGS), Processor.snapshot
    save(partition, store)

    def fragile(self):
        if self.offset >= 140:
            raise OverflowError
        return snapshot(self)

    monkeypatch.setattr(Processor, "snapshot", fragile)
    feed(partition, 30)
    feed(partition, 30)
    partition.make_room() if makes_room else partition.drop_journal()
    with pytest.raises(UserError, match="--skip-records 0:140"), partition.blaming():
        partition.draft()


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_journal_that_can_no_longer_be_read_stops_the_recovery(is_deleted, monkeypatch):
    monkeypatch.setattr("cmdrift_worker.decode.registry.REPLICA_LAG", 0)
    with Registry() as registry:
        store, settings = {}, build(Settings, TINY | {"registry_url": registry.url})
        partition = take_over(store, settings)
        save(partition, store)
        apply(partition, batch_of([b"junk", *registry.serialize("avro", orders(1))]))
        save(partition, store)
        assert take_over(store, settings).processor.counts == partition.processor.counts
        registry.schemas.clear()
        cause = "has no schema 1" if is_deleted else "set --registry-url"
        with pytest.raises(UserError, match=f"offset 1 was read before, but now .*{cause}"):
            take_over(store, settings if is_deleted else SETTINGS)
