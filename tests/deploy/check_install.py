"""The package as users install it. Slow, so `make test` leaves it out."""

import os
import shutil
import sys
import zipfile

import pytest

from tests.deploy.tools import ROOT, run

pytestmark = pytest.mark.timeout(1800)


ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def assert_the_demo_runs(requirement, folder):
    """In a new environment, far from the checkout, with the versions that pip picks."""
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--quiet", requirement, cwd=folder, env=ENV)
    printed = run(folder / "venv/bin/cmdrift", "demo", cwd=folder, env=ENV)
    assert "confirmed" in printed
    assert list(folder.glob("*/report.html"))


def assert_input_is_read_without_pandas(folder):
    """pyarrow and narwhals behave differently where pandas is installed, as it is in `dev`."""
    python = folder / "venv/bin/python"
    run(python, "-m", "pip", "install", "--quiet", "pytest", "hypothesis", cwd=folder, env=ENV)
    assert "pandas" not in run(python, "-m", "pip", "freeze", cwd=folder, env=ENV)
    shutil.copytree(ROOT / "tests", folder / "tests")
    names = ("containers", "notebook", "python", "files", "avro", "scenarios")
    tests = [f"tests/input/test_input_{name}.py" for name in names]
    run(python, "-m", "pytest", "-q", "--noconftest", *tests, cwd=folder, env=ENV)


def test_the_wheel_holds_the_packages_and_works_alone(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    tracked = run("git", "ls-files", "cmdrift", "worker", cwd=ROOT).split()
    assert packed == {name.removeprefix("worker/") for name in tracked}
    assert_the_demo_runs(wheel, tmp_path)
    assert_input_is_read_without_pandas(tmp_path)


def test_an_install_from_a_git_url_runs_the_demo(tmp_path):
    assert_the_demo_runs(f"git+{ROOT.as_uri()}", tmp_path)
