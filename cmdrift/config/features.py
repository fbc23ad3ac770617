"""Which fields become features."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Literal

from cmdrift.config.declare import check, setting

Task = Literal["auto", "classification", "regression", "unlabelled"]
MOST_FEATURES = 20_000
_PATTERNS = ("features", "drop", "keep", "categorical")


@dataclass(frozen=True)
class FeatureConfig:
    """Choices that overrule the inferred schema, and its limits."""

    task: Task = setting(
        "auto",
        "Whether labels are classes or a number; `auto` goes by the first ones. "
        "`unlabelled`: there are never labels, so only watch the inputs.",
    )
    features: tuple[str, ...] = setting((), "Use only these fields: names, paths or patterns.")
    drop: tuple[str, ...] = setting((), "Never use these fields.")
    keep: tuple[str, ...] = setting((), "Use these even if they look like times, counters or IDs.")
    categorical: tuple[str, ...] = setting((), "Treat these as categories, even if numeric.")
    score_classes: tuple[str, ...] = setting(
        (), "The class that your model's probability is of, or those of a list in their order."
    )
    max_features: int = setting(2000, "Most fields in one record.", (1, MOST_FEATURES))
    max_categories: int = setting(
        100, "Most categories of one field; later ones count as one other.", (1, 10_000)
    )
    max_classes: int = setting(256, "Most classes in one stream.", (2, 10_000))

    def __post_init__(self) -> None:
        check(self)
        for name in (*_PATTERNS, "score_classes"):
            patterns = getattr(self, name)
            is_one = isinstance(patterns, str | Integral)
            # A frame's columns may be named by numbers.
            object.__setattr__(self, name, tuple(map(str, [patterns] if is_one else patterns)))

    def choice(self) -> dict[str, list[str]]:
        """The settings that say which fields are used, and how."""
        return {name: list(getattr(self, name)) for name in _PATTERNS}


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a field is named by a pattern, or lies under it. Letter case does not matter.

    >>> matches("user.Age", ("user",)), matches("x12", ("x*",)), matches("username", ("user",))
    (True, True, False)
    """
    name = name.casefold()
    # A message's `features` object is not part of its fields' names, but users may write it.
    paths = (name, f"features.{name}")
    return any(
        path == pattern or path.startswith(f"{pattern}.") or fnmatchcase(path, pattern)
        for pattern in map(str.casefold, patterns)
        for path in paths
    )
