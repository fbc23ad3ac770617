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
from pathlib import Path

import click

from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.settings.topics import TABLES
from tests.kafka.apache import ApacheKafka, wait_for
from tests.kafka.sabotage import PROTECTIONS, STEPS, plant
from tests.kafka.traffic import Pipe, flipping

PARTITIONS, KEYS, RATE, BURST = 3, 2, 600, 3000
ONE_OF_EACH = [
    *(("kill_at", step) for step in STEPS),
    ("kill_at_random",),
    ("scale_out_and_in",),
    ("freeze_at", "chunks written"),
    ("reject_outputs",),
    ("restart_broker",),
    ("recover_from_compacted",),
]
EXPOSED_BY = {
    "awaited-outputs": ("reject_outputs",),
    "offset-in-state": ("kill_at", "commit written"),
    "commit-last": ("kill_at", "some chunks written"),
    "epochs": ("freeze_at", "chunks written"),
}


def plan(count, seed):
    """One fault of each kind, then more at random, in a seeded order."""
    rng = random.Random(seed)
    pool = [*ONE_OF_EACH, *(("freeze_at", step) for step in STEPS), *[("kill_at_random",)] * 3]
    faults = ONE_OF_EACH + rng.choices(pool, k=max(0, count - len(ONE_OF_EACH)))
    rng.shuffle(faults)
    return faults[:count]


def run(kafka, faults, seed=0, without=None):
    """Raises AssertionError unless state and outputs end as in an uninterrupted run."""
    with ExitStack() as stack:
        chaos = Chaos(kafka, stack, seed, without)
        chaos.start()
        with chaos.traffic():
            for number, (name, *arguments) in enumerate(faults, 1):
                chaos.settle()
                print(f"{time.strftime('%T')} fault {number}: {name}", *arguments, flush=True)
                getattr(chaos, name)(*arguments)
            chaos.settle()
        chaos.pipe.wait_caught_up(chaos.workers[0])
        chaos.workers[0].stop()
        return chaos.pipe.assert_as_if_uninterrupted() | {
            "records": sum(chaos.pipe.ends().values())
        }


