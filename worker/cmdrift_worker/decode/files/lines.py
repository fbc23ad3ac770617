"""A text file as chunks of lines."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from io import TextIOWrapper

from cmdrift_worker.decode.files.parts import Parts, library_errors
from cmdrift_worker.errors import UserError

CHUNK_ROWS = 8192
_LONGEST_LINE = 2**26
_READ_CHARS = 2**20
_HEAD_LINES = 1000
UNDECODED = re.compile("[\udc80-\udcff]")  # stands for a byte that the encoding does not allow
WRONG_ENCODING = "save it as UTF-8, or set --encoding (such as cp1252 or utf-16)"


def text_blocks(parts: Parts, encoding: str) -> Iterator[str]:
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    with library_errors():
        for _, data in parts:
            text = TextIOWrapper(data, codec, errors="surrogateescape")
            yield from iter(partial(text.read, _READ_CHARS), "")
            text.detach()  # or it would close the file
            yield "\n"


class Lines:
    """Blank lines are left out, and `head` shows the first ones without using them up."""

    def __init__(self, blocks: Iterator[str], encoding: str) -> None:
        self._blocks, self._encoding = blocks, encoding
        self._partial: list[str] = []  # the pieces of a line whose end has not come
        self._ready: list[str] = []
        if not (head := self.head):
            raise UserError("it is empty")
        # A few bad lines are bad records; many mean that the whole file is misread.
        bad = sum("\0" in line or bool(UNDECODED.search(line)) for line in head)
        if bad > max(2, len(head) / 10) or bad == len(head):
            raise UserError(f"it is not {encoding} text or a known format; {WRONG_ENCODING}")

    @property
    def head(self) -> list[str]:
        self.peek(_HEAD_LINES // 10)
        return self._ready[:_HEAD_LINES]

    def skip(self, count: int) -> None:
        del self._ready[:count]

    def peek(self, count: int) -> list[str]:
        """The lines that come next; fewer at the end, or if they are very long."""
        while len(self._ready) < count and sum(map(len, self._ready)) < 8 * _READ_CHARS:
            if (text := next(self._blocks, None)) is None:
                break
            *lines, rest = text.split("\n")
            if lines:
                lines[0], self._partial = "".join([*self._partial, lines[0]]), []
            self._partial.append(rest)
            if sum(map(len, self._partial)) > _LONGEST_LINE:
                raise UserError(f"it has a line of more than {_LONGEST_LINE:,} characters")
            self._ready += filter(str.strip, lines)
        return self._ready[:count]

    def chunks(self) -> Iterator[list[str]]:
        while self.peek(1):
            chunk = self._ready[:CHUNK_ROWS]
            self.skip(CHUNK_ROWS)
            yield chunk

    def original(self, line: str) -> bytes:
        return line.encode(self._encoding, "surrogateescape")

    def text(self, original: bytes) -> str:
        return original.decode(self._encoding, "surrogateescape")
