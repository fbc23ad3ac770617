"""Writes the filtered sample with its IDs and weights, to train another model on."""

import csv
from pathlib import Path
from typing import Any

from cmdrift.features.infer import in_order
from cmdrift.features.values import shown
from cmdrift.model import Model
from cmdrift_worker.processing.messages import to_json
from cmdrift_worker.text import spreadsheet_cell

WEIGHT = "sample_weight"  # as scikit-learn calls it; many a feature is named weight
_TRAILING = WEIGHT, "label"


def export_sample(models: list[Model], path: Path) -> int:
    """As input messages if `path` ends in .jsonl, and as CSV if not. Gives the number of rows."""
    records: list[dict[str, Any]] = [
        {"id": name, "features": features, WEIGHT: weight, "label": label}
        | ({"stream": model.update.stream} if len(models) > 1 else {})
        for model in models
        for (name, features, label), weight in zip(
            model.sample(), model.sample_weights().tolist(), strict=True
        )
    ]
    if path.suffix.lower() == ".jsonl":
        path.write_bytes(b"".join(to_json(record) + b"\n" for record in records))
    else:
        _write_csv(records, ["stream", "id"] if len(models) > 1 else ["id"], path)
    return len(records)


def _write_csv(records: list[dict[str, Any]], leading: list[str], path: Path) -> None:
    names = in_order({name for record in records for name in record["features"]})
    taken = (*leading, *_TRAILING)
    header = [*leading, *(f"features.{n}" if n.lower() in taken else n for n in names), *_TRAILING]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(spreadsheet_cell, header))
        for record in records:
            cells = [
                *map(record.get, leading),
                *map(record["features"].get, names),
                *map(record.get, _TRAILING),
            ]
            writer.writerow("" if cell is None else spreadsheet_cell(shown(cell)) for cell in cells)
