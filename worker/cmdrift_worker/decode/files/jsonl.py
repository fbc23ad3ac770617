"""JSON: each record is a message, and goes through the decoder that Kafka's do."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from cmdrift.features.rows import Features
from cmdrift.features.values import BadRow, quoted
from cmdrift.stream.records import Records
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.decode.files.joining import with_times
from cmdrift_worker.decode.files.layout import Reading, find_column, lay_out, usual_label
from cmdrift_worker.decode.parser import Parser
from cmdrift_worker.decode.score_fields import WHOLE, score_fields
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings, LabelFileSettings
from cmdrift_worker.settings.processing import RegistrySettings, Settings

DOCUMENT = re.compile(r'\s*(\[\s*\{|\{[ \t]*\n|\{.*\}(,\n|\{"))')  # not one object a line
_VALUE = re.compile(r"[^\s,\[\]]")
_LONGEST_VALUE = 2**23
_WHOLE_TABLE = re.compile(rb'\}\s*,\s*\{|\]\s*,\s*\[|\{\s*"0"|"label":\s*\[')
_UNPACK = """`jq -c '.data[]'` takes a list out of an object, and pandas needs orient="records\""""


def one_per_line(blocks: Iterator[str]) -> Iterator[str]:
    """A `DOCUMENT` as JSON Lines. Streaming parsers would refuse the NaN that Python writes."""
    text, parse = "", json.JSONDecoder().raw_decode
    for block in blocks:
        text, found, end = text + block, [], 0
        with suppress(ValueError, RecursionError):  # The next block may complete the value.
            while value := _VALUE.search(text, end):
                end = parse(text, value.start())[1]
                found.append(text[value.start() : end].replace("\n", " "))
        yield "\n".join(found) + "\n"
        if len(text := text[end:].lstrip(", \n")) > _LONGEST_VALUE:
            raise UserError(f"its JSON is broken or huge, from {quoted(text)} on; {_UNPACK}")
    if _VALUE.search(text):
        raise UserError(f"its JSON is broken or cut short, from {quoted(text)} on")


def read_messages(
    chunks: Iterator[list[bytes]], settings: Settings, options: FileSettings
) -> Reading:
    """The first messages tell how the file spells its fields."""
    head = next(chunks, [])
    settings = replace(settings, registry=RegistrySettings())
    paths, parse, messages = settings.records, Parser(settings).parse, []
    for line in head[:1000]:
        with suppress(BadRow, RecursionError):
            if len(line) <= paths.max_message_bytes and (found := parse(line)) is not None:
                messages.append(dict.fromkeys(_paths(found, paths.max_depth)))
        if sum(map(len, messages[-1:])) * len(messages) > 200_000:
            break
    if not messages or (len(head) == 1 and _WHOLE_TABLE.search(head[0])):
        raise UserError(f"it is not a JSON object for each record, within the limits; {_UNPACK}")
    names = list(dict.fromkeys(name for message in messages for name in message))
    container = find_column(paths.features_path, names) or paths.features_path
    is_labels = isinstance(options, LabelFileSettings)
    find_label = partial(find_column, paths.label) if paths.label else usual_label
    needs_none = paths.labels_topic or settings.fields.task == "unlabelled"
    if not (is_labels or needs_none or find_label(names)):
        if paths.label or container in names:
            # Records with IDs may get their labels after the head. If never, the stream says so.
            names.append(label := paths.label or "label")
            if not find_column(paths.id, names):
                raise UserError(f"no record has a label in {quoted(label)}; name it with --label")
        else:
            names = _label_last(names, messages, settings, options)
    layout = lay_out(names, settings, options)
    settings = replace(settings, skip_records=() if is_labels else settings.skip_records)
    settings = settings.with_records(
        label=layout.label or paths.label,
        id=layout.id or paths.id,
        prediction=layout.prediction or paths.prediction,
        score=next(iter(layout.scores)) if [*layout.scores.values()] == [WHOLE] else paths.score,
        time=layout.time,
        features_path=container,
        stream_by=None,
    )
    decoder = Decoder(settings, None, layout.stream)
    decoded = _decode(chain([head], chunks), decoder)
    if container in names and not (layout.time or is_labels):  # It may stand beside the features.
        decoded = with_times(decoded, layout.notes, True, partial(_outer_texts, parse))
    return layout._replace(parse=decoder.parser.parse), decoded


def _outer_texts(parse: Callable[[bytes], Any], records: Records) -> Features:
    messages = map(parse, records.originals)
    return [{name: text for name, text in m.items() if isinstance(text, str)} for m in messages]


def _paths(message: dict[str, Any], depth: int) -> Iterator[str]:
    for name, value in message.items():
        yield name
        if isinstance(value, dict) and depth:
            yield from (f"{name[:256]}.{inner}" for inner in _paths(value, depth - 1))


def _label_last(
    names: list[str], messages: list[dict[str, None]], settings: Settings, options: FileSettings
) -> list[str]:
    """Fields have no order, so the last is the label only if it is last in nearly every record."""
    paths = settings.records
    parts = paths.id, paths.prediction, paths.time, options.stream_column
    taken = {find_column(name, names) for name in parts if name}
    taken |= score_fields(paths.score, names).keys() if paths.score else set()
    lasts = Counter(next((n for n in reversed(m) if n not in taken), "") for m in messages)
    [(last, count)] = lasts.most_common(1)
    if count < 0.9 * len(messages) or not last:
        raise UserError(f"it has no field {quoted('label')}; name the label with --label")
    return [*(name for name in names if name != last), last]


def _decode(chunks: Iterable[list[bytes]], decoder: Decoder) -> Iterator[Decoded]:
    start = 0
    for values in chunks:
        offsets = range(start, start := start + len(values))
        # Kafka's console consumer prints a tombstone as null.
        messages = [None if line == b"null" else line for line in values]
        yield decoder.decode(Batch(offsets, [None] * len(values), messages, []))
