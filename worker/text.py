"""Keeps users' text from acting as anything but text."""

import re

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


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"
