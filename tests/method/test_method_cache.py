"""Kernels are cached where that is possible, and never outlive their sources."""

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


def copied_to(folder):
    sources = Path(cmdrift.__file__).parent
    return shutil.copytree(
        sources, folder / "cmdrift", ignore=shutil.ignore_patterns("__pycache__")
    )


def python(program, folder, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-B", "-c", program]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_kernels_compile_without_a_writable_cache_folder(tmp_path):
    package = copied_to(tmp_path)
    # A file in each folder's place stops even root, whom permissions would not.
    for folder in [tmp_path, *(init.parent for init in package.rglob("__init__.py"))]:
        (folder / "__pycache__").touch()
    home = str(tmp_path / "__pycache__")
    run = python(PROGRAM, tmp_path, HOME=home, XDG_CACHE_HOME=home)
    assert run.stdout == "Model False [False  True]\n", run.stderr
    assert run.stderr.count("RuntimeWarning: No cache folder is writable") == 1


def test_a_changed_callee_in_another_file_is_compiled_again(tmp_path):
    package, imports = copied_to(tmp_path), "from cmdrift.numeric.compiled import inner, kernel\n"
    (package / "caller.py").write_text(
        f"{imports}from cmdrift.callee import step\n@kernel\ndef run(): return step()"
    )
    program = "from cmdrift.caller import run; print(run(), len(run.stats.cache_hits))"
    printed = []
    for value in (1, 1, 2):
        (package / "callee.py").write_text(f"{imports}@inner\ndef step(): return {value}")
        printed.append(python(program, tmp_path).stdout)
    assert printed == ["1 0\n", "1 1\n", "2 0\n"]
