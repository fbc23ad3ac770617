"""Works out from a sample of rows what each field is."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain, repeat
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from cmdrift.config.features import FeatureConfig, matches
from cmdrift.features.rows import Row, named
from cmdrift.features.values import MAX_TEXT, is_boolean, is_missing, to_category, to_number
from cmdrift.numeric.arrays import Floats
from cmdrift.results import Label

ENOUGH = 20  # values that it takes to call a field a counter, an ID or continuous
NOT_CHOSEN = "not chosen"  # the one reason for leaving a field out that is no guess
STOPPED = "stopped coming"
# Past this many fields that are each in under this share of the rows, they are a map's keys.
CROWD, RARE = 100, 0.1
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}\b|\d\d?:\d\d:\d\d|\d{8}T\d"
    r"|(\w{3,9},? )?(\d\d?\.?[ -][^\W\d]{3,9}\.?[ -]|[^\W\d]{3,9}\.? \d\d?,? )\d{2,4}"
    r"|((19|20)\d\d([-/](0[1-9]|1[0-2])|-?W[0-5]\d|[- ]?Q[1-4]|M[01]\d)"
    r"|(0?[1-9]|1[0-2])[-/.](19|20)\d\d|Q[1-4][- /](19|20)\d\d"
    r"|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[- ](19|20)\d\d)\s*$)"
)
# yyyymm, yyyymmdd, and the latter with hours, minutes and seconds.
_DATE_DIGITS = re.compile(
    r"(19|20)\d\d(0[1-9]|1[0-2])((0[1-9]|[12]\d|3[01])([0-2]\d([0-5]\d){0,2})?)?"
)
_SERIAL_DAYS = 32_874, 54_789  # 1990 and 2050, as spreadsheets count
_CLOCK_WORDS = {"date", "datetime", "timestamp", "ts", "epoch"}
_TIME_WORDS = {"time", "created", "updated"}
_CALENDAR_WORDS = {"day", "dt", "month", "period", "week"}
_RUNNING_WORDS = {"t", "elapsed", "seconds", "sec", "ms", "uptime", "cum", "cumulative", "odometer"}
_MEASURE_WORDS = {"amount", "price", "cost", "age", "score", "income", "weight", "size", "value"}
_ID_WORDS = {"id", "uuid", "guid"}


class Field(Struct):
    """One field of the schema. An `unseen` one is taken up when it begins to have values."""

    name: str
    kind: Literal["number", "boolean", "category", "left_out", "unseen"]
    reason: str = ""  # why it is not used
    # In the engine's rows: one for each category, or else the value and perhaps a missing mark.
    columns: list[int] = []
    categories: list[Label] = []  # of a number: the words that count as missing
    center: float = 0.0  # its column holds (value - center) / spread
    spread: float = 1.0
    marks_presence: bool = False  # or else its mark is 1 where the value is missing

    @property
    def used(self) -> bool:
        return self.kind not in ("left_out", "unseen")

    @property
    def mark(self) -> int | None:
        """The column that tells whether it has a value. A number gains it at its first gap."""
        return self.columns[1] if self.kind != "category" and len(self.columns) > 1 else None

    @property
    def is_left_out_by_guess(self) -> bool:
        return self.kind == "left_out" and self.reason != NOT_CHOSEN


def in_order(names: Iterable[str]) -> list[str]:
    """An order that does not depend on the producer's, with x2 before x10."""

    def key(name: str) -> tuple[list[Any], str]:
        parts = re.split(r"([0-9]+)", name.casefold())
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], name

    return sorted(names, key=key)


