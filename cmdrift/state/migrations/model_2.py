"""A model update's data from version 1 to 2."""

from typing import Any

State = dict[str, Any]


def migrate(state: State) -> State:
    """The committee had other members. It is set apart whole, to predict as it did."""
    predictor = state["predictor"]
    if committee := predictor["committee"]:
        committee["stack"]["wander"] = 0.0
    changes = {"committee": None, "committee_1": committee, "rehearsals": 0}
    return state | {"predictor": predictor | changes}
