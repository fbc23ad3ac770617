"""The same rows, declared alike, give the same results in whatever Python holds them."""

import datetime
import random

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from cmdrift import DriftPipeline, InputWarning, Model
from tests.input.driver import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")


def columns(count=300):
    rng, start = random.Random(0), datetime.datetime(2025, 3, 1)

    def column(make):
        return [None if rng.random() < 0.1 else make() for _ in range(count)]

    return {
        "price": [rng.random() for _ in range(count)],
        "weight": column(rng.random),
        "items": column(lambda: rng.randrange(9)),
        "serial": [2**60 + rng.getrandbits(59) for _ in range(count)],
        "area": column(lambda: rng.choice(["EU", "NA", "null"])),
        "member": column(lambda: rng.random() < 0.5),
        "rooms": column(lambda: rng.choice("123")),
        "at": column(lambda: start + datetime.timedelta(hours=rng.randrange(999))),
    }


DATA = columns()
ROWS = [dict(zip(DATA, row, strict=True)) for row in zip(*DATA.values(), strict=True)]
Y = ["NA" if (row["price"] > 0.5) ^ (row["area"] == "NA") else "late" for row in ROWS]


def of_arrow(data):
    return pa.table(data | {"rooms": pa.array(data["rooms"]).dictionary_encode()})


def of_pandas(data):
    return pytest.importorskip("pandas").DataFrame(data).astype({"rooms": "category"})


def of_polars(data):
    polars = pytest.importorskip("polars")
    return polars.DataFrame(data, schema_overrides={"rooms": polars.Categorical})


FRAMES = {
    "Arrow table": of_arrow,
    "Arrow batch": lambda data: of_arrow(data).to_batches()[0],
    "pandas": of_pandas,
    "pandas, nullable": lambda data: of_pandas(data).convert_dtypes(),
    "pandas on Arrow": lambda data: of_arrow(data).to_pandas(
        types_mapper=pytest.importorskip("pandas").ArrowDtype
    ),
    "polars": of_polars,
    "polars, lazy": lambda data: of_polars(data).lazy(),
}


def outcome(X, y=Y, **settings):
    pipeline = DriftPipeline(**SMALL, **settings)
    result = pipeline.process(X, y)
    assert not result.rejected
    asked = Model(result.model_updates[-1]).predict_proba(X).tolist()
    return pipeline.schema, result.predictions.tolist(), result.events, asked


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("frame", FRAMES)
def test_every_frame_reads_as_its_rows(frame, nested):
    extra = {"user": [{"age": at * 37 % 70} for at in range(len(ROWS))]} if nested else {}
    rows = [row | {name: extra[name][at] for name in extra} for at, row in enumerate(ROWS)]
    found = outcome(FRAMES[frame](DATA | extra))
    assert found == outcome(rows, categorical=["rooms"])
    fields = {field.name: field for field in found[0]}
    assert sorted(fields["rooms"].categories) == [1, 2, 3] and "NA" in fields["area"].categories
    assert {name for name, field in fields.items() if not field.used} == {"at", "serial"}


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_labels_come_in_any_column_and_a_square_frame_is_read_by_row(library):
    module = pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    labels, expected = make({"y": Y}), outcome(ROWS)
    assert outcome(ROWS, labels) == outcome(ROWS, labels["y"]) == expected
    pipeline = DriftPipeline(**SMALL)
    pipeline.process(ROWS, Y)
    square = make({name: values[: len(DATA)] for name, values in DATA.items()})
    assert (pipeline.predict_proba(square) == pipeline.predict_proba(ROWS[: len(DATA)])).all()


def test_a_declaration_outranks_every_guess_and_survives_a_save():
    count = 3000
    data = {"rooms": [str(n % 40) for n in range(count)], "x": [n % 7 for n in range(count)]}
    table, y = of_arrow(data), [n % 7 > 3 for n in range(count)]
    pipeline = DriftPipeline()
    pipeline.process(table[:60], y[:60])
    pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    pipeline.process(table[60:].to_pylist(), y[60:])
    assert len(pipeline.schema[0].categories) == 40

    guessed = DriftPipeline()
    guessed.process(table[:200].to_pylist(), y[:200])
    assert guessed.schema[0].kind == "number"
    guessed.process(table[200:210], y[200:210])
    assert sorted(guessed.schema[0].categories) == list(range(40))


NUMBERS = np.random.default_rng(0).random((300, 4)).round(1) * [1, 1, 0, 1]


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_reads_as_a_dense_one(kind):
    assert outcome(kind(NUMBERS)) == outcome(NUMBERS) == outcome(NUMBERS.tolist())


def test_a_sparse_matrix_that_is_too_wide_is_refused_before_it_is_filled():
    with pytest.raises(ValueError, match="it may have 1 to 2,000"):
        DriftPipeline().process(sparse.coo_array((10**6, 10**6)), [])


@pytest.mark.parametrize("kind", [float, int, object])
def test_masked_values_are_missing(kind):
    values, mask = (10 * NUMBERS).round(), np.random.default_rng(1).random(NUMBERS.shape) < 0.1
    X = np.ma.array(values.astype(kind), mask=mask)
    y = np.ma.array(Y, mask=mask[:, 0])
    expected = outcome(np.where(mask, np.nan, values), y.tolist())
    assert outcome(X, y) == outcome(list(X), y[:, None]) == expected


def test_a_structured_array_has_named_fields():
    X = np.rec.fromarrays(NUMBERS.T, names=list("abcd"))
    assert outcome(X) == outcome([dict(zip("abcd", row, strict=True)) for row in NUMBERS.tolist()])


@pytest.mark.parametrize("drop", [[3], 3, ["3"], np.array([3])])
def test_columns_may_be_named_by_numbers(drop):
    frame = pytest.importorskip("pandas").DataFrame(NUMBERS)
    for X in (frame, frame.to_dict("records")):
        kinds = [field.kind for field in outcome(X, drop=drop, categorical=[0])[0]]
        assert kinds == ["category", "number", "number", "left_out"]


@pytest.mark.parametrize("at", [5, 200])
@pytest.mark.parametrize(
    ("row", "causes"),
    [
        ({}, []),
        (None, ["undecodable"]),
        (dict.fromkeys(map(str, range(2001)), 0), ["too_many_features"]),
        ({"a": [[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]}, ["too_deep"]),
    ],
)
def test_one_odd_row_costs_no_other(row, causes, at):
    pipeline = DriftPipeline(**SMALL)
    rejected = pipeline.process([*ROWS[:at], row], Y[: at + 1]).rejected
    rejected += pipeline.process(ROWS[at + 1 :], Y[at + 1 :]).rejected
    assert [(each.id, each.cause) for each in rejected] == [(at, cause) for cause in causes]
    assert pipeline.position == len(ROWS) - len(causes)


def test_one_odd_row_alone_is_rejected_with_a_warning():
    with pytest.warns(InputWarning, match="max_features"):
        assert DriftPipeline(max_features=2).process_one(ROWS[0], "a").rejected
