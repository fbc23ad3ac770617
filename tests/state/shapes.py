"""The shape of stored data: the path and type of each value that sample runs store.

    python -m tests.state.shapes

records the present shapes, for versions that are not yet released.
"""

import json
import warnings
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

from cmdrift import DriftPipeline
from cmdrift.state.codec import Format
from cmdrift.state.formats import CHECKPOINT, MODEL, STREAM
from tests.kafka.memory import apply, batch_of, save, take_over
from tests.state import consumer, stored

FORMATS = {"checkpoint": CHECKPOINT, "stream": STREAM, "model": MODEL}
RELEASED = {"checkpoint": 2, "stream": 2, "model": 2}  # Raise these with each release.


def file_of(name):
    return Path(__file__).with_name("shapes") / f"{name}-{FORMATS[name].version}.txt"


def lines_of(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from lines_of(item, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list):
        # A short list of mixed types is a tuple, in which each place has its meaning.
        is_tuple = len(value) < 10 and len(set(map(type, value))) > 1
        for place, item in enumerate(value):
            yield from lines_of(item, f"{path}[{place if is_tuple else ''}]")
        if not value:
            yield f"{path}: empty"
    elif isinstance(value, str) and value.startswith("["):
        yield from lines_of(json.loads(value), f"{path}.json")
    elif isinstance(value, np.ndarray):
        yield f"{path}: {value.dtype}, {value.ndim}-d"
    else:
        yield f"{path}: {type(value).__name__}"


def _store_samples():
    """Old data opened and saved again, and new runs that are saved every few rows."""
    for name in stored.PIPELINES:
        pipeline = DriftPipeline.from_bytes(stored.pipeline(name).saved)
        pipeline.to_bytes()
        pipeline.process(*stored.pipeline(name).rest())
    rows = [{"x": n % 7 or None, "shop": "ab"[n % 2]} for n in range(100)]
    DriftPipeline().process(rows, [row["shop"] for row in rows], [f"r{n}" for n in range(100)])
    weighted = DriftPipeline()
    weighted._learner.weigh({"a": 4})
    weighted.process(rows, [row["shop"] for row in rows], [f"r{n}" for n in range(100)])
    weighted.to_bytes()
    X = np.random.default_rng(0).random((7500, 3))
    X[5000:, 0] += 9
    X[5000:5300, 1] = X[7000:, 2] = np.nan
    watched = DriftPipeline(task="unlabelled")
    watched.process(X, None, scores=np.linspace(0, 1, 7500) * 997 % 1)
    watched.to_bytes()
    numeric, numbers = DriftPipeline(), [n % 7 + n / 9 for n in range(700)]
    numeric.process(rows * 7, numbers, user_predictions=numbers)
    numeric.to_bytes()
    scored = DriftPipeline()
    scored.process(X[:1200, :2], X[:1200, 0] > X[:1200, 2], scores=X[:1200, 0])
    scored.to_bytes()
    old = stored.checkpoint("keyed")
    save(take_over(old.tables(), old.built(), consumer.events_of(old.messages())), {})
    source, tables = old.source(), {}
    partition = take_over(tables, old.built())
    for start in range(0, len(source), 150):
        apply(partition, batch_of(source[start : start + 150], start))
        save(partition, tables)


def present_shapes():
    shapes, encode = defaultdict(set), Format.encode

    def spy(self, state):
        data = encode(self, state)
        shapes[self].update(lines_of(self.decode(data)))
        return data

    with patch.object(Format, "encode", spy), warnings.catch_warnings(action="ignore"):
        _store_samples()
    return {name: _without_gaps(shapes[each]) for name, each in FORMATS.items()}


def _without_gaps(lines):
    """A None or an empty list says nothing where other samples show what the place can hold."""
    gaps = {line for line in lines if line.endswith((": NoneType", ": empty"))}
    full = lines - gaps
    for gap in gaps:
        path = gap.rpartition(": ")[0]
        if not any(line.startswith((f"{path}:", f"{path}.", f"{path}[")) for line in lines - gaps):
            full.add(gap)
    return full


def complaint(name, shape):
    """What differs from the recorded shape, and what to do about it. Empty if nothing does."""
    file, version = file_of(name), FORMATS[name].version
    recorded = set(file.read_text().splitlines()) if file.exists() else set()
    changes = [f"{'+' if line in shape else '-'} {line}" for line in sorted(shape ^ recorded)]
    advice = "run `python -m tests.state.shapes`"
    if version <= RELEASED[name]:
        step = f"cmdrift/state/migrations/{name}_{version + 1}.py"
        advice = f"add {step}, list it in cmdrift/state/formats.py, and {advice}"
    else:
        advice = f"see that {name}_{version}.py makes the same change to old data, and {advice}"
    return "\n".join([f"The stored {name} changed: {advice}.", *changes]) if changes else ""


if __name__ == "__main__":
    for name, shape in present_shapes().items():
        if FORMATS[name].version > RELEASED[name]:
            file_of(name).write_text("".join(f"{line}\n" for line in sorted(shape)))
        elif text := complaint(name, shape):
            raise SystemExit(text)
