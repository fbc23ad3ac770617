"""State to bytes and back: plain data and numeric arrays, never code."""

import struct
import zlib
from typing import Any

import cramjam
import msgspec
import numpy as np

from cmdrift.numeric.arrays import State

FORMAT_VERSION = 1
_MAGIC = b"CMDR"
_HEADER = struct.Struct("<4sHI")  # magic, format version, CRC-32 of the body
_ARRAY = 1  # MessagePack extension type
_NUMERIC_KINDS = "biuf"


class StateError(ValueError):
    """Stored state is damaged, or of a format that this version does not know."""


def encode(state: State) -> bytes:
    """Equal states give equal bytes. Tuples come back as lists.

    >>> decode(encode({"weights": np.arange(3)}))
    {'weights': array([0, 1, 2])}
    """
    packed = msgspec.msgpack.encode(state, enc_hook=_pack)
    body = bytes(cramjam.zstd.compress(packed, level=1))
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)) + body


def decode(data: bytes) -> State:
    """The state that `encode` was given, with writable arrays. Raises StateError."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise StateError("the data is not cmdrift state")
    _, version, checksum = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise StateError(
            f"the state has format version {version}, and this cmdrift reads {FORMAT_VERSION}"
        )
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise StateError("the state is damaged: its checksum does not match")
    try:
        return msgspec.msgpack.decode(cramjam.zstd.decompress(body), type=State, ext_hook=_unpack)
    except (cramjam.DecompressionError, msgspec.DecodeError, TypeError, ValueError) as error:
        raise StateError(f"the state is damaged: {error}") from error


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
