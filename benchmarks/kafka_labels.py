"""Payments on several partitions of Apache Kafka, with their chargebacks on another topic."""

import argparse
import json
import random
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import Producer

from benchmarks.kafka_rig import cpu_used, megabytes, rates_in_turns
from benchmarks.payments import FEATURES, HORIZON, payments
from benchmarks.streams import print_table
from cmdrift.precompile import compile_kernels
from tests.input.driver import run
from tests.kafka.apache import ApacheKafka
from tests.kafka.traffic import Pipe
from tests.kafka.workers import Worker

SEGMENT = {"electronics", "BR"}
WAIT, DAY = ["--label-wait", "7d", "--default-label", "false"], 86_400_000
WEEK_OF_ROWS = 80_000


def milliseconds(column):
    return column.dt.as_unit("ms").astype("int64").to_numpy()


class Shop:
    """Payments keyed by user, and chargebacks keyed by payment. Kafka has the records' times."""

    def __init__(self, kafka, partitions=6, label_partitions=3):
        self.brokers = kafka.address
        self.pipe = Pipe(kafka.address, kafka.create_topic(None, partitions, retention_ms=-1))
        self.labels = label_partitions and kafka.create_topic(
            None, label_partitions, retention_ms=-1
        )
        self.flags = ["--labels-topic", self.labels, *WAIT] if self.labels else []
        self.producer = Producer({"bootstrap.servers": kafka.address, "linger.ms": 20})

    def send(self, frame, nightly=False):
        return self.send_all(self.messages(frame, nightly))

    def messages(self, frame, nightly=False):
        """In the order of time. With no labels' topic, each payment brings its label."""
        times, columns = milliseconds(frame.time), ["id", *FEATURES, *["label"] * (not self.labels)]
        values = map(msgspec.json.encode, frame[columns].to_dict("records"))
        messages = list(
            zip(times.tolist(), [self.pipe.topic] * len(frame), frame.user, values, strict=True)
        )
        if self.labels:
            frauds = frame[frame.label]
            sent = milliseconds(frauds.label_time)
            sent = (
                np.minimum(-(-sent // DAY) * DAY, milliseconds(frauds.time) + 7 * DAY)
                if nightly
                else sent
            )
            pairs = zip(sent.tolist(), frauds.id, strict=True)
            messages += [
                (at, self.labels, name, b'{"label": true}') for at, name in pairs if at <= times[-1]
            ]
        return sorted(messages)

    def send_all(self, messages):
        for at, topic, key, value in messages:
            self.produce(topic, key, value, at)
        self.producer.flush()
        return len(messages)

    def produce(self, topic, key, value, timestamp):
        while True:
            try:
                return self.producer.produce(topic, value, key, timestamp=timestamp)
            except BufferError:
                self.producer.poll(0.05)

    @contextmanager
    def workers(self, count, *flags, cold=False):
        def are_shared():
            shares = [each.is_ready() and each.partitions() for each in workers]
            return all(shares) and sum(map(len, shares)) == len(self.pipe.partitions)

        with ExitStack() as stack:
            place = self.brokers, self.pipe.topic, *self.flags, *flags
            workers = [stack.enter_context(Worker(*place, cold=cold)) for _ in range(count)]
            workers[0].wait(are_shared, "the partitions to be shared", timeout=600)
            yield workers

    def wait_until_read(self, workers, messages):
        def total(name):
            return sum(each.metric(name) for each in workers)

        def is_done():
            time.sleep(1)  # A scrape costs the worker CPU time too.
            return total("records_read_total") >= messages

        workers[0].wait(is_done, "every message", timeout=3600)
        self.pipe.wait_caught_up(workers[0])


def confirmed(events):
    return list(
        {e["id"]: e for e in events if (e["kind"], e["status"]) == ("change", "confirmed")}.values()
    )


def names_segment(event, regions):
    rules = [region for region in regions if region["episode"] == event["episode"]][-1]["rules"]
    return bool(rules) and {each.get("equals") for each in rules[0]["conditions"]} >= SEGMENT


def replayed(*arguments):
    with tempfile.TemporaryDirectory() as out:
        result = run("replay", *arguments, "--out", out)
        assert result.exit_code == 0, result.output
        return confirmed(map(json.loads, Path(out, "events.jsonl").read_text().splitlines()))


def replayed_files(frame):
    with tempfile.TemporaryDirectory() as folder:
        records, labels = Path(folder, "payments.csv"), Path(folder, "chargebacks.csv")
        frame[["id", "time", *FEATURES]].to_csv(records, index=False)
        frauds = frame[frame.label].sort_values("label_time")
        frauds[["id", "label"]].assign(time=frauds.label_time).to_csv(labels, index=False)
        return replayed(records, "--labels", labels, "--time", "time", *WAIT)


def fraud(kafka, seeds, replays):
    """The payments are sent at full speed to two running workers."""
    print(
        "| Seed | Changes | Payments past the wait | Names the segment | Dead letters "
        "| Onset, hours off | Confirmed at: live, topics, files |"
    )
    print("|---|---|---|---|---|---|---|")
    for seed in seeds:
        shop, onset = Shop(kafka), 40_000 + 1777 * (seed % 7)
        frame = payments(onset + WEEK_OF_ROWS + HORIZON, seed, onset)
        with shop.workers(2, "--checkpoint-interval", 1) as workers:
            shop.wait_until_read(workers, shop.send(frame))
        changes, cells = confirmed(shop.pipe.outputs("events")), [""] * 2
        letters, times = len(shop.pipe.outputs("dead_letters")), milliseconds(frame.time)
        off, found = "", [changes]
        if changes:
            due = times.searchsorted([times[onset] + 7 * DAY, changes[0]["timestamp"]])
            cells = [due[1] - due[0], names_segment(changes[0], shop.pipe.outputs("regions"))]
            off = f"{(changes[0]['onset_time'] - times[onset]) / 3_600_000:+.1f}"
        if seed - seeds[0] < replays:
            found += [replayed("--brokers", shop.brokers, "--topic", shop.pipe.topic, *shop.flags)]
            found += [replayed_files(frame)]
        places = ", ".join(" ".join(e["record_id"] for e in each) or "none" for each in found)
        print(
            "|",
            " | ".join(map(str, [seed, len(changes), *cells, letters, off, places])),
            "|",
            flush=True,
        )


def stable(kafka, seeds):
    for nightly in (False, True):
        changes = letters = 0
        for seed in seeds:
            shop = Shop(kafka)
            with shop.workers(2, "--checkpoint-interval", 1) as workers:
                shop.wait_until_read(workers, shop.send(payments(130_000, 1000 + seed), nightly))
            changes += len(confirmed(shop.pipe.outputs("events")))
            letters += len(shop.pipe.outputs("dead_letters"))
        print(
            f"{len(seeds)} stable seeds, {nightly=}: {changes} changes, {letters} dead letters",
            flush=True,
        )


def delay(kafka, seeds):
    """Labels flip in one merchant kind. The delay counts all partitions' rows."""
    for partitions, count in ((1, 1), (12, 2)):
        delays = []
        for seed in seeds:
            shop, frame = Shop(kafka, partitions, 0), payments(14_000, seed)
            frame.loc[10_000:, "label"] ^= frame.kind == "fuel"
            with shop.workers(count, "--checkpoint-interval", 1) as workers:
                shop.wait_until_read(workers, shop.send(frame))
            (change,) = confirmed(shop.pipe.outputs("events"))
            delays.append(change["position"] - 10_000)
        print(
            f"{partitions} partitions, {count} workers: {delays}, mean {np.mean(delays):.0f}",
            flush=True,
        )


def rates(kafka, rows):
    """Payments for each CPU-second of all workers, from a backlog."""
    frame = payments(rows, 0)
    cases = {
        "A plain worker: one partition, labels in the records": (1, 0, 1, []),
        "12 partitions and a labels' topic, one worker": (12, 3, 1, []),
        "The same, two workers": (12, 3, 2, []),
        "One worker, a share of 0.02": (12, 3, 1, ["--sample-share", 0.02]),
        "Two workers, a share of 0.02": (12, 3, 2, ["--sample-share", 0.02]),
    }

    def measure(partitions, label_partitions, count, flags):
        shop = Shop(kafka, partitions, label_partitions)
        sent, table = shop.messages(frame), (frame[FEATURES], frame.label)
        with shop.workers(count, *flags) as workers:
            before = np.array(list(map(cpu_used, workers)))
            alone, through = rates_in_turns(
                workers, lambda start, stop: shop.send_all(sent[start:stop]), len(sent), *table
            )
            seconds = np.array(list(map(cpu_used, workers))) - before
        return alone, through, f"{through / alone:.0%}", ", ".join(f"{s:.1f}" for s in seconds)

    header = ["Case", "Payments per CPU-second in process", "In workers", "Share", "CPU seconds"]
    print_table(header, ((name, *measure(*case)) for name, case in cases.items()))


def waiting(kafka, rows):
    """Records of 300 bytes, a third of them random text, that get no label."""
    shop, rng, start = Shop(kafka), random.Random(0), round(time.time() * 1000) - DAY
    for row in range(rows):
        numbers = ",".join(f'"x{n}":{rng.random():.4f}' for n in range(10))
        value = f'{{"id":"p{row}","features":{{{numbers}}},"trace":"{rng.randbytes(50).hex()}"}}'
        shop.produce(shop.pipe.topic, b"%d" % (row % 60_000), value.ljust(300), start + row)
    shop.producer.flush()
    with shop.workers(1, cold=True) as (worker,):
        before = cpu_used(worker)
        shop.wait_until_read([worker], rows)
        print(
            f"{worker.metric('waiting_records'):,.0f} waiting: "
            f"peak {megabytes(worker, 'VmHWM'):,.0f} MB, "
            f"{worker.metric('waiting_bytes') / 1e6:,.0f} MB on disk, "
            f"{rows / (cpu_used(worker) - before):,.0f} records per CPU-second",
            flush=True,
        )
    began = time.monotonic()
    with shop.workers(1, cold=True) as (worker,):
        seconds = time.monotonic() - began
        for row in range(1000):
            shop.produce(shop.labels, f"p{row}", json.dumps(row % 2), start + rows)
        shop.producer.flush()
        shop.wait_until_read([worker], 1000)
        assert worker.metric("records_total", outcome="applied") == 2000
        print(
            f"After kill -9, ready on an empty disk in {seconds:.0f} s, with "
            f"{worker.metric('waiting_records'):,.0f} waiting once 1,000 had been labelled: "
            f"peak {megabytes(worker, 'VmHWM'):,.0f} MB"
        )


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    parts = ["fraud", "stable", "delay", "rates", "waiting"]
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--runs", type=int, default=10)
    arguments.add_argument("--replays", type=int, default=3, help="runs to replay as well")
    arguments.add_argument("--rows", type=int, default=500_000)
    arguments.add_argument("--waiting", type=int, default=10_000_000)
    options = arguments.parse_args()
    seeds = range(options.seed, options.seed + options.runs)
    jobs = {
        "fraud": lambda: fraud(kafka, seeds, options.replays),
        "stable": lambda: stable(kafka, seeds),
        "delay": lambda: delay(kafka, seeds),
        "rates": lambda: rates(kafka, options.rows),
        "waiting": lambda: waiting(kafka, options.waiting),
    }
    compile_kernels()
    with ApacheKafka() as kafka:
        for part in options.only:
            jobs[part]()


if __name__ == "__main__":
    main()
