"""The rendered pods really run. The checkout stands in for the image of check_image.py."""

import shutil
import sys

import pytest
from numba.core.caching import UserProvidedCacheLocator

from cmdrift.precompile import compile_kernels
from tests.deploy.pods import assert_notify_runs, assert_the_replay_job_runs, assert_the_worker_runs
from tests.deploy.sandbox import Image, require_sandbox, shared_folder
from tests.deploy.tools import ROOT, program


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    program("helm")
    require_sandbox()
    folder = tmp_path_factory.mktemp("checkout")
    compile_kernels()
    kernels = shared_folder(folder / "kernels")
    for cache in ROOT.glob("cmdrift/**/__pycache__"):
        copy = shared_folder(kernels / UserProvidedCacheLocator.get_suitable_cache_subpath(cache))
        for file in cache.glob("*.nb[ic]"):
            shutil.copy(file, copy)
    env = {"PATH": f"{sys.prefix}/bin:/usr/bin", "HOME": "/tmp", "NUMBA_CACHE_DIR": "/kernels"}
    root = shared_folder(folder / "root")
    return Image(root, env, borrowed=[ROOT, sys.prefix], volumes={"/kernels": kernels})


def test_the_worker_runs_as_rendered_without_root_or_a_writable_install(checkout, kafka, tmp_path):
    assert_the_worker_runs(checkout, kafka, tmp_path)


def test_the_replay_job_runs_as_rendered(checkout, kafka, tmp_path):
    assert_the_replay_job_runs(checkout, kafka, tmp_path)


def test_notify_runs_as_rendered(checkout, kafka, tmp_path):
    assert_notify_runs(checkout, kafka, tmp_path)
