"""Seeded faults against real workers, and then a comparison with an uninterrupted run.

python -m tests.kafka.chaos --faults 100
python -m tests.kafka.chaos --without epochs    # must fail
"""

import random
import signal
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import click

from cmdrift_worker.settings.topics import TABLES, WAITING
from tests.kafka.apache import QUICK, ApacheKafka, wait_for
from tests.kafka.one_pass import KINDS, RelayLogs, assert_as_if_uninterrupted
from tests.kafka.sabotage import PROTECTIONS, RELAY_STEPS, STEPS, plant
from tests.kafka.traffic import JOINED, Pipe, keyed_streams, labelled_apart

PARTITIONS, RATE, BURST = 3, 300, 1500
LAYOUTS = {
    "keyed": {"stream_by": "key"},  # no relay
    "merged": JOINED,  # relays, and one partition that merges and joins
    "sampled": JOINED | {"sample_share": 0.5},  # a join stage between the two
}
EXPOSED_BY = {
    "awaited-outputs": ("keyed", ("reject", "dead_letters")),
    "offset-in-state": ("keyed", ("kill_at", "commit written")),
    "commit-last": ("keyed", ("kill_at", "some chunks written")),
    "epochs": ("keyed", ("freeze_at", "chunks written")),
    "relay-offsets": ("merged", ("kill_all",)),
}


def plan(layout, count, seed):
    """One fault of each kind, then more at random, in a seeded order."""
    rng = random.Random(f"{layout}{seed}")
    steps = STEPS if layout == "keyed" else STEPS + RELAY_STEPS
    rejected = {"keyed": [], "merged": ["learn"], "sampled": ["join", "learn"]}[layout]
    kinds = [
        *(("kill_at", step) for step in steps),
        *(("reject", kind) for kind in ("dead_letters", *rejected)),
        ("freeze_at", "chunks written"),
        ("kill_at_random",),
        ("kill_all",),
        ("scale_out_and_in",),
        ("restart_broker",),
        ("recover_from_compacted",),
    ]
    pool = [*(("freeze_at", step) for step in steps), *[("kill_at_random",)] * 3, *kinds[-6:]]
    faults = kinds + rng.choices(pool, k=max(0, count - len(kinds)))
    rng.shuffle(faults)
    return faults[:count]


def run(kafka, layout, faults, seed=0, without=None):
    """Raises AssertionError unless state and outputs end as in an uninterrupted run."""
    with ExitStack() as stack:
        chaos = Chaos(kafka, stack, layout, seed, without)
        with chaos.traffic():
            for number, (name, *arguments) in enumerate(faults, 1):
                chaos.settle()
                print(
                    time.strftime("%T"), layout, f"fault {number}: {name}", *arguments, flush=True
                )
                getattr(chaos, name)(*arguments)
            chaos.settle()
            chaos.wait(chaos.has_every_output, "an output of every kind")
        chaos.wait(chaos.pipe.is_settled, "the last records")
        for worker in chaos.workers:
            worker.send_signal(signal.SIGTERM)
        assert [worker.exit_code() for worker in chaos.workers] == [0] * chaos.count
        return assert_as_if_uninterrupted(chaos.pipe, chaos.logs)


def assert_eventful(counts):
    assert all(counts[kind] for kind in KINDS), counts
    assert counts["duplicates"], "no fault made a worker repeat itself"


