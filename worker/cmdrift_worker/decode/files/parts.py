"""The bytes behind a path: a file or standard input, or the parts in a folder or an archive."""

import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import PurePath
from typing import Any

from xopen import xopen

from cmdrift.features.infer import in_order, listed
from cmdrift_worker.decode.files.recognize import binary_format
from cmdrift_worker.errors import UserError

_HIDDEN = re.compile(r"(^|/)[._](?!/)")  # such as _SUCCESS, checksums and __MACOSX


class Parts:
    """Iterate once, for each part's name and its decompressed bytes."""

    def __init__(self, path: str, stack: ExitStack) -> None:
        self.notes: list[str] = []
        self.share: float | None = None  # set by a reader that does not read a part in order
        self._done, self._count, self._size = 0, 1, 0
        with library_errors():
            parts = self._listed(path, "dir") if os.path.isdir(path) else self._open(path, stack)
            first = next(parts)
            self.format = binary_format(first[1])
        self._parts = chain([first], parts)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return self._parts

    def progress(self) -> float | None:
        if self.share is not None or self._count > 1:
            return (self._done + (self.share or 0)) / self._count
        if self._file.closed:  # An archive closes it at its end.
            return 1.0
        return min(1.0, self._file.tell() / self._size) if self._size else None

    def _open(self, path: str, stack: ExitStack) -> Iterator[tuple[str, Any]]:
        file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))  # noqa: SIM115
        self._file = file
        if is_on_disk(file):
            self._size = os.fstat(file.fileno()).st_size
            file.raw.name = ""  # or the libraries would trust its ending over the content
        else:  # A peek at a pipe sees only what has come so far. A second buffer waits for more.
            file = io.BufferedReader(file)
        data = stack.enter_context(xopen(file, "rb", threads=0))
        if (kind := binary_format(data)) in ("zip", "tar"):
            yield from self._listed(stack.enter_context(seekable(data)), kind)
        else:
            yield "", data

    def _listed(self, where: Any, kind: str) -> Iterator[tuple[str, Any]]:
        import fsspec

        folder = fsspec.filesystem(kind, fo=where, skip_instance_cache=True)
        if folder.exists("_delta_log"):
            raise UserError("it is a Delta table, which keeps deleted rows; export it as Parquet")
        names = in_order(name for name in folder.find("") if not _HIDDEN.search(name))
        if len({PurePath(name).suffix for name in names}) != 1:
            raise UserError(f"it must hold files of one kind, but has {listed(names) or 'none'}")
        if len(names) > 1:
            self.notes.append(f"Reading its {len(names):,} files in turn: {listed(names, 3)}.")
        self._count = len(names)
        for self._done, name in enumerate(names):
            with folder.open(name) as file, xopen(io.BufferedReader(file), "rb", threads=0) as data:
                yield name, data


def is_on_disk(data: Any) -> bool:
    return isinstance(getattr(data, "raw", None), io.FileIO) and data.seekable()


@contextmanager
def seekable(data: Any) -> Iterator[Any]:
    """For formats whose index is at their end. Anything but a plain file is copied to disk."""
    if is_on_disk(data):
        yield data
    else:
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(data, copy)
            copy.seek(0)
            yield copy


@contextmanager
def library_errors() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each format's library has errors of its own.
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise UserError(cause) from error
