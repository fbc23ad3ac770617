"""Text for people, in which users' own text acts as nothing but text."""

import re
from datetime import UTC, datetime

from cmdrift.regression.amounts import misses
from cmdrift.results import Event

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    r"""Escape control characters, so that a terminal shows them and does not obey them.

    >>> print(printable("café\x1b[2J"))
    café\x1b[2J
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def spreadsheet_cell(value: object) -> object:
    """Mark text that a spreadsheet would run as a formula.

    >>> spreadsheet_cell("=1+1"), spreadsheet_cell("-1")
    ("'=1+1", '-1')
    """
    if isinstance(value, str) and value.startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def percent(share: float) -> str:
    """With a decimal where it is small, as a rare class's share is."""
    return f"{share:.1%}" if 0 < share < 0.05 else f"{share:.0%}"


def harm(event: Event) -> str:
    """An event's errors in words. Release 0.1.0 sent none."""
    now, was = event.mean_score, event.mean_score_before
    if now is not None and was is not None:
        return f"your model's mean score is {now:.3g}, against {was:.3g} before"
    error, before = event.error, event.error_before
    if error is None or before is None:
        return misses(event.mae, event.mae_before)
    return f"the model errs on {percent(error)} of the region, against {percent(before)} before"


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def when(timestamp: int, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    """Kafka's milliseconds as a time. Empty if there is none, or it is past the year 9999.

    >>> when(1_700_000_000_000), when(-1)
    ('2023-11-14 22:13:20 UTC', '')
    """
    is_time = 0 <= timestamp < 253_402_300_800_000
    return datetime.fromtimestamp(timestamp // 1000, UTC).strftime(form) if is_time else ""
