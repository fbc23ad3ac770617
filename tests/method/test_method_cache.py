"""cmdrift runs where nothing can be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cmdrift

PROGRAM = """
import numpy as np
import cmdrift
from cmdrift.numeric.sets import is_among
from cmdrift.precompile import is_cached

print(cmdrift.Model.__name__, is_cached(), is_among(np.array([1, 2]), np.array([2])))
"""


def test_kernels_compile_without_a_writable_cache_folder(tmp_path):
    package = tmp_path / "cmdrift"
    shutil.copytree(
        Path(cmdrift.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in each folder's place stops even root, whom permissions would not.
    for folder in [tmp_path, *(init.parent for init in package.rglob("__init__.py"))]:
        (folder / "__pycache__").touch()
    home = str(tmp_path / "__pycache__")
    environment = os.environ | {"HOME": home, "XDG_CACHE_HOME": home}
    environment.pop("NUMBA_CACHE_DIR", None)
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.stdout == "Model False [False  True]\n", run.stderr
    assert run.stderr.count("RuntimeWarning: No cache folder is writable") == 1
