"""What to replay, and with which settings."""

import re
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cmdrift.config.declare import check, setting
from cmdrift.config.features import FeatureConfig
from cmdrift.config.join import duration
from cmdrift.config.method import Config
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.options import Chosen, build, convert, settings_of
from cmdrift_worker.settings.processing import Settings

Point = int | datetime
"""An offset or a time."""

LEAD_IN_WINDOWS = 10
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class ReplaySettings:
    lead_in: int | None = setting(
        None, "Records of each stream to learn before --from. By default, ten windows.", (0, 10**9)
    )
    jobs: int | None = setting(
        None, "Partitions to replay at once. By default, one for each core.", (1, 1024)
    )

    def __post_init__(self) -> None:
        check(self)


class Selection(NamedTuple):
    """Part of a topic. Whatever is left empty chooses everything."""

    start: Point | None = None
    stop: Point | None = None
    partitions: tuple[int, ...] = ()
    keys: tuple[str, ...] = ()


class Variant(NamedTuple):
    """Settings to run beside others."""

    name: str
    settings: Settings


def parse_point(text: str, now: datetime) -> Point:
    """An offset, an ISO time, or a time before `now`. Raises ValueError.

    >>> now = datetime(2025, 3, 10, 12, tzinfo=UTC)
    >>> parse_point("1500", now), parse_point("1d12h", now) == parse_point("2025-03-09", now)
    (1500, True)
    """
    text = text.strip().lower()
    if re.fullmatch(r"[0-9]+", text):
        return int(text)
    if (ago := 0 if text == "now" else duration(text)) is not None:
        return now - timedelta(seconds=min(ago / 1000, now.timestamp()))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(
            f"{text!r} is not an offset (1500), an ISO time (2025-03-09T14:30Z) or a time ago "
            "(90m, 12h, 7d)"
        ) from None
    return max(moment if moment.tzinfo else moment.replace(tzinfo=UTC), _EPOCH)


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def parse_variant(text: str, chosen: Chosen) -> Variant:
    """From `name=value name=value`. Other settings stay as they were `chosen`."""
    # Every variant gets the same decoded records, so none may change how they are read.
    known = {item.name: item for group in (Config, FeatureConfig) for item in settings_of(group)}
    del known["max_features"]
    try:
        pairs = [word.partition("=") for word in shlex.split(text)]
    except ValueError:
        pairs = []
    if not pairs or not all(equals for _, equals, _ in pairs):
        raise UserError(f'--compare takes settings such as "window=250 learner=nb", not {text!r}.')
    changes = {}
    for key, _, value in pairs:
        if (name := key.lstrip("-").replace("-", "_")) not in known:
            raise UserError(f"--compare cannot change {key!r}. It takes {', '.join(known)}.")
        changes[name] = convert(known[name], value, f"{key} in --compare")
    return Variant(text.strip(), build(Settings, chosen | changes))
