"""Decimals and durations, as Avro, Protobuf and Kafka Connect write them, made numbers."""

import math
import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

Convert = Callable[[Any], Any]
DAY = 86_400  # seconds
MONTH = 30 * DAY
_INTERVAL = re.compile(r"P(.{1,20})Y(.{1,20})M(.{1,20})DT(.{1,20})H(.{1,20})M(.{1,30})S")
_INTERVAL_UNITS = 12 * MONTH, MONTH, DAY, 3600, 60, 1


def decimal(unscaled: bytes, scale: int) -> float:
    """From a big-endian integer in two's complement. NaN if it has too many digits to read."""
    whole = int.from_bytes(unscaled, signed=True)
    try:
        number = float(f"{whole}e{-scale}")
    except ValueError:
        return math.nan
    # IDs come as decimals too, and a float would lose their last digits.
    return whole if scale == 0 and 2**53 <= abs(number) < math.inf else number


def connect_converter(name: Any, parameters: Any) -> Convert | None:
    """For a logical type of Connect or Debezium. It leaves a value of any other form as it is."""
    match name, parameters:
        case "org.apache.kafka.connect.data.Decimal", {"scale": scale}:
            return partial(_scaled, scale)
        case "io.debezium.data.VariableScaleDecimal", _:
            return variable_scale
        case "io.debezium.time.Interval", _:
            return _interval
    return None


def variable_scale(value: Any) -> Any:
    match value:
        case {"scale": int(scale), "value": unscaled} if len(value) == 2:
            number = _scaled(scale, unscaled)
            return value if number is unscaled else number
    return value


def _scaled(scale: Any, value: Any) -> Any:
    """JSON carries the bytes as Base64, unless `decimal.format` made them a number already."""
    if not isinstance(value, str | bytes):
        return value
    try:
        unscaled = value if isinstance(value, bytes) else b64decode(value, validate=True)
        return decimal(unscaled, int(scale)) if unscaled else value
    except (TypeError, ValueError):
        return value


def _interval(value: Any) -> Any:
    if isinstance(value, str) and (found := _INTERVAL.fullmatch(value)):
        with suppress(ValueError):
            parts = zip(found.groups(), _INTERVAL_UNITS, strict=True)
            return sum(float(count) * unit for count, unit in parts)
    return value
