"""Runs the processor on messages and the command on files, checking the accounts each time."""

import csv
import json
import random
from types import SimpleNamespace

from click.testing import CliRunner

from cmdrift_worker.cli.main import main
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.files import open_file
from cmdrift_worker.processing.messages import each_prediction, to_messages
from cmdrift_worker.processing.outputs import Outputs
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.options import build, flag_of
from cmdrift_worker.settings.processing import Settings
from tests.input.writers import write

SMALL = {"window": 100, "warmup": 50, "sample_size": 200}


def records(count, seed=0, flip_at=None):
    """Messages whose label tells whether x1 > 0.5, and from `flip_at` on the opposite."""
    rng = random.Random(seed)
    found = []
    for row in range(count):
        features = {"x1": round(rng.random(), 4), "x2": round(rng.random(), 4)}
        high = (features["x1"] > 0.5) ^ (flip_at is not None and row >= flip_at)
        found.append({"id": f"r{row}", "features": features, "label": "UP" if high else "DOWN"})
    return found


def orders(count, seed=0, flip_at=None):
    """Flat rows with every kind of field. From `flip_at` on, labels flip where colour is teal."""
    rng = random.Random(seed)
    found = []
    for row in range(count):
        price, colour = round(rng.uniform(0, 2000), 2), rng.choice(["red", "café noir", "teal"])
        flipped = flip_at is not None and row >= flip_at and colour == "teal"
        found.append(
            {
                "id": f"o{row}",
                "created_at": 1_700_000_000 + 60 * row,
                "price": price,
                "weight": None if row % 11 == 5 else round(rng.uniform(-1, 1), 2),
                "items": rng.randrange(9),
                "colour": colour,
                "member": rng.random() < 0.5,
                "label": "keep" if (price > 1000) ^ flipped else "return",
            }
        )
    return found


class Driver:
    """One partition. Its attributes `events`, `dead_letters` and so on hold all outputs so far."""

    def __init__(self, spool=None, **chosen):
        self.settings = build(Settings, SMALL | chosen)
        self.processor = Processor(self.settings, source="orders", spool=spool)
        self.outputs = Outputs(1, 0)

    def __getattr__(self, name):
        return getattr(self.outputs, name)

    def send(self, messages, keys=None):
        values = [
            m if m is None or isinstance(m, bytes) else json.dumps(m).encode() for m in messages
        ]
        offsets = range(self.processor.offset + 1, self.processor.offset + 1 + len(values))
        keys = keys or [None] * len(values)
        outputs = self.processor.process(Batch(offsets, keys, values, [1000 + o for o in offsets]))
        self.outputs.extend(outputs)
        self._check_accounts()
        return self

    def finish(self):
        self.outputs.extend(self.processor.finish())
        self._check_accounts()
        return self

    def restart(self):
        parts = list(self.processor.snapshot())
        self.processor = Processor.restore(
            self.settings, 0, 1, parts[::-1], "orders", spool=self.processor.spool
        )
        return self

    @property
    def counts(self):
        counts = self.processor.counts
        return counts.applied, counts.dead_lettered, counts.waiting

    @property
    def rows(self):
        return list(each_prediction(self.outputs))

    @property
    def causes(self):
        return [letter.cause for letter in self.dead_letters]

    @property
    def alerts(self):
        return [notice for notice in self.notices if notice.level != "info"]

    def schema(self, stream="0"):
        found = self.processor.streams[stream].learner.schema.encoder.fields.values()
        return {field.name: field.kind for field in found}

    def status(self, stream="0"):
        return self.processor.status()[stream]

    def accuracy(self, last):
        return sum(row.label == row.prediction for row in self.rows[-last:]) / last

    def messages(self):
        return sorted(to_messages(self.outputs, predictions=True), key=repr)

    def _check_accounts(self):
        """Each record is in exactly one place, going by the outputs and the saved state alone."""
        counts, places = self.processor.counts, [letter.offset for letter in self.dead_letters]
        assert len(places) == counts.dead_lettered
        places += [source.offset for source in self.processor.waiting()]
        assert len(places) - counts.dead_lettered == counts.waiting
        runs = self.outputs.predictions
        learnt = [o for run in runs if run.positions[0] is not None for o in run.offsets]
        asked = {o for run in runs if run.positions[0] is None for o in run.offsets}
        joined = asked - set(places) - set(learnt)
        assert len(learnt) + len(joined) == counts.applied
        places += [*learnt, *joined]
        assert (
            len(set(places))
            == len(places)
            == counts.read - counts.repeats - sum(counts.left_out.values())
        )
        assert counts.read + counts.tombstones == self.processor.offset + 1


def run(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def replay(path, out, *flags, **options):
    """What `cmdrift replay` printed and wrote."""
    small = [f"{flag_of(name)}={value}" for name, value in SMALL.items()]
    result = run("replay", path, "--out", out, *small, *flags, **options)
    assert result.exit_code == 0, result.output
    summary = json.loads((out / "summary.json").read_bytes())
    assert summary["read"] == sum(
        summary[name] for name in ("applied", "repeats", "dead_lettered", "waiting")
    ) + sum(summary["left_out"].values())
    with (out / "predictions.csv").open(encoding="utf-8", newline="") as file:
        predictions = list(csv.DictReader(file))
    logs = {
        name.replace("-", "_"): list(
            map(json.loads, (out / f"{name}.jsonl").read_bytes().splitlines())
        )
        for name in ("events", "regions", "dead-letters")
    }
    return SimpleNamespace(text=result.output, summary=summary, predictions=predictions, **logs)


def refusal(*arguments, **options):
    """The one sentence of a command that must fail."""
    result = run(*arguments, **options)
    assert result.exit_code != 0, result.output
    last = result.stderr.splitlines()[-1]
    assert last.startswith("Error: "), result.output
    return last


def read(tmp_path, content, **options):
    """The messages that a file stands for."""
    with open_file(write(tmp_path / "data", content), Settings(), FileSettings(**options)) as file:
        return [value.decode() for _, value in file.messages()]
