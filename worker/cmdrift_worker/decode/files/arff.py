"""Weka's ARFF, dense or sparse."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cmdrift.features.values import BadRow, quoted
from cmdrift_worker.decode.files.delimited import Table
from cmdrift_worker.decode.files.header import Dialect
from cmdrift_worker.decode.files.layout import Reading
from cmdrift_worker.decode.files.lines import Lines
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_WORD = re.compile(rf"""{_QUOTED}|[^\s,{{}}%'"][^\s,{{}}%]*+""")
_PHRASE = re.compile(rf"""\s*+({_QUOTED}|(?!['"])[^,]*+)\s*+,""")  # as people type, without quotes
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_WORD.pattern})\s*(\S.*)", re.IGNORECASE)
_ENTRY = re.compile(rf"(?:([0-9]{{1,9}})\s+)?({_WORD.pattern})")
_WEIGHT = r"(?:,?\s*+\{\s*+[\d.eE+-]++\s*+\}\s*+)"
_SPECIAL = re.compile(r"""['"%{\s]""")
_VALUES = rf"""(?:[^'"{{}}%]++|(?<=\w)['"]|{_QUOTED})*+"""
_LINE = re.compile(rf"\s*+(\{{)?({_VALUES})(?(1)\}}\s*+){_WEIGHT}?(?:%.*)?")


def read_arff(lines: Lines, settings: Settings, options: FileSettings) -> Reading:
    names, declared = [], {}
    while not (line := "".join(lines.peek(1))).lstrip().lower().startswith("@data"):
        if not line:
            raise UserError("it looks like ARFF, but has no @data line")
        lines.skip(1)
        if attribute := _ATTRIBUTE.fullmatch(line):
            names.append(_unquoted(attribute[1]))
            if attribute[2].lower().startswith("relational"):
                raise UserError("it has a relational attribute, which is not a feature")
            if values := re.match(rf"\{{({_VALUES})", attribute[2]):
                declared[names[-1]] = list(map(_unquoted, _WORD.findall(values[1])))
    lines.skip(1)
    data = "".join(line for line in lines.head if not line.startswith("%"))
    quote, other = "\"'" if data.count('"') > data.count("'") else "'\""
    omitted = [(declared.get(name) or "0")[0] for name in names]  # by a sparse row
    dialect = Dialect(",", quote, "\\", parse=partial(_cells, omitted), special=f"%{{\t{other}")
    table = Table(lines, dialect, names, settings, replace(options, decimal="point"), declared)
    if re.search(rf"[^\s{{]\s*+{_WEIGHT}", data):
        table.layout.notes.append("The weights of its rows are not used.")
    return table.layout, table.chunks()


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[:1] in ("'", '"') else text


def _cells(omitted: list[str], line: str) -> list[str]:
    """Values may be in either quotes, and be followed by the row's weight and a comment."""
    if not _SPECIAL.search(line):
        return line.split(",")
    if row := _LINE.fullmatch(line):
        if not row[1]:
            values = _PHRASE.findall(row[2].rstrip(", \t") + ",")
            return [
                *map(_unquoted, values if len(values) >= len(omitted) else _WORD.findall(row[2]))
            ]
        cells = omitted[:]
        with suppress(ValueError, IndexError):
            for place, word in _ENTRY.findall(row[2]):
                cells[int(place)] = _unquoted(word)
            return cells
    raise BadRow("undecodable", None, f"{quoted(line)} is not a row of this ARFF file")
