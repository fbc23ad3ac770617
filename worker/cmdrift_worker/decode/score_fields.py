"""Which fields the setting `score` names: one, a list of them, or a pattern with one `*`."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from cmdrift.features.values import class_key

WHOLE = ""  # in place of a class: the field holds the whole score
_STEM = re.compile(r".*[_.\s:=-]", re.DOTALL)


def score_fields(setting: str, names: Iterable[str]) -> dict[str, str]:
    """Each field's class. Only a pattern looks at `names`.

    >>> score_fields("p_*", ["p_cat", "price"]), score_fields("p0,p1", [])
    ({'p_cat': 'cat'}, {'p0': '0', 'p1': '1'})
    """
    before, star, after = setting.partition("*")
    if not star:
        return _listed(setting)
    fitting = (name for name in names if name.startswith(before) and name.endswith(after))
    classes = {name: name[len(before) : len(name) - len(after)] for name in fitting}
    return {name: label for name, label in classes.items() if label}


def gathered(fields: Mapping[str, str], values: Iterable[Any]) -> Any:
    """One record's score, from the values of its fields."""
    score = dict(zip(fields.values(), values, strict=True))
    return score.get(WHOLE, score or None)


def scattered(fields: Mapping[str, str], score: Any) -> dict[str, Any]:
    """The reverse."""
    if WHOLE in fields.values():
        return dict.fromkeys(fields, score)
    given = score if isinstance(score, dict) else {}
    return {name: given.get(class_key(label)) for name, label in fields.items() if given}


@lru_cache(maxsize=4)
def _listed(setting: str) -> dict[str, str]:
    names = [name.strip() for name in setting.split(",")]
    if len(names) == 1:
        return {setting: WHOLE}
    shared = commonprefix(names)  # noqa: RUF071
    if not all(name[len(shared) :].isdigit() for name in names):
        shared = stem[0] if (stem := _STEM.match(shared)) else ""
    return {name: name[len(shared) :] or name for name in names}
