"""A message's bytes as its fields: plain JSON, or framed for Schema Registry."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from operator import not_
from typing import Any, cast

from cmdrift.features.values import BadRow
from cmdrift_worker.decode.batch import AT_ONCE, salvaged
from cmdrift_worker.decode.formats.envelopes import DELETION, read_json, unwrap
from cmdrift_worker.settings.processing import Settings

JsonObject = dict[str, Any]
_NO_OBJECT = BadRow("undecodable", None, "it must be an object, with a name for each field")
_NO_REGISTRY = BadRow(
    "undecodable",
    None,
    "it is not JSON, and begins like Schema Registry's framing: set --registry-url",
)


class Parser:
    def __init__(self, settings: Settings, topic: str = "") -> None:
        self._settings, self._topic = settings, topic
        self._label_path = settings.records.label or "label"
        self._registry: Callable[[Sequence[bytes], float], list[Any]] | None = None

    def parse(self, value: bytes, received: float = 0.0, bare: str = "") -> JsonObject | None:
        """A message's fields, out of any envelope. None if it only deletes a row.

        If `bare` is given, a single value is taken for a field of that name.
        """
        (message,) = self.parse_all([value], received, bare)
        if isinstance(message, BadRow):
            raise BadRow(*message.problem)
        return None if message is DELETION else cast(JsonObject, message)

    def parse_all(self, values: list[bytes], received: float, bare: str) -> list[Any]:
        """For each message its fields, or DELETION, or a BadRow."""
        messages: list[Any] = []
        for start in range(0, len(values), AT_ONCE):
            some = values[start : start + AT_ONCE]
            are_framed = [value[:1] == b"\0" for value in some]
            framed = self._parse_framed(list(compress(some, are_framed)), received)
            if len(framed) < len(some):
                texts = list(compress(some, map(not_, are_framed)))
                parsed = salvaged(partial(read_json, label_path=self._label_path), texts)
                sources = iter(parsed), iter(framed)
                messages += [next(sources[each]) for each in are_framed] if framed else parsed
            else:
                messages += framed
        return [each if type(each) is dict else self._fields(each, bare) for each in messages]

    def _parse_framed(self, values: list[bytes], received: float) -> list[Any]:
        if not (values and self._settings.registry.registry_url):
            return [_NO_REGISTRY] * len(values)
        if self._registry is None:
            from cmdrift_worker.decode.registry import Registry

            self._registry = Registry(self._settings.registry, self._topic).decode
        messages = self._registry(values, received)
        for at, message in enumerate(messages):
            try:
                messages[at] = unwrap(message, self._label_path)
            except (BadRow, RecursionError) as error:
                messages[at] = error
        return messages

    def _fields(self, other: Any, bare: str) -> Any:
        """In the place of what is no object."""
        if isinstance(other, RecursionError):
            return self.too_deep()
        if other is DELETION or isinstance(other, BadRow):
            return other
        if isinstance(other, Exception):
            raise other
        return {bare: other} if bare and not isinstance(other, list) else _NO_OBJECT

    def too_deep(self) -> BadRow:
        depth = self._settings.records.max_depth
        return BadRow("too_deep", None, f"it is nested past max_depth ({depth})")
