"""The `cmdrift` command."""

import importlib
import io
import os
import pkgutil
import sys
from typing import Any, cast

import click

from cmdrift_worker.cli import commands
from cmdrift_worker.errors import UserError
from cmdrift_worker.text import printable


class Commands(click.Group):
    """Finds each command in `commands/`, and loads only those that it needs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(commands.__path__)
        return sorted(module.name.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        return cast(click.Command, module.command)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cmdrift")
def main() -> None:
    """Detect concept drift, find the records it touches, and repair the model."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Idle BLAS threads spin, and our matrices are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
