"""Sends input past each default limit, in a process that may map only 1 GB."""

import os
import resource
import tempfile
from pathlib import Path


def main():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    from tests.input.driver import Driver, records, refusal

    hostile = [
        ("too_large", b" " * 50_000_000),
        ("too_deep", b"[" * 1_000_000),
        ("too_deep", b'{"a":' * 100_000 + b"1" + b"}" * 100_000),
        ("too_deep", b'{"features":[1,2],"other":' + b"[" * 20 + b"]" * 20 + b"}"),
        ("too_deep", b'{"%s":[%s1]}' % (b"k" * 500_000, b"1," * 1500)),
        ("too_many_features", b'{"label":1,"features":[%s1]}' % (b"1," * 500_000)),
        ("too_many_features", b'{"label":1,"a":[%s1]}' % (b"[1]," * 250_000)),
        ("undecodable", b'{"label":1,"a":%s}' % (b"9" * 1_000_000)),
    ]
    for cause, message in hostile:
        assert Driver().send([message] * 5).causes == [cause] * 5, cause

    driver = Driver().send(records(100))
    driver.send([m | {"label": f"class {row}"} for row, m in enumerate(records(400))])
    assert driver.causes == ["too_many_classes"] * (400 - 254)

    messages = records(1000)
    for row, message in enumerate(messages):
        message["features"]["city"] = f"city {row if row > 100 else row % 2}"
        message["features"] |= {f"once {row} {n}": n for n in range(50 * (row > 100))}
    driver = Driver().send(messages)
    assert driver.counts == (1000, 0, 0)
    assert driver.processor.streams["0"].learner.schema.encoder.width == 102

    with tempfile.TemporaryDirectory() as folder:
        endless = Path(folder, "endless.csv")
        with endless.open("wb") as file:
            file.truncate(2 * 2**30)
        assert "line of more than" in refusal("replay", endless, "--out", Path(folder, "out"))

    driver = Driver(stream_by="key").send(records(10_000), [b"%d" % n for n in range(10_000)])
    assert (len(driver.processor.streams), driver.processor.counts.evicted) == (2000, 8000)


if __name__ == "__main__":
    main()
