"""Which of the user's own predictions can be scored. Probabilities would all count as wrong."""

import math
from typing import Any

from msgspec import Struct

from cmdrift.features.classes import Classes
from cmdrift.features.monitor import PATIENCE, Tell
from cmdrift.features.values import quoted, to_category, to_number
from cmdrift.performance.score_log import is_probability


class PredictionScreen(Struct):
    has_met_class: bool = False  # until then, other labels may be in a vocabulary of their own
    doubt: int = 0  # predictions still to be left out after a probability, as 0 and 1 may be too
    has_fractions: bool = False  # among the labels themselves
    is_told: bool = False

    def preview(self, predictions: list[Any], labels: list[Any]) -> None:
        """Look over the warm-up's, so that not even the first is scored amiss."""
        given, known = set(predictions) - {None}, set(map(to_category, labels))
        foreign = [value for value in given if to_category(value) not in known]
        self.has_met_class |= len(foreign) < len(given)
        self.has_fractions = any(map(_is_fraction, known))
        self.doubt = len(predictions) if any(map(self._is_score, foreign)) else 0

    def screened(self, predictions: list[Any], classes: Classes, tell: Tell) -> list[Any]:
        """With None in place of each one that is not a label."""
        kinds = {value: classes.code(value) is not None for value in set(predictions) - {None}}
        if self.has_met_class and not self.doubt and all(kinds.values()):
            return predictions
        return [
            value if value is not None and self._admits(value, kinds[value], tell) else None
            for value in predictions
        ]

    def _admits(self, value: Any, is_class: bool, tell: Tell) -> bool:
        self.has_met_class |= is_class
        if is_class or (self.has_met_class and not self._is_score(value)):
            is_trusted, self.doubt = not self.doubt, max(self.doubt - 1, 0)
            return is_trusted
        what = "is none of the labels"
        if self._is_score(value):
            what, self.doubt = "is no label and no probability", max(self.doubt, PATIENCE)
        if not (self.is_told or is_probability(value)):  # which is measured as a score
            self.is_told = True
            text = f"Your model's prediction {quoted(value)} {what}, so it is not scored."
            tell(
                "warning", "bad_prediction", f"{text} To see its accuracy, send the label instead."
            )
        return False

    def _is_score(self, value: Any) -> bool:
        return not self.has_fractions and _is_fraction(value)


def _is_fraction(value: Any) -> bool:
    number = to_number(value)
    return number is not None and math.isfinite(number) and not number.is_integer()
