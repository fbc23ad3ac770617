"""Memory and speed of `cmdrift replay` on a large file, and on one a tenth of its size.

python -m benchmarks.big_file [--rows 5000000] [--format csv]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

BLOCK_ROWS, FEATURES = 50_000, 10


class Usage(NamedTuple):
    seconds: float  # of CPU, in all threads
    megabytes: float  # peak resident


def blocks(rows: int) -> Iterator[Any]:
    """SEA as Arrow tables. Each block has four concepts, so every size of file drifts as often."""
    import pyarrow as pa

    from cmdrift.generators import sea

    for start in range(0, rows, BLOCK_ROWS):
        X, y = sea(min(BLOCK_ROWS, rows - start), features=FEATURES, seed=start)
        yield pa.table({f"x{n + 1}": X[:, n].round(6) for n in range(FEATURES)} | {"label": y})


def write(path: Path, rows: int) -> None:
    import msgspec
    from pyarrow import csv, parquet

    if path.suffix == ".jsonl":
        with path.open("wb") as file:
            for block in blocks(rows):
                file.write(msgspec.json.Encoder().encode_lines(block.to_pylist()))
        return
    kind = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with kind(path, next(blocks(rows)).schema) as writer:
        for block in blocks(rows):
            writer.write_table(block)


def replay(folder: Path, rows: int, suffix: str) -> Usage:
    path, out = folder / f"sea.{suffix}", folder / "out"
    # In another process: on Linux, a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write, path, rows).result()
    command = [sys.executable, "-m", "cmdrift_worker", "replay", str(path), "--out", str(out)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status or json.loads((out / "summary.json").read_bytes())["applied"] != rows:
        raise SystemExit(f"The replay of {rows:,} rows failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--format", choices=["csv", "jsonl", "parquet"], default="csv")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        replay(Path(name), 1000, arguments.format)  # compiles the kernels, if need be
        start = replay(Path(name), 1000, arguments.format).seconds
        print(f"A replay of 1,000 rows, nearly all start-up, takes {start:.1f} CPU-seconds.\n")
        print("| Rows | Peak memory, MB | Rows per CPU-second | The same, less start-up |")
        print("|---|---|---|---|")
        for rows in (arguments.rows // 10, arguments.rows):
            seconds, megabytes = replay(Path(name), rows, arguments.format)
            rates = f"{rows / seconds:,.0f} | {(rows - 1000) / (seconds - start):,.0f}"
            print(f"| {rows:,} | {megabytes:.0f} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
