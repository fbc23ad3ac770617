"""How long `cmdrift --help` and the first compilation take."""

import argparse
import os
import subprocess
import sys
import tempfile
import time


def seconds(*arguments, **environment):
    start = time.monotonic()
    command = [sys.executable, *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, env=os.environ | environment)
    return time.monotonic() - start


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(
        f"cmdrift --help: {min(seconds('-m', 'cmdrift_worker', '--help') for _ in range(3)):.2f} s"
    )
    with tempfile.TemporaryDirectory() as empty:
        compiling = "from cmdrift.precompile import compile_kernels; compile_kernels()"
        print(f"Compiling every kernel: {seconds('-c', compiling, NUMBA_CACHE_DIR=empty):.0f} s")


if __name__ == "__main__":
    main()
