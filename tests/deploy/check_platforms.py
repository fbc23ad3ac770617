"""The pinned set has wheels that fit together on other machines. It downloads them all."""

import sys
import tomllib
import zipfile
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.tools import ROOT, run

GLIBC = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37))]


def applying(lines, machine, extras=()):
    """pip judges markers by the machine that it runs on, whatever --platform says."""
    cases = [machine | {"extra": extra} for extra in ("", *extras)]
    found = map(Requirement, lines)
    return [each for each in found if not each.marker or any(map(each.marker.evaluate, cases))]


@pytest.mark.parametrize(
    ("system", "processor", "tags", "from_source"),
    [
        ("Darwin", "x86_64", ["macosx_14_0_x86_64"], set()),
        ("Darwin", "arm64", ["macosx_14_0_arm64"], set()),
        ("Linux", "aarch64", GLIBC, {"faust-streaming"}),
    ],
)
def test_every_pin_has_a_wheel_and_gets_what_it_needs(
    system, processor, tags, from_source, tmp_path
):
    machine = {"platform_system": system, "sys_platform": system.lower()}
    machine["platform_machine"] = processor
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    chosen = applying((line for line in lines if line and line[0] != "#"), machine)
    pins = {pin.name: next(iter(pin.specifier)).version for pin in chosen}
    assert len(pins) == len(chosen)

    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    wanted = [f"{name}=={pins[name]}" for name in pins.keys() - from_source]
    run(*download, "--dest", tmp_path, *(f"--platform={tag}" for tag in tags), *wanted)
    needs = {name: [] for name in from_source}
    for wheel in tmp_path.iterdir():
        [info] = (at for at in zipfile.Path(wheel).iterdir() if at.name.endswith(".dist-info"))
        package = PathDistribution(info)
        needs[canonicalize_name(package.name)] = package.requires or []

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    waiting = applying(project["dependencies"] + extras["msk"] + extras["dev"], machine)
    seen = set()
    while waiting:
        if (need := waiting.pop()) not in seen:
            seen.add(need)
            name = canonicalize_name(need.name)
            assert name in pins, f"{need} is not pinned"
            assert need.specifier.contains(pins[name], prereleases=True), f"{need}: {pins[name]}"
            waiting += applying(needs[name], machine, need.extras)
