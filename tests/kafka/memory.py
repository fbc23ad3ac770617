"""The checkpoint protocol on a dict, for tests that need no broker."""

from contextlib import nullcontext

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.state.checkpointer import Hooks, Partition
from cmdrift_worker.state.checkpoints import Checkpoint, newest

HOOKS = Hooks(lambda _: nullcontext(), lambda: None, list)


def batch_of(records, start=0):
    """Each record is a value, or a key and a value."""
    pairs = [record if isinstance(record, tuple) else (None, record) for record in records]
    keys, values = map(list, zip(*pairs, strict=True))
    return Batch(list(range(start, start + len(keys))), keys, values, [0] * len(keys))


def take_over(store, settings, announced=(), end=0):
    """`announced` is what the events topic holds, and `end` is the source's end offset."""
    if not store:
        origin = {"topic": "t", "topic_id": "", "generation": 1, "next_offset": 0}
        store |= Checkpoint.blank(0, store, **origin).commit_entry()
    hooks = HOOKS._replace(announced=lambda: announced, stored=lambda: newest(0, store))
    return Partition(newest(0, store).claimed(store), settings, hooks, {"source": end})


def writes(partition, store):
    """The next checkpoint's writes in order, each a slot and its value. None deletes."""
    earlier, checkpoint = partition.checkpoint, partition.draft()
    yield from checkpoint.chunks_after(earlier).items()
    yield from checkpoint.commit_entry().items()
    yield from ((slot, None) for slot in list(filter(checkpoint.supersedes, store)))


def write(store, slot, value):
    if value is None:
        store.pop(slot, None)
    else:
        store[slot] = value


def save(partition, store):
    """Gives the bytes written."""
    size = 0
    for slot, value in writes(partition, store):
        write(store, slot, value)
        size += len(slot.key) + len(value or b"")
    return size


def apply(partition, batch):
    """As the service does. Gives the outputs and the input's size."""
    applied = partition.apply(batch)
    partition.advance(batch.offsets[-1] + 1)
    return applied