def infer_fields(
    rows: list[Row], config: FeatureConfig, declared: Collection[str] = ()
) -> tuple[list[Field], list[str]]:
    """The fields of the warm-up rows, and the rare ones if they are too many to take up.

    A field that hardly any row has does not count yet.
    """
    tables = [named(row) for row in rows]
    counts = Counter(chain.from_iterable(tables))
    common = sorted(
        (n for n in counts if len(n) <= MAX_TEXT), key=lambda name: (-counts[name], name)
    )
    needed = min(3, math.ceil(len(rows) / 10))
    found, rare = [], []
    for name in in_order(common[: config.max_features]):
        values: list[Any] = list(map(dict.get, tables, repeat(name)))
        if not _are_finite_floats(values):
            values = [value for value in values if not is_missing(value)]
        is_rare = 0 < len(values) < RARE * len(rows)
        if is_rare and not (is_dropped(name, config) or is_insisted_on(name, config)):
            rare.append(name)
        if len(values) >= needed:
            found.append(infer_field(name, values, config, declared))
        elif counts[name] >= needed and not is_dropped(name, config):
            found.append(Field(name, "unseen", "has no values yet"))
    crowd = set(rare)
    others = [field for field in found if field.name not in crowd]
    if len(crowd) > CROWD and any(field.used for field in others):
        return others, rare
    return found, []


def _are_finite_floats(values: list[Any]) -> bool:
    """The common case, in which no value needs a look of its own."""
    return {float}.issuperset(map(type, values)) and math.isfinite(sum(values))


def is_dropped(name: str, config: FeatureConfig) -> bool:
    wanted = not config.features or matches(name, config.features + config.keep)
    return not wanted or matches(name, config.drop)


def is_insisted_on(name: str, config: FeatureConfig) -> bool:
    """A pattern in `features` only narrows the choice. A field named in full is insisted on."""
    return name.casefold() in map(str.casefold, config.features) or matches(name, config.keep)


def infer_field(
    name: str, values: list[Any], config: FeatureConfig, declared: Collection[str] = ()
) -> Field:
    """What a field is, from its values that are not missing, in stream order."""
    if is_dropped(name, config):
        return Field(name, "left_out", NOT_CHOSEN)
    if name in declared or matches(name, config.categorical):
        return Field(name, "category")
    readings: list[Any] = values
    if all_numbers := _are_finite_floats(values):
        numbers, texts = np.array(values), 0
    else:
        all_numbers = {int, float}.issuperset(map(type, values))
        readings = list(map({value: to_number(value) for value in set(values)}.get, values))
        numbers, texts = finite(readings), readings.count(None)
    if not (all_numbers or texts) and sum(map(is_boolean, values)) > 0.9 * len(numbers):
        return Field(name, "boolean")
    # Codes such as 1, 2, "3+" are categories; a few stray words among measurements are bad values.
    few_numbers = texts >= max(3, 0.1 * len(values)) and len(set(numbers)) <= ENOUGH
    numeric = len(numbers) > texts and not (few_numbers or (texts and are_codes(numbers)))
    field = Field(name, "number" if numeric else "category")
    if is_insisted_on(name, config):
        return field
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]
    different = set(readings if all_numbers else map(to_category, set(values)))
    distinct = len(different) / len(values) if len(values) >= ENOUGH else 0
    if numeric:
        reason = _why_not_number(words, numbers)
    elif looks_like_dates(values):
        reason = "looks like a timestamp"
    else:
        reason = "looks like an ID or free text" if distinct > 0.8 else ""
    if not reason and words[-1] in _ID_WORDS:
        if distinct <= 0.5:
            return Field(name, "category")
        reason = "looks like an ID"
    return Field(name, "left_out", reason) if reason else field


def are_codes(numbers: Collection[float]) -> bool:
    """Whether there are so few different numbers that text among them is one more code."""
    return len(numbers) >= ENOUGH and len(set(numbers)) <= min(ENOUGH, len(numbers) / 3)


def looks_like_dates(values: list[Any]) -> bool:
    return sum(bool(_DATE.match(str(value)[:40])) for value in values) > len(values) / 2


def finite(readings: Iterable[float | None]) -> Floats:
    numbers = np.array(list(readings), dtype=np.float64)
    return numbers[np.isfinite(numbers)]


