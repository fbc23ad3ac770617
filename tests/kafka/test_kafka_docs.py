import re
import shlex
from pathlib import Path

import click
import pytest

from cmdrift_worker.cli.main import main
from tests.kafka.test_commands import cmdrift
from tests.kafka.traffic import Pipe
from tests.kafka.workers import Worker

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["operations.md", "guarantees.md", "metrics.md"])
def test_every_flag_named_exists(page):
    commands = (main.get_command(click.Context(main), name) for name in ("run", "reset"))
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    named = set(re.findall(r"`(--[a-z-]+)", (DOCS / page).read_text()))
    assert named - {"--without", "--layout"} <= flags


def test_the_commands_in_operations_and_upgrading_run(kafka):
    text = "".join((DOCS / page).read_text() for page in ("operations.md", "upgrading.md"))
    lines = re.findall(r"^cmdrift (.*)$", text.replace("localhost:9092", kafka.address), re.M)
    produce, run, _, reset = (shlex.split(line, comments=True) for line in lines)
    assert "Sent 20,000" in cmdrift(*produce)
    with Worker(kafka.address, "clicks", *run[1:]) as worker:
        worker.wait(lambda: worker.metric("records_read_total") == 20_000, "the records")
        worker.stop()
    assert Pipe(kafka.address, "clicks").outputs("events")
    assert "Generation 2 will start at 0:20000" in cmdrift(*reset, "--yes")
