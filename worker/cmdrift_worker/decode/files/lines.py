"""A text file as chunks of lines."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

from cmdrift_worker.errors import UserError

CHUNK_ROWS = 8192
_READ_CHARS = 2**20
_LONGEST_LINE = 2**26
_HEAD_LINES = 1000
UNDECODED = re.compile("[\udc80-\udcff]")  # stands for a byte that the encoding does not allow
WRONG_ENCODING = "save it as UTF-8, or set --encoding (such as cp1252 or utf-16)"


def check_header(text: str) -> None:
    if UNDECODED.search(text):
        raise UserError(f"its header is not in the expected encoding; {WRONG_ENCODING}")


class Lines:
    """Blank lines are left out, and `head` shows the first ones without using them up."""

    def __init__(self, data: Any, encoding: str) -> None:
        self._encoding = codecs.lookup(encoding).name
        codec = "utf-8-sig" if self._encoding == "utf-8" else encoding
        self._text = io.TextIOWrapper(data, codec, errors="surrogateescape")
        self._partial = ""
        self._ready: list[str] = []
        self._at_end = False
        if not self.head:
            raise UserError("it is empty")
        # A few bad lines are bad records; many mean that the whole file is misread.
        bad = sum("\0" in line or bool(UNDECODED.search(line)) for line in self.head)
        if bad > max(2, len(self.head) / 10) or bad == len(self.head):
            raise UserError(f"it is not {encoding} text; {WRONG_ENCODING}")

    @property
    def head(self) -> list[str]:
        self.peek(_HEAD_LINES // 10)
        return self._ready[:_HEAD_LINES]

    def skip(self, count: int) -> None:
        del self._ready[:count]

    def peek(self, count: int) -> list[str]:
        """The lines that come next; fewer at the end, or if they are very long."""
        while not self._at_end and len(self._ready) < count:
            if self._ready and sum(map(len, self._ready)) > 8 * _READ_CHARS:
                break
            self._read()
        return self._ready[:count]

    def chunks(self) -> Iterator[list[str]]:
        while self.peek(1):
            chunk = self._ready[:CHUNK_ROWS]
            del self._ready[:CHUNK_ROWS]
            yield chunk

    def original(self, line: str) -> bytes:
        return line.encode(self._encoding, "surrogateescape")

    def _read(self) -> None:
        text = self._text.read(_READ_CHARS)
        self._at_end = not text
        *lines, self._partial = (self._partial + (text or "\n")).split("\n")
        if len(self._partial) > _LONGEST_LINE:
            raise UserError(f"it has a line of more than {_LONGEST_LINE:,} characters")
        self._ready += filter(str.strip, lines)
