"""JSON Lines: each line is a message, and goes through the decoder that Kafka's do."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cmdrift.features.values import BadRow, quoted
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.decode.files.layout import Reading, find_column, lay_out
from cmdrift_worker.decode.files.lines import Lines
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import RegistrySettings, Settings


def read_jsonl(lines: Lines, settings: Settings, options: FileSettings) -> Reading:
    head = lines.head
    if head[0].strip() in ("[", "{") or head[0].lstrip().startswith("[{"):
        raise UserError("it is JSON, but not one object a line; `jq -c '.[]'` unpacks an array")
    chunks = ([line.encode(errors="surrogateescape") for line in c] for c in lines.chunks())
    sample = [line.encode(errors="surrogateescape") for line in head]
    return read_messages(sample, chunks, settings, options)


def read_messages(
    head: list[bytes], chunks: Iterable[list[bytes]], settings: Settings, options: FileSettings
) -> Reading:
    """`head` holds the first messages, which tell how the file spells its fields."""
    settings = replace(settings, registry=RegistrySettings())
    paths, parse, messages = settings.records, Decoder(settings, None).parse, []
    for line in head:
        with suppress(BadRow, RecursionError):
            if len(line) <= paths.max_message_bytes and (found := parse(line)) is not None:
                messages.append(dict.fromkeys(_paths(found, paths.max_depth)))
        if sum(map(len, messages[-1:])) * len(messages) > 200_000:
            break
    if not messages:
        raise UserError("none of its first lines is a JSON object within the limits")
    names = list(dict.fromkeys(name for message in messages for name in message))
    container = find_column(paths.features_path, names) or paths.features_path
    label = find_column(paths.label or "label", names)
    guessed = not (label or paths.label) and container not in names
    if not label and not guessed:
        # Records with IDs may get their labels after the head. If never, the stream says so.
        label = paths.label or "label"
        if not find_column(paths.id, names):
            raise UserError(f"no record has a label in {quoted(label)}; name it with --label")
        names.append(label)
    if guessed:
        names = _label_last(names, messages, settings, options)
    layout = lay_out(names, settings, options)
    paths = replace(
        paths,
        label=layout.label,
        id=layout.id or paths.id,
        prediction=layout.prediction or paths.prediction,
        features_path=container,
    )
    offline = replace(settings, records=paths)
    return Reading(
        _decode(chunks, Decoder(offline, None, layout.stream)), layout.label, layout.notes
    )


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
    taken = {
        find_column(n, names) for n in (paths.id, paths.prediction, options.stream_column) if n
    }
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
