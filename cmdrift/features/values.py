"""What one value means. Only the value counts, not its type, so that all formats agree."""

import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple
from unicodedata import normalize

from cmdrift.results import Label

MAX_TEXT = 256  # characters of a name, an ID, a label or a category
# How programs write a missing value into a text file.
_NULLS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
# These can be true categories, but among numbers they are missing.
_NO_NUMBER = _NULLS | {"none", "nil", "missing", "unknown", "n.a.", "-", "--", "\u2013", "\u2014"}
_SALES_REGIONS = {"EMEA", "APAC", "LATAM"}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0*)?")


class Problem(NamedTuple):
    """Why a row cannot be used."""

    cause: str
    field: str | None
    detail: str


class BadRow(ValueError):
    def __init__(self, cause: str, field: str | None, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(cause, field, detail)


def quoted(value: object) -> str:
    """A user's value, short and inert enough for a message."""
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge number"
    text = repr(value[:61] if isinstance(value, str) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def is_missing(value: Any) -> bool:
    """For features and labels alike. Text such as "NA" is text: it came quoted, or typed."""
    if isinstance(value, float):
        return not math.isfinite(value)
    return value is None or (isinstance(value, str) and value.strip() in ("", "?"))


def spells_null(cell: str) -> bool:
    """Whether a program may have written this text for a missing value."""
    return cell.strip().lower() in _NULLS


def null_cells(cells: Collection[str]) -> set[str]:
    """Which of a column's different cells mean missing, where they are unquoted and undeclared.

    >>> null_cells({"late", "NA"}), null_cells({"EU", "AS", "NA", "null"})
    ({'NA'}, {'null'})
    """
    nulls = set(filter(spells_null, cells))
    others = {cell.strip() for cell in cells if cell not in nulls}
    codes = sum(len(cell) == 2 and cell.isalpha() and cell.isupper() for cell in others)
    if codes > max(1, len(others) / 2) or others & _SALES_REGIONS:
        return {cell for cell in nulls if cell.strip() != "NA"}
    return nulls


def is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or (
        isinstance(value, str) and value.strip().lower() in _BOOLEANS
    )


def to_number(value: Any) -> float | None:
    """The value as a number; NaN if it is missing, and None if it is other text.

    >>> to_number(" 1.5"), to_number("TRUE"), to_number("?"), to_number("abc")
    (1.5, 1.0, nan, None)
    """
    try:
        return float(value)
    except (TypeError, OverflowError):
        return math.nan
    except ValueError:
        text = value.strip().lower()
        return math.nan if text in _NO_NUMBER else _BOOLEANS.get(text)


def is_text(value: Any) -> bool:
    """Whether it is text that a numeric field can read neither as a number nor as missing."""
    return isinstance(value, str) and to_number(value) is None


def to_category(value: Any) -> Label | None:
    """The category that a value names, or None if it is missing. 7, 7.0 and "7" are one."""
    is_float = type(value) is float
    if not is_float and is_missing(value):
        return None
    number = value if is_float else to_number(value)
    if number is not None and math.isfinite(number):
        if not is_float and is_boolean(value):
            return bool(number)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if isinstance(value, str):
        return normalize("NFC", value.strip()[:MAX_TEXT])[:MAX_TEXT]
    return None


def lacks_label(label: Any) -> bool:
    return is_missing(label)


def class_key(label: Any) -> str:
    """What spellings of one class share. Raises BadRow for something that is no label.

    >>> class_key(1), class_key("1.0"), class_key(True), class_key("01"), class_key(" UP")
    ('1', '1', '1', '01', 'UP')
    """
    if not isinstance(label, str | int | float) or lacks_label(label):
        raise BadRow(
            "bad_label", None, f"the label must be text, a number or a boolean, not {quoted(label)}"
        )
    if len(label) > MAX_TEXT if isinstance(label, str) else not abs(label) < 2**63:
        raise BadRow("bad_label", None, f"the label {quoted(label)} is too long")
    text = normalize("NFC", str(label).strip())
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def first_lookalike(names: list[Label]) -> Label | None:
    """An earlier name that the last one may be a misspelling of, if no pair was alike before.

    They are never merged: "AA" and "Aa" may well be two things.

    >>> first_lookalike(["up", "down", "UP."])
    'up'
    """
    *earlier, last = (normalize("NFKC", str(name)).casefold().rstrip(".,;") for name in names)
    is_first = last in earlier and len(set(earlier)) == len(earlier)
    return names[earlier.index(last)] if is_first else None


def shown(label: Label) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)
