"""How a file is read, and how `produce` sends it."""

import codecs
import re
from dataclasses import dataclass
from typing import Literal

from cmdrift.config.declare import check, setting


@dataclass(frozen=True)
class FileSettings:
    """How to read a file. Each is worked out from the file unless it is set."""

    format: Literal["csv", "tsv", "jsonl", "parquet", "feather", "arff"] | None = setting(
        None, "The file's format."
    )
    stream_column: str | None = setting(None, "Column whose values name separate streams.")
    delimiter: str | None = setting(None, "The character between a CSV file's cells.")
    decimal: Literal["point", "comma"] | None = setting(None, "A CSV file's decimal mark.")
    na: Literal["text", "missing"] | None = setting(
        None, "What NA without quotes is in a CSV file."
    )
    header: bool | None = setting(None, "Whether a CSV file names its columns.")
    encoding: str = setting("utf-8", "A text file's encoding, such as cp1252 or utf-16.")

    def __post_init__(self) -> None:
        check(self)
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not re.fullmatch(r"[\t !#-~]", self.delimiter):
            raise ValueError(f"delimiter must be one ASCII character, not {self.delimiter!r}")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(f"encoding {self.encoding!r} is unknown") from None

    def for_labels(self) -> "LabelFileSettings":
        """A file of labels shares only these with its records' file."""
        return LabelFileSettings(encoding=self.encoding, decimal=self.decimal, na=self.na)


@dataclass(frozen=True)
class LabelFileSettings(FileSettings):
    """Those of a file that holds only labels, each with its record's ID."""


@dataclass(frozen=True)
class ProduceSettings:
    rate: float | None = setting(None, "Most records to send in a second.", (0.01, 10**8))
    partitions: int = setting(1, "Partitions of the topic, if it must be created.", (1, 10_000))

    def __post_init__(self) -> None:
        check(self)
