"""Turns groups of settings into flags, CMDRIFT_* variables and keys of a TOML file.

A group is a frozen dataclass whose fields are made by `config.declare.setting`, or are groups
themselves. A flag overrules a variable, and a variable overrules the file.
"""

import difflib
import functools
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, cast, get_args, get_origin

import click

from cmdrift.results import Label
from cmdrift_worker.errors import UserError

Command = Callable[..., Any]
Chosen = dict[str, Any]  # settings' values, by their flat names
ALL_SETTINGS: dict[str, Field[Any]] = {}  # of every command, since one file may serve several
_ALSO_OF_LEARNERS = {"max_depth", "max_features", "metric"}


class _Names(click.ParamType):
    name = "a,b,..."

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, ...]:
        parts = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(name for part in parts if (name := str(part).strip()))


class _Table(click.ParamType):
    name = "json"

    def convert(self, value: Any, param: Any, ctx: Any) -> dict[str, Any]:
        try:
            table = json.loads(value) if isinstance(value, str) else value
        except ValueError:
            table = None
        if not isinstance(table, dict):
            self.fail('expected a JSON object, such as {"max_depth": 5}', param, ctx)
        return table


class _Label(click.ParamType):
    name = "label"

    def convert(self, value: Any, param: Any, ctx: Any) -> Label:
        text = str(value).strip()
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


class Option(click.Option):
    """The flag of one setting."""

    def __init__(self, declared: Field[Any]) -> None:
        self.declared = declared
        kind, flag = _click_type(declared.type), flag_of(declared.name)
        default = default_of(declared)
        super().__init__(
            [f"{flag}/--no-{flag[2:]}" if kind is click.BOOL else flag, declared.name],
            type=kind,
            default=None,
            multiple=isinstance(kind, _Names),
            help=declared.metadata["help"] + (f"  [default: {default}]" if default else ""),
            hidden=bool(declared.metadata.get("secret")),
        )


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    return f"CMDRIFT_{name.upper()}"


def default_of(declared: Field[Any]) -> str:
    """A setting's default as a user would write it; empty if it has none."""
    default = declared.default
    if default is MISSING or default is None:
        return ""
    if isinstance(default, tuple):
        return ",".join(default)
    return str(default).lower() if isinstance(default, bool) else str(default)


def settings_of(group: Any) -> Iterator[Field[Any]]:
    """Every setting of a group and of the groups inside it."""
    for declared in fields(group):
        if is_dataclass(declared.type):
            yield from settings_of(declared.type)
        else:
            yield declared


def with_settings(*groups: type) -> Callable[[Command], Command]:
    """Give a command the groups' flags and `--config`. Put it right above the function.

    The function gets the values as `chosen`, from which to `build` the groups that it needs.
    """
    declared = {item.name: item for group in groups for item in settings_of(group)}
    ALL_SETTINGS.update(declared)

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(config_file: Path | None, **arguments: Any) -> Any:
            flags = {name: arguments.pop(name) for name in declared}
            chosen = _from_file(config_file, declared) | _from_environment(declared)
            return function(**arguments, chosen=chosen | _from_flags(flags, declared))

        config = click.Option(
            ["--config", "config_file"],
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            envvar=variable_of("config"),
            help="A TOML file of settings.",
        )
        options = [config, *map(Option, declared.values())]
        cast(Any, command).__click_params__ = options[::-1]
        return command

    return decorate


def build(group: Any, chosen: Chosen) -> Any:
    """A group with the chosen values. Its other settings keep their defaults."""
    values = {}
    for declared in fields(group):
        name = declared.name
        if is_dataclass(declared.type):
            values[name] = build(declared.type, chosen)
        elif name in chosen:
            values[name] = chosen[name]
        elif declared.default is MISSING and declared.default_factory is MISSING:
            raise UserError(f"Set {flag_of(name)} or {variable_of(name)}.")
    try:
        return getattr(group, "of", group)(**values)
    except ValueError as error:
        raise UserError(f"Bad setting: {error}.") from error