class Chaos:
    """Each fault begins with `count` running workers. Behind relays, one partition stays idle."""

    def __init__(self, kafka, stack, layout, seed, without):
        self.kafka, self.stack, self.rng = kafka, stack, random.Random(seed)
        self.is_relayed = layout != "keyed"
        labels = {"labels_topic": kafka.create_topic(partitions=2)} if self.is_relayed else {}
        topic = kafka.create_topic(partitions=PARTITIONS)
        self.pipe = Pipe(kafka.address, topic, **LAYOUTS[layout] | labels)
        self.busy = [0, 2] if self.is_relayed else [0, 1, 2]
        self.messages = (
            labelled_apart(seed, self.busy, period=1500, faults=0.01)
            if self.is_relayed
            else keyed_streams(seed, self.busy)
        )
        self.logs = stack.enter_context(RelayLogs(self.pipe).following())
        self.traps = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.prepare = partial(plant, self.traps, without)
        self.workers, self.count = [], 1 + self.is_relayed
        self.allowance = BURST

    @contextmanager
    def traffic(self):
        done = threading.Event()

        def paced():
            while not done.wait(0.02):
                # On a busy machine, a trickle keeps the backlog from growing without end.
                count = RATE // 50 if self.allowance > 0 else 1
                self.allowance -= count
                yield from islice(self.messages, count)

        producer = threading.Thread(target=self.pipe.produce, args=(paced(),))
        producer.start()
        try:
            yield
        finally:
            done.set()
            producer.join()

    def start(self):
        worker = self.pipe.worker("--session-timeout", 3, prepare=self.prepare)
        self.workers.append(self.stack.enter_context(worker))

    def wait(self, condition, what):
        def holds():
            if value := condition():
                return value
            for worker in self.workers:
                assert worker.process.is_alive(), f"A worker exited:\n{worker.text()[-3000:]}"
            time.sleep(0.15)  # Asking too often takes the processor from the workers.
            return None

        return wait_for(
            holds, lambda: f"{what}\n" + "\n".join(w.text()[-2000:] for w in self.workers), 180
        )

    def settle(self):
        """Wait until every worker has a share, and every stage has made progress."""
        while len(self.workers) < self.count:
            self.start()
        self.wait(partial(self.pipe.is_shared, self.workers), "the partitions to be shared")
        places = [(self.pipe.topic, self.busy), *self.pipe.relays_in_use()]
        for topic, numbers in places:
            ends = self.pipe.ends(topic)
            self.wait(partial(self.has_passed, topic, {n: ends[n] for n in numbers}), topic)
        self.allowance = BURST

    def has_every_output(self):
        """The merge's order differs from run to run, and so does the time to a first episode."""
        self.allowance = BURST
        return all(any(self.pipe.ends(self.pipe.topics.output(kind)).values()) for kind in KINDS)

    def has_passed(self, topic, offsets):
        committed = self.pipe.committed(topic)
        return all(committed.get(number, 0) > offset for number, offset in offsets.items())

    def spring(self, signal_name, step):
        """Gives the first worker to reach the step, which is no longer counted as running."""
        draft = self.traps / "draft"
        draft.write_text(f"{signal_name} {step}")
        draft.rename(self.traps / "set")

        def sprung():
            self.allowance = BURST  # Some steps come only with a snapshot, which input pays for.
            return next((w for w in self.workers if (self.traps / str(w.pid)).exists()), None)

        worker = self.wait(sprung, f"the step: {step}")
        (self.traps / str(worker.pid)).unlink()
        self.workers.remove(worker)
        return worker

    def kill_at(self, step):
        assert self.spring("SIGKILL", step).exit_code() == -signal.SIGKILL

    def kill_at_random(self):
        """Once while working, and once more while a successor starts or recovers."""
        for longest in (1.0, 4.0):
            time.sleep(self.rng.uniform(0, longest))
            self.workers.pop(self.rng.randrange(self.count)).kill()
            self.start()

    def kill_all(self):
        """Once records have been relayed and applied that no checkpoint covers."""
        self.kill_at("outputs delivered")
        while self.workers:
            self.workers.pop().kill()

    def scale_out_and_in(self):
        while len(self.workers) < PARTITIONS:
            self.start()
        self.settle()
        self.workers.pop(self.rng.randrange(3)).stop()
        self.workers.pop(self.rng.randrange(2)).kill()

    def freeze_at(self, step):
        """The frozen worker wakes after successors have replaced every snapshot, and one of them
        has died, so what the sleeper writes and deletes decides the recovery."""
        sleeper = self.spring("SIGSTOP", step)
        self.settle()
        self.kill_at("relay trimmed" if self.is_relayed else "old chunks deleted")
        self.workers.append(sleeper)
        sleeper.send_signal(signal.SIGCONT)

    def reject(self, kind):
        """The broker refuses dead letters, or a relay's records but not its heartbeats, until a
        worker stops or has moved on regardless."""
        pipe, is_output = self.pipe, kind == "dead_letters"
        topic = pipe.topics.output(kind) if is_output else pipe.topics.relay(kind)
        self.kafka.configure(topic, max_message_bytes=300)
        far = sum(pipe.ends().values()) + 2 * RATE

        def exited():
            return [worker for worker in self.workers if not worker.process.is_alive()]

        wait_for(lambda: exited() or sum(pipe.committed().values()) > far, "a rejected message")
        self.kafka.configure(topic, max_message_bytes=1_048_588)
        for worker in exited():
            assert f"Cannot write to topic {topic}" in worker.failure()
        while self.workers:
            self.workers.pop().kill()

    def restart_broker(self):
        self.kafka.kill()
        for worker in self.workers:
            worker.wait(lambda: not worker.is_ready(), "it noticed the outage")  # noqa: B023
            assert worker.get("/healthz")[0] == 200
        self.kafka.start()

    def recover_from_compacted(self):
        """A worker's disk goes with it, so its successor has only the compacted changelogs."""
        tables = (*TABLES, WAITING) if self.is_relayed else TABLES
        changelogs = [self.pipe.topics.changelog(table) for table in tables]
        written = {topic: self.pipe.read(topic) for topic in changelogs}
        for topic in changelogs:
            self.kafka.configure(topic, segment_ms=500, min_cleanable_dirty_ratio=0.001)

        def compacted(topic):
            """Entries that were there before are gone from the log itself."""
            self.allowance = BURST
            places = {(each.partition(), each.offset()) for each in self.pipe.read(topic)}
            before = {(r.partition(), r.offset()) for r in written[topic] if r.value()}
            time.sleep(0.5)
            return 0 in {partition for partition, _ in before - places}

        for topic in changelogs:
            self.wait(partial(compacted, topic), f"compaction of {topic}")
            self.kafka.configure(topic, segment_ms=600_000)
        self.kill_all()


@click.command(help=__doc__)
@click.option("--faults", default=100, show_default=True, help="Shared among the layouts.")
@click.option("--seed", default=0, show_default=True)
@click.option("--layout", "layouts", type=click.Choice(list(LAYOUTS)), multiple=True)
@click.option("--without", type=click.Choice(list(PROTECTIONS)), help="Take a protection out.")
def main(faults, seed, layouts, without):
    layouts = layouts or list(LAYOUTS)
    shares = {name: len(range(at, faults, len(layouts))) for at, name in enumerate(layouts)}
    plans = {name: plan(name, count, seed) for name, count in shares.items()}
    if without:
        layout, fault = EXPOSED_BY[without]
        plans = {layout: [fault]}
    with ApacheKafka(QUICK) as kafka:
        for layout, chosen in plans.items():
            counts = run(kafka, layout, chosen, seed, without)
            print(f"{layout}: after {len(chosen)} faults, all is as if uninterrupted: {counts}")


if __name__ == "__main__":
    main()
