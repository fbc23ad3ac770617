"""A region as the user reads it: IDs, feature names and rules."""

from typing import TYPE_CHECKING, NamedTuple

from cmdrift.results import Id, Label

if TYPE_CHECKING:
    from cmdrift.findings import Located


class RegionView(NamedTuple):
    """What it takes to draw a region."""

    located: "Located"  # both windows, in the engine's columns and class codes
    columns: list[str]  # a name for each column, such as "x1" or "colour = teal"
    labels: list[Label]  # by class code
    previous_ids: list[Id]  # of every row of w_p
    current_ids: list[Id]
