"""A record's ID and content as 64 bits, whichever format, batch or order of fields it came in."""

import math
import zlib
from array import array
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cmdrift.features.rows import Block, Features, named
from cmdrift.features.values import BadRow, class_key, lacks_label, spells_null, to_number
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.stream.records import Records

Fingerprints = NDArray[np.uint64]

NO_LABEL, BAD_LABEL = 0, 1
_SHORT = 16  # characters; such text is likely to come again
_FNV_PRIME = 0x100000001B3


def fingerprints(records: Records, ids: list[str], salt: int) -> Fingerprints:
    """Features, label and the user's prediction all count. A missing value is an absent one."""
    letters = "".join(ids).encode("utf-32-le", "surrogatepass")
    theirs = records.user_predictions or ()
    parts = np.append(_lengths(ids), class_checksums([*records.labels, *theirs]))
    return _hash(salt, letters, len(ids), parts, *_fields(records.features))


def id_hashes(ids: list[str]) -> Fingerprints:
    """Of IDs alone."""
    letters = "".join(ids).encode("utf-32-le", "surrogatepass")
    parts = np.append(_lengths(ids), np.zeros(len(ids), np.int64))
    return _hash(0, letters, len(ids), parts, np.empty(0), _layout(()))


def class_checksums(labels: list[Any]) -> Ints:
    """Equal for the spellings of one class, or else NO_LABEL or BAD_LABEL."""
    return np.fromiter(map(_class_checksum, labels), np.int64, len(labels))


def _lengths(ids: list[str]) -> Ints:
    return np.fromiter(map(len, ids), np.int64, len(ids))


def _fields(features: Features) -> tuple[Floats, bytes]:
    """All values in one run, and the `_layout` of each row, or one for all rows."""
    if isinstance(features, Block):
        numbers, names = features.numbers, features.names
        if features.others:
            numbers = numbers.copy()
            for name, column in features.others.items():
                numbers[:, names.index(name)] = _column_numbers(column)
        return numbers.ravel(), _layout(names)
    rows = features if {dict}.issuperset(map(type, features)) else list(map(named, features))
    values = _numbers(chain.from_iterable(map(dict.values, cast(Any, rows))))
    return values, b"".join(map(_layout, map(tuple, rows)))


@lru_cache(maxsize=64)
def _layout(names: tuple[str, ...]) -> bytes:
    """How many fields a row has, and the checksum of each one's name."""
    return array("I", [len(names), *map(_checksum, names)]).tobytes()


def _column_numbers(column: list[Any]) -> Floats:
    """Most columns have few different values."""
    values = set(column)
    numbers = dict(zip(values, _numbers(values).tolist(), strict=True))
    return np.fromiter(map(numbers.__getitem__, column), np.float64, len(column))


def _numbers(values: Iterable[Any]) -> Floats:
    numbers = [
        (_short_text(v) if len(v) < _SHORT else _text(v)) if type(v) is str else v for v in values
    ]
    try:
        return np.fromiter(numbers, np.float64)
    except OverflowError:
        return np.fromiter(map(to_number, numbers), np.float64)


def _text(text: str) -> float:
    """7, 7.0 and "7" are one value, as are the spellings of a gap. Other text is its checksum."""
    if len(text) <= len("false") or not text.strip("0123456789+-.eE "):
        if spells_null(text):
            return math.nan
        if (number := to_number(text)) is not None and math.isfinite(number):
            return number
    return _checksum(text)


_short_text = lru_cache(maxsize=4096)(_text)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"))


@lru_cache(maxsize=256)
def _class_checksum(label: Any) -> int:
    try:
        return max(_checksum(class_key(label)), BAD_LABEL + 1)
    except BadRow:
        return NO_LABEL if lacks_label(label) else BAD_LABEL


@kernel
def _hash(
    salt: int, ids: bytes, rows: int, parts: Ints, values: Floats, layouts: bytes
) -> Fingerprints:
    """`parts` holds the length of each row's ID, then each label, then any predictions."""
    letters, names = np.frombuffer(ids, np.uint32), np.frombuffer(layouts, np.uint32)
    found, bits = np.empty(rows, np.uint64), values.view(np.uint64)
    letter = value = start = 0
    for row in range(rows):
        theirs = parts[2 * rows + row] if len(parts) > 2 * rows else 0
        total = _mixed(_mixed(unsigned(salt << 31 ^ theirs)) ^ unsigned(parts[rows + row]))
        for _ in range(parts[row]):
            total = (total ^ unsigned(letters[letter])) * unsigned(_FNV_PRIME)
            letter += 1
        total, stop = _mixed(total), start + 1 + int(names[start])
        for name in range(start + 1, stop):  # a sum, so that their order does not matter
            if math.isfinite(values[value]):
                own = bits[value] if values[value] else unsigned(0)  # -0.0 is 0.0
                total += _mixed(own ^ _mixed(unsigned(names[name])))
            value += 1
        found[row], start = total, stop if stop < len(names) else 0
    return found


@inner
def _mixed(bits: np.uint64) -> np.uint64:
    """One step of SplitMix64."""
    bits += unsigned(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return bits ^ (bits >> unsigned(31))