def convert(declared: Field[Any], value: Any, source: str) -> Any:
    """A setting's value from text or TOML. `source` names where it was written."""
    # Through text, so that TOML's 2.5 or true is refused where a whole number is wanted.
    kind = _click_type(declared.type)
    try:
        return kind.convert(value if isinstance(kind, _Names | _Table) else str(value), None, None)
    except click.BadParameter as error:
        raise UserError(f"Bad setting {source}: {error.message}") from error


def _click_type(annotation: Any) -> click.ParamType:
    if annotation == Label | None:
        return _Label()
    if get_origin(annotation) is Literal:
        return click.Choice(get_args(annotation))
    if isinstance(annotation, UnionType) or NoneType in get_args(annotation):
        return _click_type(get_args(annotation)[0])
    kinds: dict[type, click.ParamType] = {
        bool: click.BOOL,
        int: click.INT,
        float: click.FLOAT,
        str: click.STRING,
        Path: click.Path(path_type=Path),
        tuple: _Names(),
        dict: _Table(),
    }
    return kinds[get_origin(annotation) or annotation]


def _from_flags(flags: dict[str, Any], declared: dict[str, Field[Any]]) -> Chosen:
    chosen = {}
    for name, value in flags.items():
        if value is None or value == ():
            continue
        if declared[name].metadata.get("secret"):
            variable = variable_of(name)
            raise UserError(f"Flags show in the process list: set {variable} or {variable}_FILE.")
        chosen[name] = sum(value, ()) if isinstance(value, tuple) else value
    return chosen


def _from_environment(declared: dict[str, Field[Any]]) -> Chosen:
    chosen = {}
    for name, item in declared.items():
        variable = variable_of(name)
        if value := os.environ.get(variable):
            chosen[name] = convert(item, value, variable)
        elif item.metadata.get("secret") and (path := os.environ.get(f"{variable}_FILE")):
            try:
                chosen[name] = Path(path).read_text(encoding="utf-8").rstrip("\r\n")
            except (OSError, UnicodeError) as error:
                reason = getattr(error, "strerror", "not UTF-8 text")
                # The path is not shown: the secret itself may stand there by mistake.
                raise UserError(f"Cannot read {variable}_FILE: {reason}.") from None
    return chosen


def _from_file(path: Path | None, declared: dict[str, Field[Any]]) -> Chosen:
    if path is None:
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        cause = "save it as UTF-8" if isinstance(error, UnicodeError) else error
        raise UserError(f"Cannot read {path} as TOML: {cause}.") from error
    chosen = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        kind = _click_type(ALL_SETTINGS[name].type) if name in ALL_SETTINGS else None
        if isinstance(value, dict) and not isinstance(kind, _Table):
            raise UserError(f"{path} has a section, {key}. Write its settings without one.")
        if kind is None:
            alike = difflib.get_close_matches(name.lower(), ALL_SETTINGS, 1)
            hint = f" Did you mean {alike[0]}?" if alike else ""
            raise UserError(f"{path} has an unknown setting, {key}.{hint}")
        if name != key and name in table:
            raise UserError(f"{path} has both {key} and {name}.")
        if name in declared:
            _check_typed(value, kind, f"{key} in {path}")
            chosen[name] = convert(declared[name], value, f"{key} in {path}")
    return chosen


def _check_typed(value: Any, kind: click.ParamType, source: str) -> None:
    """Refuses TOML that is valid, but as text would not say what its writer meant."""
    if isinstance(kind, _Table):
        inside = set(value if isinstance(value, dict) else ()) - _ALSO_OF_LEARNERS
        if strays := inside & ALL_SETTINGS.keys():  # A section takes in every line below it.
            raise UserError(f"Bad setting {source}: move {min(strays)} above the section.")
        return
    for part in value if isinstance(value, list) and isinstance(kind, _Names) else [value]:
        if isinstance(part, list | dict):
            raise UserError(f"Bad setting {source}: expected a value, not a list or a table.")
        if isinstance(part, bool | float) and (kind is click.STRING or isinstance(kind, _Names)):
            raise UserError(f"Bad setting {source}: expected text, so put it in quotes.")
        if isinstance(kind, click.Path) and not str(part).isprintable():
            raise UserError(f"Bad setting {source}: put a path with backslashes in single quotes.")
