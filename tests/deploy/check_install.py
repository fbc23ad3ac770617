"""The package as users install it. Slow, so `make test` leaves it out."""

import os
import sys
import zipfile

import pytest

from tests.deploy.tools import ROOT, run

pytestmark = pytest.mark.timeout(1800)


def assert_the_demo_runs(requirement, folder):
    """In a new environment, far from the checkout, with the versions that pip picks."""
    run(sys.executable, "-m", "venv", folder / "venv")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(folder / "venv/bin/pip", "install", "--quiet", requirement, cwd=folder, env=env)
    printed = run(folder / "venv/bin/cmdrift", "demo", cwd=folder, env=env)
    assert "confirmed" in printed
    assert list(folder.glob("*/report.html"))


def test_the_wheel_holds_the_packages_and_runs_the_demo(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    tracked = run("git", "ls-files", "cmdrift", "worker", cwd=ROOT).split()
    assert packed == {name.removeprefix("worker/") for name in tracked}
    assert_the_demo_runs(wheel, tmp_path)


def test_an_install_from_a_git_url_runs_the_demo(tmp_path):
    assert_the_demo_runs(f"git+{ROOT.as_uri()}", tmp_path)