class Chaos:
    """Each fault begins and ends with one running worker."""

    def __init__(self, kafka, stack, seed, without):
        self.kafka, self.stack, self.rng = kafka, stack, random.Random(seed)
        topic = kafka.create_topic(partitions=PARTITIONS)
        self.pipe = Pipe(kafka.address, topic, stream_by="key")
        self.traps = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.prepare = partial(plant, self.traps, without)
        self.workers = []
        self.seed = seed
        self.allowance = BURST

    @contextmanager
    def traffic(self):
        """Drifting keyed streams, with a bad record now and then, for as long as the block runs."""
        streams = [flipping(self.seed * 100 + n, period=400) for n in range(PARTITIONS * KEYS)]
        rng, done = random.Random(self.seed), threading.Event()

        def send():
            with Sender(self.pipe.connection) as sender:
                while not done.wait(0.02):
                    # On a busy machine, a trickle keeps the backlog from growing without end.
                    count = RATE // 50 if self.allowance > 0 else 1
                    self.allowance -= count
                    for _ in range(count):
                        key = rng.randrange(len(streams))
                        value = b"{not json" if rng.random() < 0.01 else next(streams[key])
                        sender.send(self.pipe.topic, key % PARTITIONS, b"key%d" % key, value)
                sender.flush()

        producer = threading.Thread(target=send)
        producer.start()
        try:
            yield
        finally:
            done.set()
            producer.join()

    def start(self):
        worker = self.pipe.worker(prepare=self.prepare)
        self.workers.append(self.stack.enter_context(worker))
        return worker

    def wait(self, condition, what):
        def holds():
            for worker in self.workers:
                assert worker.process.is_alive(), f"A worker exited:\n{worker.text()[-3000:]}"
            return condition()

        wait_for(
            holds, lambda: f"{what}\n" + "\n".join(w.text()[-2000:] for w in self.workers), 180
        )

    def settle(self):
        """Wait until every worker has a share, and every partition has made progress."""

        def shared():
            shares = [worker.is_ready() and worker.partitions() for worker in self.workers]
            return all(shares) and sum(map(len, shares)) == PARTITIONS

        self.wait(shared, "the partitions to be shared")
        ends = self.pipe.ends()
        self.wait(lambda: all(self.pipe.committed().get(n, 0) > ends[n] for n in ends), "progress")
        self.allowance = BURST

    def spring(self, worker, signal_name, step):
        trap, draft = self.traps / str(worker.pid), self.traps / "draft"
        draft.write_text(f"{signal_name} {step}")
        draft.rename(trap)
        worker.wait(lambda: not trap.exists(), f"the step: {step}")

    def kill_at(self, step):
        worker = self.workers.pop()
        self.spring(worker, "SIGKILL", step)
        assert worker.exit_code() == -signal.SIGKILL
        self.start()

    def kill_at_random(self):
        """Once while working, and once more while the successor starts or recovers."""
        for longest in (1.0, 4.0):
            time.sleep(self.rng.uniform(0, longest))
            self.workers.pop().kill()
            self.start()

    def scale_out_and_in(self):
        self.start()
        self.start()
        self.settle()
        self.workers.pop(self.rng.randrange(3)).stop()
        self.workers.pop(self.rng.randrange(2)).kill()

    def freeze_at(self, step):
        """The frozen worker wakes after its successor has replaced every snapshot, and then the
        successor dies, so what the sleeper wrote and deleted decides the recovery."""
        sleeper = self.workers.pop()
        self.spring(sleeper, "SIGSTOP", step)
        successor = self.start()
        self.settle()
        self.spring(successor, "SIGKILL", "old chunks deleted")
        self.workers = [sleeper]
        sleeper.send_signal(signal.SIGCONT)

    def reject_outputs(self):
        """The broker refuses dead letters, until the worker stops or has moved on regardless."""
        worker, topic = self.workers.pop(), self.pipe.topics.output("dead_letters")
        self.kafka.configure(topic, max_message_bytes=100)
        far = sum(self.pipe.ends().values()) + 2 * RATE

        def reacted():
            return not worker.process.is_alive() or sum(self.pipe.committed().values()) > far

        wait_for(reacted, "a rejected output")
        self.kafka.configure(topic, max_message_bytes=1_048_588)
        if worker.process.is_alive():
            worker.kill()
        else:
            assert f"Cannot write to topic {topic}" in worker.failure()
        self.start()

    def restart_broker(self):
        (worker,) = self.workers
        self.kafka.kill()
        self.wait(lambda: not worker.is_ready(), "the worker to notice the outage")
        assert worker.get("/healthz")[0] == 200
        self.kafka.start()

    def recover_from_compacted(self):
        """A worker keeps nothing on disk, so its successor has only the compacted changelogs."""
        changelogs = [self.pipe.topics.changelog(table) for table in TABLES]
        written = {topic: self.pipe.read(topic) for topic in changelogs}
        for topic in changelogs:
            self.kafka.configure(topic, segment_ms=500, min_cleanable_dirty_ratio=0.001)

        def compacted(topic):
            """Chunks that were there before are gone from the log itself."""
            places = {(each.partition(), each.offset()) for each in self.pipe.read(topic)}
            before = {(r.partition(), r.offset()) for r in written[topic] if r.value()}
            return {partition for partition, _ in before - places} == set(range(PARTITIONS))

        for topic in changelogs:
            self.allowance = BURST
            self.wait(partial(compacted, topic), f"compaction of {topic}")
            self.kafka.configure(topic, segment_ms=600_000)
        self.workers.pop().kill()
        self.start()


@click.command(help=__doc__)
@click.option("--faults", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--without", type=click.Choice(list(PROTECTIONS)), help="Take a protection out.")
def main(faults, seed, without):
    chosen = [EXPOSED_BY[without]] if without else plan(faults, seed)
    with ApacheKafka() as kafka:
        counts = run(kafka, chosen, seed, without)
    print(f"After {len(chosen)} faults, state and outputs equal an uninterrupted run's: {counts}")


if __name__ == "__main__":
    main()
