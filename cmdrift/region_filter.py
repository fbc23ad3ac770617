"""A reported region, ready to be applied to any rows in any process."""

from typing import Any

import msgspec
import numpy as np

from cmdrift.config.features import MOST_FEATURES, FeatureConfig
from cmdrift.features.encoder import Encoder
from cmdrift.features.strict import encode_strictly
from cmdrift.features.tables import to_features
from cmdrift.inputs.columns import Column, read
from cmdrift.inputs.faults import Cut, covered
from cmdrift.numeric.arrays import Flags
from cmdrift.numeric.neighbors import as_columns
from cmdrift.region.definition import RegionDefinition
from cmdrift.results import Region
from cmdrift.state.codec import StateError
from cmdrift.state.formats import REGION
from cmdrift.state.storage import restored


class RegionFilter:
    """Says which rows lie in a region. It needs nothing but the region's message.

    >>> from cmdrift import DriftPipeline
    >>> from cmdrift.generators import sea
    >>> region = DriftPipeline().process(*sea(4000, thresholds=(7, 11))).regions[-1]
    >>> RegionFilter(region).contains([[4, 5, 1], [1, 2, 1]])
    array([ True, False])
    """

    def __init__(self, region: Region | dict[str, Any] | bytes | str) -> None:
        """From a region or its message, parsed or not. Raises `StateError` if it is damaged."""
        try:
            message = msgspec.json.decode(region) if isinstance(region, bytes | str) else region
            region = msgspec.convert(message, Region)
        except msgspec.DecodeError as error:
            raise StateError(f"this is not a region: {error}") from error
        if not region.definition:
            raise StateError("this region has no definition: it is a later part, or an old one")
        state = REGION.decode(region.definition)
        with REGION.reading():
            # A fault of the inputs is told in the fields themselves.
            self._boxes = [[Cut(*cut) for cut in box] for box in state.get("boxes", ())]
            if self._boxes:
                self._columns = [Column(*column) for column in state["columns"]]
                return
            self._encoder = Encoder.from_state(state["schema"], FeatureConfig())
            self._origin = state["origin"]
            self._definition = restored(RegionDefinition, state["definition"])

    def contains(self, X: Any) -> Flags:
        """A flag for each row of an array, a data frame or a list of dicts."""
        features = to_features(X, MOST_FEATURES)
        if self._boxes:
            return covered(self._boxes, read(self._columns, features, features, {}))
        values = encode_strictly(self._encoder, features)
        values = values[:, : len(self._origin)] - self._origin
        return self._definition.contains(as_columns(np.where(np.isinf(values), np.nan, values)))
