"""Writes the parts of docs/ that come from the code: `python -m tests.input.manual`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import click

from cmdrift_worker.cli.main import main
from cmdrift_worker.processing.messages import TYPES, json_schema
from cmdrift_worker.settings.options import Option, default_of, variable_of

DOCS = Path(__file__).parents[2] / "docs"
MARKER = "<!-- The rest is written by `python -m tests.input.manual`. -->\n"


def values_of(declared):
    for kind in (declared.type, *get_args(declared.type)):
        if get_origin(kind) is Literal:
            return ", ".join(f"`{choice}`" for choice in get_args(kind))
    if bounds := declared.metadata.get("bounds"):
        return f"{bounds[0]:,} to {bounds[1]:,}"
    return "a list" if get_origin(declared.type) is tuple else ""


def settings_tables():
    """A table for each set of commands that share settings."""
    context, commands = click.Context(main), {}
    for command in main.list_commands(context):
        for option in main.get_command(context, command).params:
            if isinstance(option, Option):
                commands.setdefault(option.declared, []).append(f"`{command}`")
    tables = {}
    for declared in commands:
        text = declared.metadata["help"].replace("|", "\\|")
        if declared.metadata.get("secret"):
            text += f" A secret: set `{variable_of(declared.name)}` or its `_FILE`."
        default = default_of(declared) and f"`{default_of(declared)}`"
        row = f"| `{declared.name}` | {default} | {values_of(declared)} | {text} |\n"
        tables.setdefault(", ".join(commands[declared]), []).append(row)
    head = "| Setting | Default | Values | Meaning |\n|---|---|---|---|\n"
    return "".join(f"\n## For {names}\n\n{head}{''.join(rows)}" for names, rows in tables.items())


def generated():
    """What each file should hold."""
    configuration = DOCS / "configuration.md"
    introduction = configuration.read_text(encoding="utf-8").partition(MARKER)[0]
    files = {configuration: introduction + MARKER + settings_tables()}
    for name in TYPES:
        files[DOCS / "schemas" / f"{name}.json"] = json.dumps(json_schema(name), indent=2) + "\n"
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
