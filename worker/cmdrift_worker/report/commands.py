"""The `cmdrift select` commands that a report offers, ready for a shell."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple, Self

from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.options import flag_of, settings_of
from cmdrift_worker.settings.processing import RegistrySettings


class SelectCommands(NamedTuple):
    source: list[str]  # the arguments that name the records
    folder: Path = Path()  # the replay's
    is_topic: bool = False

    @classmethod
    def of_file(cls, path: str) -> Self:
        """A pipe can't be read again."""
        is_stored = path != "-" and (os.path.isfile(path) or os.path.isdir(path))
        return cls([os.path.abspath(path) if is_stored else "-"])

    @classmethod
    def of_topic(cls, topic: str, connection: Connection, registry: RegistrySettings) -> Self:
        """Secrets stay in the environment."""
        source = []
        for group in (connection, registry):
            for declared in settings_of(group):
                value = getattr(group, declared.name)
                if value != declared.default and not declared.metadata.get("secret"):
                    value = os.path.abspath(value) if isinstance(value, Path) else value
                    text = ",".join(value) if isinstance(value, tuple) else str(value)
                    source += [flag_of(declared.name), text]
        return cls([*source, "--topic", topic], is_topic=True)

    def of_folder(self, folder: Path) -> Self:
        return self._replace(folder=folder.absolute())

    def rows(self, episode: str, out: str = "rows.csv") -> str:
        return self._line("--episode", episode, "--out", out)

    def training_set(self) -> str:
        return self._line("--training-set", "--out", "train.csv")

    @property
    def note(self) -> str:
        if self.source == ["-"]:
            return (
                "Pipe the same input to each command, or name its file in place of the lone dash."
            )
        return "" if self.folder.is_absolute() else "Run the commands in this report's folder."

    def _line(self, *rest: str) -> str:
        words = "cmdrift", "select", *self.source, "--regions", str(self.folder), *rest
        return " ".join(map(shell_word, words))


def shell_word(text: str) -> str:
    r"""What can't be printed is escaped, as bash and zsh read it.

    >>> print(shell_word("a b; c"), shell_word("a\nb"))
    'a b; c' $'a\x0ab'
    """
    if text.isprintable():
        return shlex.quote(text)
    plain = set(range(32, 127)) - set(b"'\\")
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in os.fsencode(text)) + "'"
