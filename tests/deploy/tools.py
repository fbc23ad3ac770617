"""Programs that the deployment tests run."""

import os
import shutil
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def lacking(reason):
    """Skip the test, or in CI fail it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not on PATH")


def run(*command, **options):
    """What a command printed. It must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def get(port, path):
    """The status and body of a local server's answer; status 0 if nothing listens yet."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as http:
        try:
            http.request("GET", path)
        except ConnectionRefusedError:
            return 0, ""
        response = http.getresponse()
        return response.status, response.read().decode()
