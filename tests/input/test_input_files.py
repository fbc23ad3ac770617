"""Files with bad records, files that cannot be understood, and the public sample files."""

import base64
import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cmdrift import Model
from cmdrift_worker.decode.files import lines, open_file
from cmdrift_worker.decode.files.header import find_header
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import Driver, orders, read, refusal, replay
from tests.input.writers import as_csv, as_jsonl, as_parquet, write, zipped

ROWS = orders(200)
CSV = as_csv(ROWS)
DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.mark.parametrize(
    ("line", "detail"),
    [
        (b"o,1,2", "it has 3 cells, but the file has 8 columns"),
        (b"o,1,2,3,4,red,true,keep,extra", "it has 9 cells"),
        (b"o,1,abc,3,4,red,true,keep", "'price' is a number in this stream, but here it is 'abc'"),
        (b'o,1,2,3,4,red,true,"keep', "never closed"),
        (b"o,1,2,3,4,caf\xe9,true,keep", "--encoding"),
        (b"o" * 300 + b",1,2,3,4,red,true,keep", "256 characters"),
        (b"o,1,2,3,4," + b"x" * 2**20 + b",true,keep", "max_message_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("row", [0, 120])
def test_a_bad_row_keeps_its_bytes_and_the_others_are_applied(line, detail, row, tmp_path):
    content = CSV.encode().split(b"\n")
    content.insert(row + 1, line)
    result = replay(write(tmp_path / "orders.csv", b"\n".join(content)), tmp_path / "out")
    [letter] = result.dead_letters
    assert (letter["offset"], letter["size"], result.summary["applied"]) == (row, len(line), 200)
    assert base64.b64decode(letter["original"])[:9000] == line[:9000]
    assert detail in letter["detail"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        ("x1,x2,label\n", "it has no records"),
        ("just\nsome\nwords\n", "only one column"),
        (bytes(range(256)) * 40, "not utf-8 text"),
        (CSV.encode("cp1252"), "--encoding"),
        (CSV.encode("utf-16"), "--encoding"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "spreadsheet"),
        (gzip.compress(CSV.encode())[:-200], "cut short"),
        (as_parquet(ROWS)[:-50], "cut short"),
        ("x,x,label\n1,2,a\n", "two of its columns are named 'x'"),
        ("a,b,c\n" + "1,2,3,x\n" * 9, "names 3 columns, but its rows have 4"),
        ("size;label\n1,234;a\n5,678;b\n", "'1,234' in column 'size'"),
        ('[{"x": 1, "label": 0}, {"x": 2, "la', "cut short"),
        ('{"a": 1, "b": 0}\n{"b": 1, "a": 0}\n', "name the label with --label"),
        ('{"features": [1, 2]}\n', "no record has a label"),
        ("@relation r\n@attribute x real\n", "no @data line"),
        (as_csv([{"items": r["items"], "order": r["id"]} for r in ROWS]), "like an ID"),
        (as_csv([{"t": r["created_at"], "label": r["label"]} for r in ROWS]), "`keep` overrules"),
        (as_csv([dict.fromkeys(map("c{}".format, range(3000)), 1)] * 3), "max_features"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_file_that_cannot_be_understood_gets_one_sentence(content, cause, tmp_path):
    assert cause in refusal("replay", write(tmp_path / "data", content), "--out", tmp_path / "out")


def test_a_missing_file_or_column_is_named(tmp_path):
    assert "No such file" in refusal("replay", tmp_path / "none.csv", "--out", tmp_path)
    path = write(tmp_path / "orders.csv", CSV)
    for flag in ("--label", "--id", "--stream-column"):
        assert f"no column 'nope' for {flag}" in refusal(
            "replay", path, "--out", tmp_path, flag, "nope"
        )


def test_a_replay_does_not_overwrite_its_input(tmp_path):
    path = write(tmp_path / "predictions.csv", CSV)
    assert "overwrite" in refusal("replay", path, "--out", tmp_path)
    assert path.read_bytes() == CSV.encode()


def test_an_ambiguous_decimal_mark_can_be_settled(tmp_path):
    for mark, value in (("comma", "1.234"), ("point", "1234.0")):
        assert f'"size":{value}}}' in read(tmp_path, "size;label\n1,234;a\n", decimal=mark)[0]


def test_a_header_is_told_from_a_first_record(tmp_path):
    first = '{"id":"0","features":{"%s":5.0,"%s":7.0},"label":1}'
    assert read(tmp_path, "5,7,1\n6,8,0\n3,4,1\n")[0] == first % ("x1", "x2")
    assert read(tmp_path, "0,1,2\n5,7,1\n6,8,0\n")[0] == first % ("0", "1")
    assert read(tmp_path, "# a,b,y\n5,7,1\n6,8,0\n")[0] == first % ("a", "b")
    assert read(tmp_path, "10,20,30\n5,7,1\n6,8,0\n", header=True)[0] == first % ("10", "20")
    words = "red,round,yes\nblue,flat,no\n" * 5
    assert len(read(tmp_path, words)) == len(read(tmp_path, f"hue,shape,ok\n{words}")) == 10


def test_records_that_span_lines_may_span_chunks(tmp_path, monkeypatch):
    rows = [
        row | {"colour": f'a "{row["colour"]}",\nb\nc'} if row["member"] else row for row in ROWS
    ]
    whole = read(tmp_path, as_csv(rows))
    assert [r'\nb\nc"' in message for message in whole] == [row["member"] for row in ROWS]
    monkeypatch.setattr(lines, "CHUNK_ROWS", 7)
    assert read(tmp_path, as_csv(rows)) == whole


@pytest.mark.parametrize("write_as", [as_csv, as_jsonl, as_parquet])
def test_a_stream_column_gives_each_value_its_own_pipeline_and_model(write_as, tmp_path):
    rows = [{"shop": ["../a", "=B()"][n % 2]} | row for n, row in enumerate(ROWS)]
    out = tmp_path / "out"
    result = replay(write(tmp_path / "data", write_as(rows)), out, "--stream-column", "shop")
    assert [(s["stream"], s["rows"]) for s in result.summary["streams"]] == [
        ("../a", 100),
        ("=B()", 100),
    ]
    assert [row["stream"] for row in result.predictions[-2:]] == ["../a", "'=B()"]
    models = [Model.from_update(p.read_bytes().splitlines()) for p in out.glob("model/*.jsonl")]
    assert sorted(model.update.stream for model in models) == ["../a", "=B()"]


def test_late_labels_in_a_table_are_joined(tmp_path):
    blank = dict.fromkeys(ROWS[0])
    rows = [row | {"label": None} for row in ROWS]
    rows += [blank | {"id": row["id"], "label": row["label"]} for row in ROWS[:150]]
    summary = replay(write(tmp_path / "orders.csv", as_csv(rows)), tmp_path / "out").summary
    assert (summary["applied"], summary["waiting"]) == (300, 50)


def test_a_file_shorter_than_the_warm_up_is_applied_and_says_so(tmp_path):
    result = replay(write(tmp_path / "orders.csv", as_csv(ROWS[:30])), tmp_path / "out")
    assert (result.summary["applied"], result.summary["accuracy"]) == (30, None)
    assert "too few labelled rows" in result.text


def test_standard_input_in_an_ascii_locale_and_names_stay_text(tmp_path):
    content = gzip.compress(CSV.replace("price", "pr\x1b[2Jicé").encode())
    command = [sys.executable, "-m", "cmdrift_worker", "replay", "-", "--out", tmp_path]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, input=content, capture_output=True, env=environment)
    assert b"200 applied" in result.stdout, result.stderr
    assert rb"pr\x1b[2Jic\xe9" in result.stdout


def test_every_public_sample_file_is_read_whole_and_the_distributed_ones_replay(tmp_path):
    if not DATA.is_dir():
        pytest.skip(f"The public files are not at {DATA}")
    for path in DATA.glob("*.csv.gz"):
        with open_file(path, Settings(), FileSettings()) as source:
            count = sum(len(chunk.records.ids) for chunk in source.chunks())
        assert count == gzip.decompress(path.read_bytes()).count(b"\n") - 1, path
    rows = {"chessweka.csv": 503, "eighthr.data": 300, "elecNorm.arff": 2000}
    for name, count in (rows | {"usenet1.arff": 1500, "weather.arff": 18159}).items():
        assert replay(DATA / "formats" / name, tmp_path).summary["applied"] == count


@pytest.mark.parametrize("chosen", [{}, {"label": "outcome", "id": "order"}])
def test_a_files_messages_are_read_with_its_settings_or_with_none(tmp_path, chosen):
    lines = ["outcome,order,x1", *(f"{'ab'[at % 2]},o{at},{at % 7}" for at in range(60))]
    (path := tmp_path / "orders.csv").write_text("\n".join(lines))
    with open_file(path, Driver(label="outcome", id="order").settings, FileSettings()) as source:
        driver = Driver(**chosen).send([value for _, value in source.messages()])
    assert (driver.counts, driver.schema()) == ((60, 0, 0), {"x1": "number"})
    assert (driver.rows[1].id, driver.rows[1].label) == ("o1", "b")


@pytest.mark.parametrize(
    ("head", "delimiter"),
    [
        (["1,25;2,5;1"] * 20, ";"),
        (["1,25\t2,5\t1"] * 20, "\t"),
        (["Sales, 2024", "a;b;y", *["1,25;2,5;1"] * 8], ";"),
        (["a;b;y", *["say 'hi' now;2.5;1"] * 20], ";"),
    ],
)
def test_commas_and_quotes_inside_cells_do_not_hide_the_delimiter(head, delimiter):
    assert find_header(head, "label", FileSettings()).dialect.delimiter == delimiter
