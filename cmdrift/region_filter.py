"""A reported region, ready to be applied to any rows in any process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from cmdrift.config.features import MOST_FEATURES, FeatureConfig
from cmdrift.features.encoder import Encoder
from cmdrift.features.rows import Features
from cmdrift.features.strict import encode_strictly
from cmdrift.features.tables import to_features
from cmdrift.features.values import Problem
from cmdrift.inputs.columns import Column, read, score_fields
from cmdrift.inputs.faults import Cut, covered
from cmdrift.numeric.arrays import Flags, Floats, Singles
from cmdrift.numeric.neighbors import as_columns
from cmdrift.region.definition import RegionDefinition
from cmdrift.results import Region
from cmdrift.state.codec import StateError
from cmdrift.state.formats import REGION
from cmdrift.state.storage import restored
from cmdrift.stream.records import Records
from cmdrift.stream.region_parts import RegionParts

Message = Region | dict[str, Any] | bytes | str


class Verdicts(NamedTuple):
    inside: Flags
    problems: dict[int, Problem]  # by row, where a field of the region can't be read


class RegionFilter:
    """Says which rows lie in a region. It needs nothing but the region's message.

    >>> from cmdrift import DriftPipeline
    >>> from cmdrift.generators import sea
    >>> region = DriftPipeline().process(*sea(4000, thresholds=(7, 11))).regions[-1]
    >>> RegionFilter(region).contains([[4, 5, 1], [1, 2, 1]])
    array([ True, False])
    """

    def __init__(self, region: Message | Sequence[Message]) -> None:
        """From a region, its message or a list of its parts. Raises `StateError` if damaged."""
        parts = list(map(read_region, region if isinstance(region, list | tuple) else [region]))
        if len({(part.episode, part.position, part.final) for part in parts}) != 1:
            raise StateError("the parts must all be of one region")
        # Nearly every definition is whole in the first part.
        first = min(parts, key=lambda part: part.part)
        self.region = next(filter(None, map(RegionParts().add, parts)), first)
        if self.region.part or not self.region.definition:
            raise StateError("this region has no definition: it is a later part, or an old one")
        try:
            state = REGION.decode(self.region.definition)
        except StateError as error:
            if self.region.parts > 1:
                raise StateError(f"give all {first.parts} parts of this region") from error
            raise
        with REGION.reading():
            # A fault of the inputs is told in the fields themselves.
            self._boxes = [[Cut(*cut) for cut in box] for box in state.get("boxes", ())]
            self._columns = [Column(*column) for column in state.get("columns", ())]
            if not self._boxes:
                self._encoder = Encoder.from_state(state["schema"], FeatureConfig())
                self._origin = state["origin"]
                self.definition = restored(RegionDefinition, state["definition"])

    @property
    def fields(self) -> set[str]:
        """Those that rows must have. One that is tested for being missing may be absent."""
        conditions = (each for rule in self.region.rules for each in rule.conditions)
        names = [column.name for column in self._columns] or self.region.features
        return set(names) - {each.feature for each in conditions if each.missing}

    @property
    def scores(self) -> set[str]:
        """The names under which it tests the user's score."""
        return {column.name for column in self._columns if column.kind == "score"}

    @property
    def width(self) -> int:
        """About how many values a row of its stream has, as it comes or encoded."""
        return max(len(self._encoder.fields), len(self._origin))

    def contains(self, X: Any) -> Flags:
        """A flag for each row of an array, a data frame or a list of dicts."""
        features = to_features(X, MOST_FEATURES)
        if self._boxes:
            return covered(self._boxes, read(self._columns, features, features, {}))
        return self.definition.contains(self._measured(encode_strictly(self._encoder, features)))

    def judge(self, records: Records) -> Verdicts:
        """As `contains`, but a row that can't be read is noted, and is not inside."""
        features = records.features
        if self._boxes:
            columns, scores = self._columns, features
            if records.scores:
                scores = score_fields(records.scores, len(features))
                columns = [
                    Column(name.removeprefix("your ") if kind == "score" else name, kind)
                    for name, kind in columns
                ]
            return Verdicts(covered(self._boxes, read(columns, features, scores, {})), {})
        values, problems = self.encode(features)
        inside, others = self.definition.contains(values), self._encoder.fields.keys()
        spared = others - set(self.region.features)
        problems = {at: problem for at, problem in problems.items() if problem.field not in spared}
        inside[list(problems)] = False
        return Verdicts(inside, problems)

    def encode(self, features: Features) -> tuple[Singles, dict[int, Problem]]:
        """The columns that `definition` takes, and the rows that its stream would refuse."""
        encoded = self._encoder.encode(features)
        return self._measured(encoded.values), encoded.problems

    def _measured(self, values: Floats) -> Singles:
        values = values[:, : len(self._origin)] - self._origin
        return as_columns(np.where(np.isinf(values), np.nan, values))


def read_region(message: Any) -> Region:
    """From a region or its message, parsed or not. Raises `StateError`."""
    try:
        is_json = isinstance(message, bytes | str)
        return msgspec.convert(msgspec.json.decode(message) if is_json else message, Region)
    except msgspec.DecodeError as error:
        raise StateError(f"this is not a region: {error}") from error
