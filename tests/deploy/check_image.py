"""The Dockerfile's steps, and the image that they make. Slow, so `make test` leaves it out."""

import platform
import shutil

import pytest

from tests.deploy.dockerfile import build
from tests.deploy.pods import assert_the_replay_job_runs, assert_the_worker_runs
from tests.deploy.sandbox import require_sandbox, shared_folder
from tests.deploy.tools import ROOT, run

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require_sandbox()
    folder = tmp_path_factory.mktemp("image")
    context = shared_folder(folder / "context")
    rules = (ROOT / ".dockerignore").read_text().split()
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        if (ROOT / name).is_dir():
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, context / name, ignore=ignored)
        else:
            shutil.copy(ROOT / name, context)
    yield build(ROOT / "deploy/Dockerfile", context, folder)
    shutil.rmtree(folder)


def assert_nothing_was_compiled(tmp):
    """The image's kernels are links in /tmp. One compiled since would be a file."""
    kernels = list(tmp.rglob("*.nbc"))
    assert kernels
    assert [kernel.name for kernel in kernels if not kernel.is_symlink()] == []


def test_the_charts_worker_runs_and_compiles_nothing(image, kafka, tmp_path):
    assert_nothing_was_compiled(assert_the_worker_runs(image, kafka, tmp_path).folders["tmp"])


def test_the_charts_replay_runs_and_compiles_nothing(image, kafka, tmp_path):
    assert_nothing_was_compiled(assert_the_replay_job_runs(image, kafka, tmp_path).folders["tmp"])


def test_an_older_processor_gets_its_own_kernels_and_the_same_results(image, tmp_path):
    assert not image.user.startswith("0:")
    levels, results = set(), set()
    for hidden in ("", "-AVX2"):
        tmp = shared_folder(tmp_path / f"tmp{hidden}")
        env = {"GLIBC_TUNABLES": f"glibc.cpu.hwcaps={hidden}"}
        run(*image.command([*image.entrypoint, "demo"], env=env, volumes={"/tmp": tmp}))
        assert_nothing_was_compiled(tmp)
        levels.add(next(tmp.rglob("*.nbc")).readlink().parents[1].name)
        # The replay's, since the order of a live merge depends on timing.
        results.add((tmp / "cmdrift-demo/events.jsonl").read_text())
    [events] = results
    assert '"status":"confirmed"' in events
    assert "generic" in levels
    assert len(levels) == (2 if platform.machine() == "x86_64" else 1)
