"""Numbers as spreadsheets write them: decimal commas, grouped thousands, percents, currencies."""

import re
from typing import Literal
from unicodedata import normalize

from cmdrift.features.values import quoted, spells_null
from cmdrift_worker.errors import UserError

Mark = Literal["point", "comma"]
_SPACES = " '\u2019"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+\u2212])?[$€£¥]?\s?(?P<inner>[-\u2212])?"
    rf"(?P<digits>[0-9.,][0-9.,{_SPACES}]{{0,60}}?)(?P<power>[eE][-+]?[0-9]{{1,3}})?"
    rf"\s?(?P<unit>[%$€£¥])?(?P<after>-)?(?(open)\))"
)


def _digits(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}{_SPACES}][0-9]{{3}})+"
    indian = rf"[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}" if group == "," else whole
    return re.compile(rf"({whole}|{indian})(?:[{decimal}]([0-9]*))?")


_DIGITS: dict[Mark, re.Pattern[str]] = {"point": _digits(".", ","), "comma": _digits(",", ".")}


def readings(cell: str) -> dict[Mark, float]:
    """What a cell is worth under each decimal mark that fits it.

    >>> readings("1.234,5"), readings("1,234"), readings("12%")["point"]
    ({'comma': 1234.5}, {'point': 1234.0, 'comma': 1.234}, 0.12)
    """
    found: dict[Mark, float] = {}
    if dressed := _DRESSED.fullmatch(normalize("NFKC", cell[:200]).strip()):
        negative = any(dressed.group("open", "inner", "after")) or dressed["sign"] not in (
            None,
            "+",
        )
        power = int((dressed["power"] or "e0")[1:]) - 2 * (dressed["unit"] == "%")
        for mark, pattern in _DIGITS.items():
            if (parts := pattern.fullmatch(dressed["digits"])) and (parts[1] or parts[2]):
                whole = re.sub("[^0-9]", "", parts[1])
                found[mark] = float(f"{'-' if negative else ''}{whole}.{parts[2] or 0}e{power}")
    return found


def read_number(cell: str, mark: Mark | None) -> float | str:
    """The cell's number, or the cell itself if it is none, or could be two."""
    found = readings(cell)
    if mark in found:
        return found[mark]
    values = set(found.values())
    return values.pop() if len(values) == 1 else cell


def are_amounts(labels: tuple[str, ...]) -> bool:
    """Whether labels are numbers to be read, and not names of classes such as "10%" or "01"."""
    found = {cell for cell in labels if not spells_null(cell)}
    is_spelled = len(found) > 20 or any(re.fullmatch(r"[0-9]+,0+", cell) for cell in found)
    return is_spelled and all(readings(cell) and not re.match("0[0-9]", cell) for cell in found)


def decimal_marks(columns: dict[str, tuple[str, ...]], delimiter: str) -> dict[str, Mark | None]:
    """Each column's decimal mark, from its own cells or else from those of the others."""
    votes: dict[str, Mark | None] = {}
    doubts: dict[str, str] = {}
    for name, cells in columns.items():
        sure: list[Mark] = []
        for cell in dict.fromkeys(cells):
            found = readings(cell) if "," in cell or "." in cell else {}
            if len(found) == 1:
                sure += found
                if len(sure) == 9:
                    break
            elif len(set(found.values())) == 2:
                doubts.setdefault(name, cell)
        votes[name] = max(sure, key=sure.count, default=None)
    seen = set(filter(None, votes.values()))
    usual = next(iter(seen)) if len(seen) == 1 else None
    marks = {name: vote or usual for name, vote in votes.items()}
    for name, cell in doubts.items():
        if marks[name] is None:
            # Only where commas are decimal marks does a point group thousands.
            if "," in cell or delimiter == ";" or "comma" in seen:
                raise UserError(
                    f"{quoted(cell)} in column {quoted(name)} may have a decimal mark or a "
                    "thousands separator; set --decimal point or --decimal comma"
                )
            marks[name] = "point"
    return marks
