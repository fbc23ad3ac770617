"""What the label join needs of a file in any format: its records' times, or only its labels."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from operator import attrgetter

from cmdrift.features.infer import listed
from cmdrift.features.rows import Block, Features, named, row_at
from cmdrift.features.values import BadRow, Problem, is_missing, quoted
from cmdrift.results import NO_TIME
from cmdrift.stream.records import Records, no_features
from cmdrift.stream.times import to_time
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.decode.files.layout import Layout, find_column

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_SAMPLE_ROWS = 100


def with_times(
    chunks: Iterator[Decoded],
    notes: list[str],
    in_order: bool,
    fields: Callable[[Records], Features] = attrgetter("features"),
) -> Iterator[Decoded]:
    """Where no setting names the time, the only column of ISO times serves. It stays a field."""
    name, is_decided = None, False
    for chunk in chunks:
        records = chunk.records
        if records.ids and not is_decided:
            names, is_decided = (
                [] if records.times else _time_columns(fields(records), in_order),
                True,
            )
            name = find_column("time", names) or find_column("timestamp", names)
            if name := names[0] if len(names) == 1 else name:
                notes.append(f"The time is the column {quoted(name)}; --time chooses another.")
            elif names:
                notes.append(f"Each of {listed(names)} may be the time; name it with --time.")
        if name:
            records = records._replace(times=_times(fields(records), name))
        yield chunk._replace(records=records)


def _time_columns(features: Features, in_order: bool) -> list[str]:
    rows = [named(row_at(features, at)) for at in range(min(len(features), _SAMPLE_ROWS))]
    names = []
    for name in dict.fromkeys(n for row in rows for n in row if isinstance(row[n], str)):
        cells = [str(row[name]).strip() for row in rows if not is_missing(row.get(name))]
        # A date of birth, say, is not when its record was made.
        falls = sum(after < before for before, after in pairwise(cells)) if in_order else 0
        if 2 * sum(bool(_ISO.fullmatch(cell)) for cell in cells) > len(cells) > 4 * falls:
            names.append(name)
    return names


def _times(features: Features, name: str) -> list[int]:
    if isinstance(features, Block):
        cells = features.column(name)
    else:
        cells = [named(row).get(name) for row in features]
    times = dict.fromkeys(cells, NO_TIME)
    for cell in times:
        try:  # noqa: SIM105 (suppress takes as long as the parsing)
            times[cell] = to_time(cell, name)
        except BadRow:
            pass
    return list(map(times.__getitem__, cells))


def as_labels(chunk: Decoded, layout: Layout) -> Decoded:
    """Each row must have an ID and a label. Its other fields are not used."""
    records, bad = chunk.records, {}
    for at, label in enumerate(records.labels):
        if not (records.own_ids and records.own_ids[at]):
            bad[at] = Problem("bad_id", layout.id, f"it has no ID in {quoted(layout.id)}")
        elif label is None:
            bad[at] = Problem(
                "bad_label", layout.label, f"it has no label in {quoted(layout.label)}"
            )
    refused = chunk.refused + [(records.source(at), problem) for at, problem in bad.items()]
    records = records._replace(features=no_features(len(records.ids)))
    return chunk._replace(records=records.without(set(bad)), refused=refused)
