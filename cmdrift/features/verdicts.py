"""Whether later values overturn what a field was taken for. That takes more than it took then."""

from collections.abc import Collection
from typing import Any

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.features.infer import ENOUGH, Field, finite, infer_field, looks_like_dates
from cmdrift.features.values import is_text, to_number
from cmdrift.results import Label

MOST_WORDS = 20  # that a numeric field takes for missing
# Single precision has seven digits, and a number needs two of them.
FARTHEST_ORIGIN, WIDEST_SPREAD = 2e5, 1e15


def centred(field: Field, values: list[Any]) -> Field:
    """The learners take a new column as 0 in past rows, so 0 must be an ordinary value."""
    if field.kind == "number":
        numbers = np.sort(finite(map(to_number, values))).tolist()
        low, middle, high = (numbers[len(numbers) * sixths // 6] for sixths in (1, 3, 5))
        field.center, field.spread = middle, high / 2 - low / 2 or 1.0
    return field


def revised(
    field: Field, values: list[Any], has_live_text: bool, config: FeatureConfig
) -> Field | None:
    """What a field has become, by values spread over a period. None if it is what it was."""
    found = infer_field(field.name, values, config)
    texts, distinct = sum(map(is_text, values)), len(set(values))
    if found.kind == field.kind:
        return None
    if field.kind == "left_out" and found.kind == "number":  # a counter may pause, or start again
        is_turned = bool(np.mean(np.diff(finite(map(to_number, values))) < 0) > 0.1)
    elif field.kind == "left_out":
        is_turned = distinct <= 0.7 * len(values)
    elif field.kind != "category":
        is_turned = texts >= 0.9 * len(values)
    elif found.kind == "left_out":
        is_turned = distinct > 0.95 * len(values) or looks_like_dates(values)
    else:
        is_turned = not texts and (distinct > ENOUGH or not has_live_text)
        found.categories = _words(field.categories) if has_live_text else []
    if found.kind == "category":
        found.categories = list(dict.fromkeys(values))[: config.max_categories]
    return centred(found, values) if is_turned else None


def outgrown(field: Field, is_settled: bool, config: FeatureConfig) -> Field | None:
    """What a field of categories has become, once nearly all of them are numbers."""
    if len(field.categories) <= ENOUGH:
        return None
    words = _words(field.categories)
    if words and is_settled:  # a burst of numbers must not cost it its past
        return None
    if len(finite(map(to_number, field.categories))) <= ENOUGH * (1 + len(words)):
        return None
    found = infer_field(field.name, field.categories, config)
    if found.kind != "number":
        return None
    found.categories = words
    return centred(found, field.categories)


def recentred(field: Field, values: list[Any], origin: float) -> Field | None:
    """A number afresh, if wild first values put its origin where the true ones all round alike."""
    numbers = [number for number in values if not isinstance(number, str)]
    if len(numbers) < 3 or not (span := max(numbers) - min(numbers)):
        return None
    distance = abs(numbers[0] - field.center - origin * field.spread)
    if distance < FARTHEST_ORIGIN * span and field.spread < WIDEST_SPREAD * span:
        return None
    return centred(Field(field.name, "number", categories=field.categories), numbers)


def _words(categories: Collection[Label]) -> list[Label]:
    return list(filter(is_text, categories))[-MOST_WORDS:]
