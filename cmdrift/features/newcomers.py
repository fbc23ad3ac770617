"""Fields outside the schema, counted until it is clear that they have come to stay."""

import math
from collections import Counter
from typing import Any

from msgspec import Struct

from cmdrift.config.features import FeatureConfig
from cmdrift.features.infer import CROWD, RARE, in_order, is_insisted_on
from cmdrift.features.monitor import PATIENCE
from cmdrift.features.values import to_category

LONGEST_PATIENCE = 1000  # rows, for very many fields that come at once
TELLING = 4.0  # standard errors


class Sighting(Struct):
    """Where an odd row came."""

    clock: int
    tag: int  # of its label
    control: int  # the tag of the row before it
    is_urgent: bool  # it has no other features, so it is refused


class Newcomer(Struct):
    values: list[Any] = []  # the first ones
    tags: list[int] = []
    controls: list[int] = []
    count: int = 0
    first: int = 0  # by the schema's clock
    last: int = 0

    @property
    def is_rare(self) -> bool:
        return self.count < RARE * (self.last - self.first + 1)

    def tells_of_label(self) -> bool:
        """Whether some class is far more common in its rows than beside them, or far less."""
        own, others, rows = Counter(self.tags), Counter(self.controls), len(self.tags)
        for tag in own | others:
            both = own[tag] + others[tag]
            if abs(own[tag] - others[tag]) > TELLING * math.sqrt(both * (1 - both / (2 * rows))):
                return True
        return False


class Newcomers(Struct):
    by_name: dict[str, Newcomer] = {}

    def meet(
        self, row: dict[str, Any], names: list[str], sighting: Sighting, config: FeatureConfig
    ) -> dict[str, Newcomer]:
        """Count a row's new fields. Returns those that should join the schema now.

        The more fields come at once, the longer they wait, since each one slows the stream.
        """
        patience = min(max(len(names), PATIENCE), LONGEST_PATIENCE)
        ripe = []
        for name in names:
            if (newcomer := self.by_name.get(name)) is None:
                newcomer = self.by_name[name] = Newcomer(first=sighting.clock)
            newcomer.count, newcomer.last = newcomer.count + 1, sighting.clock
            if newcomer.count <= PATIENCE:
                newcomer.values.append(to_category(row[name]))
                newcomer.tags.append(sighting.tag)
                newcomer.controls.append(sighting.control)
            if newcomer.count >= (PATIENCE if sighting.is_urgent else patience):
                ripe.append(name)
        is_choosy = len(self.by_name) > CROWD and not sighting.is_urgent
        joining = {}
        for name in in_order(ripe) if ripe else ():
            newcomer = self.by_name.pop(name)
            is_doubtful = is_choosy and newcomer.is_rare and not is_insisted_on(name, config)
            if not is_doubtful or newcomer.tells_of_label():
                joining[name] = newcomer
        if len(self.by_name) > 2 * config.max_features:  # keys that never repeat make room
            ranked = sorted(self.by_name.items(), key=lambda item: (-item[1].count, item[0]))
            self.by_name = dict(ranked[: config.max_features])
        return joining

    def forget_before(self, clock: int) -> None:
        self.by_name = {name: each for name, each in self.by_name.items() if each.last >= clock}

    def crowd(self) -> list[str]:
        """The names, if there are so many that rare ones will not all join."""
        return in_order(self.by_name) if len(self.by_name) > CROWD else []
