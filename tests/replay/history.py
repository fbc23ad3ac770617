"""Topics and files with a known past, and the folders that replays make of them."""

import csv
import json
import subprocess
from contextlib import chdir
from itertools import islice
from pathlib import Path

from click.testing import CliRunner
from confluent_kafka import Producer

from cmdrift_worker.cli.main import main
from cmdrift_worker.settings.options import flag_of
from tests.kafka.traffic import SMALL, flipping

FLAGS = [f"{flag_of(name)}={value}" for name, value in SMALL.items()]


def rows(count, seed=0, period=600):
    return list(islice(flipping(seed, period), count))


def cmdrift(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def run_offered(command, folder):
    """A command of a report, as a real shell splits it. Gives the file that it wrote."""
    echo = f"cmdrift() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.check_output(["bash", "-c", echo], text=True).split("\0")[:-1]
    with chdir(folder):
        cmdrift(*words)
    return read_csv(folder / words[-1])


def send(address, topic, values, partition=0, keys=None, times=None):
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})
    failures = []
    for at, value in enumerate(values):
        producer.produce(
            topic,
            value,
            keys[at] if keys else None,
            partition,
            on_delivery=lambda error, _: error and failures.append(error),
            timestamp=times[at] if times else 0,
        )
    assert producer.flush(60) == 0
    assert not failures


class Replay:
    """Runs `cmdrift replay` with small windows."""

    def __init__(self, out, *arguments):
        self.out = Path(out)
        self.printed = cmdrift("replay", *FLAGS, "--out", out, *arguments)
        self.summary = json.loads((self.out / "summary.json").read_text())

    @classmethod
    def of_topic(cls, address, topic, out, *flags):
        return cls(out, "--brokers", address, "--topic", topic, *flags)

    @classmethod
    def of_lines(cls, lines, folder, *flags):
        (folder / "input.jsonl").write_bytes(b"\n".join(lines))
        return cls(folder / "out", folder / "input.jsonl", *flags)

    @classmethod
    def of_frame(cls, frame, path, *flags):
        frame.to_csv(path, index=False)
        return cls(path.parent / "out", path, *flags)

    def lines(self, name):
        return [json.loads(line) for line in (self.out / f"{name}.jsonl").read_bytes().splitlines()]

    @property
    def predictions(self):
        return read_csv(self.out / "predictions.csv")

    @property
    def ids(self):
        return [row["id"] for row in self.predictions]

    @property
    def report(self):
        return (self.out / "report.html").read_text()

    def files(self):
        found = filter(Path.is_file, self.out.rglob("*"))
        return {path.relative_to(self.out): path.read_bytes() for path in found}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def ids_of(values):
    return [json.loads(value)["id"] for value in values]
