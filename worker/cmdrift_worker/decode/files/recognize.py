"""Tells a file's format from its content, and names the formats that are not read."""

import re
from typing import Any

import filetype

from cmdrift_worker.errors import UserError

SAVE_AS = "save it as CSV, JSON Lines or Parquet"
_UNKNOWN_TO_FILETYPE = {
    b"PAR1": "parquet",
    b"ARROW1": "feather",
    b"\xff\xff\xff\xff": "arrow stream",
    b"ORC": "orc",
    b"Obj\x01": "avro",
}
_NAME = r"""(?<![^\s,;|({"'])[A-Za-z_][\w.]{0,60}[\\"']{0,2} ?(?:=|:(?!/))"""
# The first that fits most lines, and is not under a table's header, tells what the text is.
_TEXTS = {
    "a dump of Kafka's records; `jq -r '.payload // .value'` takes out the messages": (
        r'(?i)^(?=.*"partition")(?=.*"offset").*"(payload|value)" ?: *"?\{'
    ),
    "JSON with a key before each message; dump the topic without keys": r'^\{[^{}]*\}[^{]?\{"',
    "jsonl": r"^[{\[].*[}\]],?$",
    "JSON after a key or other text; `sed 's/^[^{]*//'` removes that": r'^[^{]*\{ *".*\}$',
    f"XML or HTML; {SAVE_AS}": r"^<.*>$",
    f"LIBSVM or Vowpal Wabbit text; {SAVE_AS}": r"^[-+]?[\d.,]+\s+(\|\w*\s+)?(\w+:[-+\d.e]+\s*)++",
    f"a log; {SAVE_AS}": r"^\[?[-\d/]+[ T][\d:.,]+Z?\]? .*\b(DEBUG|INFO|WARN|WARNING|ERROR)\b",
    f"YAML; {SAVE_AS}": r"^(---$|(- )?[\w.]+:( |$))",
    f"SQL; {SAVE_AS}": r"(?i)^(-- |/\*|\(.*\)[,;]$|(insert into|create table|drop table) )",
    f"text with a name beside each value; {SAVE_AS}": f"{_NAME}.*{_NAME}",
}


def binary_format(data: Any) -> str | None:
    """None for text, where a signature would be chance, as in a column named BMI."""
    if not re.search(rb"[\x00-\x08\x0e-\x19]|^%PDF", start := data.peek(8192)[:8192]):
        return None
    known = (kind for mark, kind in _UNKNOWN_TO_FILETYPE.items() if start.startswith(mark))
    return next(known, None) or filetype.guess_extension(start)


def text_format(head: list[str]) -> str:
    lines = [(line[:999] + line[999:][-9:]).strip() for line in head]
    first = next((line for line in lines if line[:1] not in "%#"), "@relation")
    if first.lower().startswith(("@relation", "@attribute")):
        return "arff"
    for kind, pattern in _TEXTS.items():
        fits = [bool(re.search(pattern, line)) for line in (first, *lines[:100])]
        header = r"(?i)\b(label|class|target)\b" if "json" in kind.lower() else "[\t,;|]"
        if 2 * sum(fits) > len(fits) and (fits[0] or not re.search(header, first)):
            if kind != "jsonl":
                raise UserError(f"it looks like {kind}. If it is not that, set --format")
            return kind
    return "jsonl" if first.startswith('{"') or first == "[" else "csv"
