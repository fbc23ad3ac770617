"""The same rows in each file format."""

import csv
import io
import json
import zipfile

import pyarrow as pa
from pyarrow import parquet


def cell(value):
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def as_csv(rows, spell=cell, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerows([list(rows[0]), *([spell(value) for value in row.values()] for row in rows)])
    return text.getvalue()


def as_jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_arff(rows, sparse=False):
    def spell(value):
        return "?" if value is None else f"'{value}'" if " " in str(value) else cell(value)

    lines = ["% Orders", "@RELATION orders"]
    for name, value in rows[0].items():
        lines.append(f"@ATTRIBUTE '{name}' {'STRING' if isinstance(value, str | bool) else 'REAL'}")
    lines.append("@DATA")
    for row in rows:
        cells = list(map(spell, row.values()))
        entries = ", ".join(f"{at} {text}" for at, text in enumerate(cells) if text != "0")
        lines.append(f"{{{entries}}}" if sparse else ",".join(cells))
    return "\n".join([*lines, "% The end"])


def as_parquet(rows):
    data = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(rows), data, row_group_size=250)
    return data.getvalue()


def saved(save, table):
    """The bytes that a function such as `feather.write_feather` writes."""
    data = io.BytesIO()
    save(table, data)
    return data.getvalue()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def enveloped(row):
    features = {name: value for name, value in row.items() if name not in ("id", "label")}
    return {"id": row["id"], "features": features, "label": row["label"]}


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
