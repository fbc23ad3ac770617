"""State to bytes and back: plain data and numeric arrays, never code."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cramjam
import msgspec
import numpy as np

from cmdrift.numeric.arrays import State

_MAGIC = b"CMDR"
_HEADER = struct.Struct("<4sHI")  # magic, format version, CRC-32 of the body
_ARRAY = 1  # MessagePack extension type
_NUMERIC_KINDS = "biuf"
_MISFITS = (
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    cramjam.DecompressionError,
    msgspec.DecodeError,
)


class StateError(ValueError):
    """Stored state is damaged, or of a format that this version does not know."""


class NewerState(StateError):
    """A later release wrote the state. Nothing is wrong with it."""


class Format(NamedTuple):
    """One kind of stored data. It writes its newest version, and reads that and all before.

    >>> old = Format("example")
    >>> new = Format("example", (lambda state: {"weights": state["w"]},))
    >>> new.decode(old.encode({"w": np.arange(3)}))
    {'weights': array([0, 1, 2])}
    """

    name: str
    migrations: tuple[Callable[[State], State], ...] = ()  # from version 1 to 2, 2 to 3, ...

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def encode(self, state: State) -> bytes:
        """Equal states give equal bytes. Tuples come back as lists."""
        packed = msgspec.msgpack.encode(state, enc_hook=_pack)
        body = bytes(cramjam.zstd.compress(packed, level=1))
        return _HEADER.pack(_MAGIC, self.version, zlib.crc32(body)) + body

    def decode(self, *pieces: bytes) -> State:
        """The state in the newest version's shape, with writable arrays. Raises StateError.

        Pieces that were encoded apart are merged first, so that a migration sees the whole.
        """
        state: State = {}
        with self.reading():
            for piece in pieces:
                version, body = self._checked(piece)
                packed = cramjam.zstd.decompress(body)
                state |= msgspec.msgpack.decode(packed, type=State, ext_hook=_unpack)
            for migrate in self.migrations[version - 1 :]:
                state = migrate(state)
        return state

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds code that takes decoded data apart, and blames its failures on the data."""
        try:
            yield
        except StateError:
            raise
        except _MISFITS as error:
            fault = f"it has no {error}" if isinstance(error, KeyError) else error
            raise StateError(f"the {self.name} is damaged: {fault}") from error

    def _checked(self, data: bytes) -> tuple[int, memoryview]:
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise StateError(f"the data is not a cmdrift {self.name}")
        _, version, checksum = _HEADER.unpack_from(data)
        if version > self.version:
            raise NewerState(
                f"the {self.name} has format version {version}, and this cmdrift reads up to "
                f"{self.version}: upgrade cmdrift"
            )
        body = memoryview(data)[_HEADER.size :]
        if not version or zlib.crc32(body) != checksum:
            raise ValueError("its checksum does not match")
        return version, body


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_KINDS:
        parts = (value.dtype.str, value.shape, value.tobytes())
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(parts))
    raise TypeError(f"state cannot hold a {type(value).__name__}")


def _unpack(code: int, data: memoryview) -> Any:
    dtype, shape, buffer = msgspec.msgpack.decode(data, type=tuple[str, list[int], memoryview])
    if code != _ARRAY or np.dtype(dtype).kind not in _NUMERIC_KINDS:
        raise ValueError("it holds something other than a numeric array")
    return np.frombuffer(buffer, dtype).reshape(shape).copy()
