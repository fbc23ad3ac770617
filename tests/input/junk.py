"""A clean stream of orders, and bursts of every kind of junk to put into it."""

import random

COLOURS = ["red", "teal", "grey"]


def clean(count, seed=0):
    """Rows whose label takes a number, a count, a category and a flag to tell."""
    rng, rows, labels = random.Random(seed), [], []
    for _ in range(count):
        row = {
            "price": round(rng.random(), 4),
            "weight": round(rng.gauss(0, 1), 3),
            "items": rng.randrange(6),
            "colour": rng.choice(COLOURS),
            "member": rng.random() < 0.5,
        }
        score = row["price"] + 0.1 * row["items"] + 0.3 * (row["colour"] == "teal")
        rows.append(row)
        labels.append("keep" if score + 0.2 * row["member"] > 0.95 else "return")
    return rows, labels


def _token(rng):
    return f"k{rng.getrandbits(40):x}"


def _all(make):
    return lambda row, label, rng: ({name: make(rng) for name in row}, label)


def _one(name, make):
    return lambda row, label, rng: (row | {name: make(rng)}, label)


def _more(make):
    return lambda row, label, rng: (row | make(rng), label)


def debug_fields(count):
    return _more(lambda rng: {f"debug{n}": rng.random() for n in range(count)})


JUNK = {
    "IDs as labels": lambda row, label, rng: (row, _token(rng)),
    "measurements as labels": lambda row, label, rng: (row, rng.random()),
    "forty other labels": lambda row, label, rng: (row, rng.randrange(40)),
    "long labels": lambda row, label, rng: (row, _token(rng) * 100),
    "three debug fields": debug_fields(3),
    "sixty debug fields": debug_fields(60),
    "ever new keys": _more(lambda rng: {_token(rng): 1 for _ in range(30)}),
    "a text field": _more(lambda rng: {"note": f"note {rng.randrange(60)}"}),
    "other fields only": lambda row, label, rng: ({"a": rng.random(), "b": "on"}, label),
    "lists": lambda row, label, rng: ([rng.random()] * 3, label),
    "deep nests": _more(lambda rng: {"trace": [[[[{"at": [rng.random()] * 8}]]]]}),
    "too many fields": _more(lambda rng: {"blob": [0] * 2001}),
    "empty rows": lambda row, label, rng: ({}, label),
    "nulls": _all(lambda rng: None),
    "IDs everywhere": _all(_token),
    "one word everywhere": _all(lambda rng: "ERROR"),
    "huge numbers everywhere": _all(lambda rng: rng.uniform(1, 2) * 1e12),
    "a word for a number": _one("price", lambda rng: "ERROR"),
    "IDs for a count": _one("items", _token),
    "numbers for a category": _one("colour", lambda rng: rng.random()),
    "long text for a category": _one("colour", lambda rng: _token(rng) * 100),
    "dates for a number": _one("price", lambda rng: f"2025-03-{rng.randrange(10, 29)}"),
    "the largest number": _one("price", lambda rng: 1e300),
    "numbers for a flag": _one("member", lambda rng: rng.randrange(1000)),
}


def with_burst(rows, labels, junk, start, length, seed=0):
    """The stream, with that many spoilt rows put in before the row `start`."""
    rng = random.Random(seed)
    pairs = [junk(*pair, rng) for pair in zip(*clean(length, seed + 1), strict=True)]
    spoilt, wrong = map(list, zip(*pairs, strict=True))
    return rows[:start] + spoilt + rows[start:], labels[:start] + wrong + labels[start:]
