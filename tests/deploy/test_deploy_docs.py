"""The commands in the pages on deployment."""

import re
import shlex

import pytest

from cmdrift_worker.cli.main import main
from tests.deploy.stack import COMPOSE, compose_services
from tests.deploy.tools import ROOT, program, run

PAGES = [ROOT / "docs/deployment.md", ROOT / "docs/runbook.md"]


def commands(start):
    blocks = re.findall(r"```sh\n(.*?)```", "".join(page.read_text() for page in PAGES), re.S)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    found = [shlex.split(line) for line in lines if line.strip().startswith(start)]
    assert found
    return found


def test_the_helm_command_renders_with_the_image_that_was_built():
    [[*_, image, _]], [command] = commands("docker build"), commands("helm upgrade --install")
    assert f'image: "{image}"' in run(program("helm"), "template", *command[3:], cwd=ROOT)


def test_the_compose_commands_name_the_file_and_its_services():
    for _, _, _, file, _, *rest in commands("docker compose"):
        assert ROOT / file == COMPOSE
        assert {word for word in rest if not word.startswith("-")} <= compose_services().keys()


@pytest.mark.parametrize("command", commands("cmdrift"), ids=" ".join)
def test_a_cmdrift_command_takes_its_flags(command):
    _, name, *flags = command
    assert main.get_command(None, name).make_context(name, flags).args == []
