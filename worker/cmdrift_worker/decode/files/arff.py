"""Weka's ARFF, dense or sparse. Columns are judged by their values, as in every other format."""

import re
from dataclasses import replace
from functools import partial

from cmdrift.features.values import BadRow, quoted
from cmdrift_worker.decode.files.delimited import Dialect, Table
from cmdrift_worker.decode.files.layout import Reading, check_width
from cmdrift_worker.decode.files.lines import Lines, check_header
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

_VALUE = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,{}]++"""
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_VALUE})\s*(\S.*)", re.IGNORECASE)
_FIRST_CATEGORY = re.compile(rf"\{{\s*({_VALUE})")
_ENTRY = re.compile(rf"\s*([0-9]{{1,9}})\s+({_VALUE})\s*")
_ENTRIES = re.compile(rf"\{{(?:{_ENTRY.pattern}(?:,|(?=\}})))*+\s*\}}")


def read_arff(lines: Lines, settings: Settings, options: FileSettings) -> Reading:
    names, omitted = [], []  # what a sparse row means by leaving a column out
    while True:
        if not (ahead := lines.peek(1)):
            raise UserError("it looks like ARFF, but has no @data line")
        lines.skip(1)
        line = ahead[0].strip()
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.fullmatch(line):
            check_header(line)
            if attribute[2].lower().startswith("relational"):
                raise UserError("it has a relational attribute, which is not a feature")
            first = _FIRST_CATEGORY.match(attribute[2])
            names.append(_unquoted(attribute[1]))
            omitted.append(_unquoted(first[1]) if first else "0")
            check_width(len(names) - 4, settings)  # four may be the label, the ID and so on
    data = "".join(line for line in lines.head if not line.startswith("%"))
    quote = '"' if data.count('"') > data.count("'") else "'"
    dialect = Dialect(",", quote, "\\", "%", partial(_expand, omitted))
    table = Table(lines, dialect, names, settings, replace(options, decimal="point"))
    return Reading(table.chunks(), table.layout.label, table.layout.notes)


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[0] in "'\"" else text


def _expand(omitted: list[str], line: str) -> list[str]:
    entries = _ENTRY.findall(line) if _ENTRIES.fullmatch(line.strip()) else None
    if entries is None or any(int(index) >= len(omitted) for index, _ in entries):
        raise BadRow("undecodable", None, f"{quoted(line)} is not a sparse row of this file")
    cells = omitted[:]
    for index, value in entries:
        cells[int(index)] = _unquoted(value)
    return cells
