"""Encodes rows for a caller who wants a prediction for each, and has no dead letters."""

import warnings
from itertools import compress

import numpy as np

from cmdrift.features.encoder import Encoder
from cmdrift.features.infer import listed
from cmdrift.features.rows import Features, named, row_at
from cmdrift.numeric.arrays import Floats
from cmdrift.results import InputWarning


def encode_strictly(encoder: Encoder, features: Features) -> Floats:
    """Raises ValueError for a bad row, and warns of the first that seems to misspell a name."""
    if isinstance(features, list) and len(features) == 1:
        whole = encoder.encode_whole(features[0])
        if whole is not None:
            return whole
    values, missing, problems, novel, _ = encoder.encode(features)
    if problems:
        raise ValueError(f"row {min(problems)}: {problems[min(problems)].detail}")
    if novel and missing is not None:
        for row in sorted(novel.intersection(np.flatnonzero(missing.any(axis=1)).tolist())):
            if unknown := sorted(encoder.new_fields(named(row_at(features, row)))):
                absent = list(compress(encoder.used, missing[row]))
                text = f"Row {row} lacks {listed(absent)}, and has the unknown {listed(unknown)}."
                warnings.warn(f"{text} Is a name misspelt?", InputWarning, stacklevel=3)
                break
    return values
