"""The README's examples work, and every link of the manual leads somewhere."""

import json
import re
import shlex
from pathlib import Path

import pytest

from cmdrift_worker.cli.main import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"


def blocks(language):
    found = re.findall(rf"```{language}\n(.*?)```", README.read_text(), re.S)
    assert found
    return found


def test_the_readmes_python_prints_an_alarm_and_its_rule(capsys):
    exec(blocks("python")[0], {})
    position, rule = capsys.readouterr().out.split(" ", 1)
    assert 3000 <= int(position) < 3300
    assert "x1" in rule


def test_the_readmes_commands_take_their_flags():
    lines = [shlex.split(line, comments=True) for line in "".join(blocks("sh")).splitlines()]
    commands = [words[1:] for words in lines if words[0] == "cmdrift"]
    assert commands
    for name, *flags in commands:
        assert main.get_command(None, name).make_context(name, flags).args == []


def test_the_readmes_message_is_learnt(tmp_path):
    message = json.loads(blocks("json")[0])
    rows = (message | {"id": f"a{n}", "label": "UP" if n % 3 else "DOWN"} for n in range(150))
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main(
        ["replay", str(tmp_path / "in.jsonl"), "--out", str(tmp_path / "out")],
        standalone_mode=False,
    )
    assert json.loads((tmp_path / "out/summary.json").read_text())["applied"] == 150


@pytest.mark.parametrize("page", [README, *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
