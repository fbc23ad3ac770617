"""How records wait for their labels."""

import re
from dataclasses import dataclass
from datetime import timedelta

from cmdrift.config.declare import check, setting
from cmdrift.results import Label

_MILLISECONDS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_PART = r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])"


@dataclass(frozen=True)
class JoinConfig:
    label_wait: str | None = setting(
        None, "How long a record waits for its label, in the records' time: 90s, 12h or 7d."
    )
    default_label: Label | None = setting(None, "The label of a record that got none in that time.")
    max_waiting: int = setting(10**8, "Most records of a stream that await a label.", (1, 10**9))

    def __post_init__(self) -> None:
        check(self)
        given: object = self.label_wait
        if isinstance(given, timedelta):
            object.__setattr__(self, "label_wait", f"{given.total_seconds():.3f}s")
        if given is not None and not self.wait:
            raise ValueError(f"label_wait takes a time such as 90s, 12h or 7d, not {given!r}")
        if self.default_label is not None and given is None:
            raise ValueError("default_label needs label_wait, which says when it applies")

    @property
    def wait(self) -> int | None:
        """In milliseconds."""
        return duration(str(self.label_wait))


def duration(text: str) -> int | None:
    """In milliseconds, or None if the text is no duration.

    >>> duration("1m30s"), duration("0.5H"), duration("7")
    (90000, 1800000, None)
    """
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART} ?)+", text):
        return None
    parts = re.findall(_PART, text)
    return round(min(sum(float(count) * _MILLISECONDS[unit] for count, unit in parts), 2.0**50))
