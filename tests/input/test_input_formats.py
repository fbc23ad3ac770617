"""The same rows give the same results in every format, and in every ordinary spelling of one."""

import csv
import gzip
import json
from datetime import datetime

import msgspec
import pandas as pd
import pytest

from cmdrift import DriftPipeline
from cmdrift_worker.decode.files import open_file
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import SMALL, Driver, orders, replay
from tests.input.registry import Registry
from tests.input.writers import as_arff, as_csv, as_jsonl, as_parquet, cell, enveloped, write
from tests.kafka.traffic import Pipe

ROWS = orders(700, flip_at=350)
CSV, JSONL = as_csv(ROWS), as_jsonl(ROWS)
HEADER, BODY = CSV.split("\n", 1)


def spelled(number):
    return lambda value: number(value) if isinstance(value, float) else cell(value)


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def missing_as(text):
    return as_csv(ROWS, lambda value: text if value is None else cell(value))


FILES = {
    "tsv": as_csv(ROWS, delimiter="\t"),
    "jsonl": JSONL,
    "jsonl in envelopes": as_jsonl(map(enveloped, ROWS)),
    "parquet": as_parquet(ROWS),
    "nested parquet": as_parquet(list(map(enveloped, ROWS))),
    "parquet with times": as_parquet(
        [row | {"created_at": datetime.fromtimestamp(row["created_at"])} for row in ROWS]
    ),
    "parquet of pandas with an index": pd.DataFrame(ROWS)
    .rename(columns={"label": "outcome"})
    .set_index("created_at")
    .to_parquet(),
    "arff": as_arff(ROWS),
    "sparse arff": as_arff(ROWS, sparse=True),
    "gzipped csv": gzip.compress(CSV.encode()),
    "gzipped parquet": gzip.compress(as_parquet(ROWS)),
    "semicolons": as_csv(ROWS, delimiter=";"),
    "bars": as_csv(ROWS, delimiter="|"),
    "spaces": as_csv(ROWS, lambda value: cell(value) or "NA", delimiter=" "),
    "decimal commas": as_csv(ROWS, spelled(lambda n: str(n).replace(".", ",")), delimiter=";"),
    "quoted decimal commas": as_csv(ROWS, spelled(lambda n: str(n).replace(".", ","))),
    "german thousands": as_csv(ROWS, spelled(german), delimiter=";"),
    "dollars": as_csv(ROWS, spelled(lambda n: f"${n:,.2f}")),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "spaces after commas": CSV.replace(",", ", "),
    "trailing commas": CSV.replace("\n", ",\n"),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "empty rows": "\n" + CSV.replace("\no1", "\n\n,,,,,,,\no1") + "\n\n",
    "title": f"Orders, spring\nsep=,\n\n{CSV}",
    "padded title": f"Orders,2024,,,,,,\n,,,,,,,\n{CSV}",
    "header case": f"{HEADER.upper()}\n{BODY}",
    "label named otherwise": CSV.replace("label", "outcome"),
    "columns reversed": as_csv([dict(reversed(row.items())) for row in ROWS]),
    "decomposed accents": CSV.replace("é", "e\u0301", 40),
    "NA": missing_as("NA"),
    "?": missing_as("?"),
    "None": missing_as("None"),
    "jsonl with bom, crlf and empty rows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "jsonl in upper case": as_jsonl({k.upper(): v for k, v in row.items()} for row in ROWS),
    "jsonl with ? and empty text": JSONL.replace("null", '""', 30).replace("null", '"?"'),
    "jsonl without nulls": as_jsonl({k: v for k, v in r.items() if v is not None} for r in ROWS),
    "jsonl of strings": as_jsonl({k: cell(v) for k, v in row.items()} for row in ROWS),
    "jsonl in any order": as_jsonl(
        dict(sorted(row.items(), reverse=bool(row["items"] % 2))) for row in ROWS
    ),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    result = replay(write(folder / "orders.csv", CSV), folder / "out")
    assert result.summary["applied"] == 700 and result.summary["accuracy"] > 0.75
    assert any(event["status"] == "confirmed" for event in result.events)
    return result


def without(messages, *names):
    return [{k: v for k, v in message.items() if k not in names} for message in messages]


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_clean_result(name, clean, tmp_path):
    result = replay(write(tmp_path / "data", FILES[name]), tmp_path / "out")
    assert result.dead_letters == []
    assert result.predictions == clean.predictions
    times = "time", "onset_time"  # which only a file with ISO times or timestamps has
    # Rules name fields as the file spells them, and so does a definition, which is packed.
    found, wanted = (
        without(each.events + each.regions, "definition", *times) for each in (result, clean)
    )
    assert json.dumps(found).lower() == json.dumps(wanted).lower()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_can_be_named(encoding, clean, tmp_path):
    path = write(tmp_path / "orders.csv", CSV.encode(encoding))
    assert replay(path, tmp_path / "out", "--encoding", encoding).regions == clean.regions


@pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")
@pytest.mark.parametrize("shape", ["frame", "typed frame", "dicts"])
def test_python_gives_the_clean_result(shape, clean):
    frame = pd.DataFrame(ROWS)
    X = {
        "frame": frame.drop(columns=["id", "label"]),
        "typed frame": frame.drop(columns=["id", "label"])
        .convert_dtypes()
        .astype({"colour": "category", "created_at": "datetime64[s]"}),
        "dicts": [enveloped(row)["features"] for row in ROWS],
    }[shape]
    result = DriftPipeline(**SMALL).process(X, frame["label"], ids=frame["id"])
    assert [p or "" for p in result.predictions] == [p["prediction"] for p in clean.predictions]
    placed = "partition", "offset", "sequence"
    assert without(msgspec.to_builtins(result.events), *placed) == without(clean.events, *placed)
    assert json.loads(msgspec.json.encode(result.regions)) == clean.regions


@pytest.mark.parametrize("name", ["arff", "parquet", "label named otherwise", "jsonl"])
def test_the_messages_of_a_file_give_the_clean_result(name, clean, tmp_path):
    with open_file(write(tmp_path / "data", FILES[name]), Settings(), FileSettings()) as source:
        driver = Driver().send([value for _, value in source.messages()])
    regions = json.loads(msgspec.json.encode(driver.regions))
    assert without(regions, "onset_time") == without(clean.regions, "onset_time")


def test_json_avro_protobuf_and_json_schema_on_kafka_give_the_clean_result(kafka, clean):
    with Registry() as registry:
        topic = kafka.create_topic(partitions=4)
        pipe = Pipe(kafka.address, topic, **SMALL, publish_every=10_000, registry_url=registry.url)
        pipe.send(JSONL.encode().splitlines(), partition=0)
        for partition, kind in enumerate(["avro", "protobuf", "json-schema"], 1):
            pipe.send(registry.serialize(kind, ROWS), partition)
        with pipe.worker("--predictions", "--stream-by=partition") as worker:
            pipe.wait_caught_up(worker)
    assert pipe.outputs("dead_letters") == []
    found = {kind: pipe.outputs(kind) for kind in ("predictions", "events", "regions")}
    placed = "id", "episode", "stream", "partition", "timestamp", "time", "onset_time"
    for stream in "0123":
        rows, events, regions = ([m for m in found[k] if m["stream"] == stream] for k in found)
        rows.sort(key=lambda row: row["position"])
        assert [(row["id"], row["prediction"] or "") for row in rows] == [
            (row["id"], row["prediction"]) for row in clean.predictions
        ]
        assert without(events, *placed) == without(clean.events, *placed)
        assert without(regions, *placed) == without(clean.regions, *placed)