def _why_not_number(words: list[str], numbers: Floats) -> str:
    rises = int(np.count_nonzero(numbers[1:] > numbers[:-1]))
    falls = int(np.count_nonzero(numbers[1:] < numbers[:-1]))
    clock_name = words[-1] in _CLOCK_WORDS or "timestamp" in words or words[1:][-1:] == ["at"]
    time_name = clock_name or not _TIME_WORDS.isdisjoint(words)
    date_name = time_name or not _CALENDAR_WORDS.isdisjoint(words)
    if numbers.max() > _SERIAL_DAYS[0]:  # no way to write a time gives a smaller number
        # The years 2000 to 2100, in seconds, milliseconds, microseconds or nanoseconds.
        middle = float(np.sort(numbers)[len(numbers) // 2])
        epoch = any(9.4e8 * unit < middle < 4.1e9 * unit for unit in (1, 1e3, 1e6, 1e9))
        if epoch and (time_name or rises > 3 * falls):
            return "looks like a timestamp"
        if _are_dates(numbers, middle, date_name, is_ordered=bool(rises >= 3 * falls)):
            return "looks like a timestamp"
    if len(numbers) < ENOUGH:
        return ""
    is_clock = not falls and ((time_name and rises) or (clock_name and numbers[0] > 1))
    reason = "looks like a timestamp" if is_clock else _why_not_measure(numbers, rises, falls)
    return "" if reason and _is_sorted_measure(words, numbers, date_name) else reason


def _why_not_measure(numbers: Floats, rises: int, falls: int) -> str:
    steps = len(numbers) - 1
    whole = bool((numbers == np.floor(numbers)).all())
    if rises == steps or (whole and (falls == steps or (not falls and rises > 0.2 * steps))):
        return "looks like a counter"
    if whole and len(set(numbers.tolist())) > 0.9 * len(numbers):
        ranks = np.argsort(np.argsort(numbers, kind="stable"))
        if np.median(np.abs(ranks - np.arange(len(ranks)))) <= 0.03 * len(ranks):
            return "looks like a counter"  # a little out of order
        if numbers.min() >= 1e15:
            return "looks like an ID"
    return ""


def _are_dates(numbers: Floats, middle: float, date_name: bool, is_ordered: bool) -> bool:
    """Whether they are written as 20250301, or as a spreadsheet's count of days."""
    if _SERIAL_DAYS[0] < numbers.min() and numbers.max() < _SERIAL_DAYS[1]:
        is_near = numbers.max() - numbers.min() <= len(numbers)
        return date_name or (is_ordered and is_near and len(numbers) >= ENOUGH and middle % 100 > 0)
    if middle < 190_000 or not (middle > 1e7 or date_name or is_ordered):
        return False
    return all(n.is_integer() and _DATE_DIGITS.fullmatch(f"{n:.0f}") for n in numbers.tolist())


def _is_sorted_measure(words: list[str], numbers: Floats, date_name: bool) -> bool:
    """A file may be sorted by a true feature, whose steps are uneven where a counter's are not."""
    if date_name or not _RUNNING_WORDS.isdisjoint(words) or np.abs(numbers).max() >= 1e15:
        return False
    steps, is_whole = np.diff(numbers), (numbers == np.floor(numbers)).all()
    is_measure = not is_whole or not _MEASURE_WORDS.isdisjoint(words)
    return bool(is_measure and steps.std() > 0.6 * abs(steps.mean()))


def unmatched(names: Collection[str], config: FeatureConfig) -> list[str]:
    """The names in the settings that fit no field. A mistyped `drop` may let the answer leak."""
    patterns = config.features + config.drop + config.keep + config.categorical
    return [wanted for wanted in patterns if not any(matches(name, (wanted,)) for name in names)]


def describe(fields: Collection[Field]) -> str:
    """A schema in a sentence or two."""
    groups: dict[str, list[str]] = {}
    unused: dict[str, list[str]] = {}
    for field in fields:
        if field.used:
            groups.setdefault(field.kind, []).append(field.name)
        else:
            unused.setdefault(field.reason, []).append(field.name)
    plural = {"number": "numbers", "boolean": "booleans", "category": "categories"}
    used = "; ".join(f"{listed(names)} as {plural[kind]}" for kind, names in groups.items())
    sentences = [f"Using {used}."] if used else []
    if unused:
        left = "; ".join(f"{listed(names)} ({reason})" for reason, names in unused.items())
        hint = any(field.is_left_out_by_guess for field in fields)
        sentences.append(f"Leaving out {left}." + " The setting `keep` overrules that." * hint)
    return " ".join(sentences)


def listed(names: list[str], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
