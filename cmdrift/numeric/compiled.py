"""How hot loops are compiled."""

import hashlib
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numba
import numpy as np
from numba.experimental import structref

Function = TypeVar("Function", bound=Callable[..., Any])
Contents = TypeVar("Contents")

unsigned = np.uint64
"""An index wrapped in this skips numba's test for negative indices."""


# Fast math stays off: it would let rounding depend on the processor's vector width, and a stream
# must give the same results on whichever worker owns it.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _sources_digest() -> str:
    """Of every file that kernels are made from."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if path.parent.name == "numeric" or b"numeric.compiled" in source:
            digest.update(source)
    return digest.hexdigest()[:10]


# Part of each cache file's name. numba itself misses a change to a callee in another file, and
# fails on an outdated file that names a type which is gone.
CACHE_KEY = _sources_digest()


def kernel(function: Function) -> Function:
    """Compile with numba, and cache on disk if there is a place for it."""
    compiled = numba.njit(nogil=True, _nrt=True, **_OPTIONS)(function)
    function.__qualname__ += f"_{CACHE_KEY}"
    try:
        compiled.enable_caching()
    except RuntimeError:
        _warn_of_no_cache()
    return cast(Function, compiled)


@cache
def _warn_of_no_cache() -> None:
    text = "No cache folder is writable, so each start compiles cmdrift anew. Set NUMBA_CACHE_DIR."
    warnings.warn(text, RuntimeWarning, stacklevel=1)


def inner(function: Function) -> Function:
    """Compile a step that only kernels call, and that neither makes nor returns an array.

    It needs no reference counts, whose atomic updates would take a fifth of all the time. It is
    inlined, since a call would copy several words for each array.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


class Packed(structref.StructRefProxy, Generic[Contents]):  # type: ignore[misc]
    """A named tuple of arrays that stays on the compiled side. Only kernels can open it.

    Handing a kernel the tuple itself costs about 0.5 µs for each array, at every call. The arrays
    of `contents` count no references, so a kernel must not return one, or a part of one.
    """

    contents: Contents

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is None, so that whoever holds it packs its own arrays again."""
        return type(None), ()


@structref.register
class _PackedType(numba.types.StructRef):  # type: ignore[misc]
    pass


structref.define_proxy(Packed, _PackedType, ["contents", "owner"])


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _borrowed(_: Any, contents: Any) -> Any:
    """The same tuple, whose arrays have no owner to tell of each use."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def disowned(kind: Any, value: Any) -> Any:
            if isinstance(kind, numba.types.Array):
                array = context.make_array(kind)(context, builder, value)
                array.meminfo = array.meminfo.type(None)
                return array._getvalue()
            for at, part in enumerate(kind if isinstance(kind, numba.types.BaseTuple) else ()):
                own = disowned(part, builder.extract_value(value, at))
                value = builder.insert_value(value, own, at)
            return value

        return disowned(contents, args[0])

    return contents(contents), emit


@kernel
def pack(contents: Contents) -> Packed[Contents]:
    return Packed(_borrowed(contents), contents)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _scrambled(_: Any, counter: Any) -> Any:
    """MurmurHash3's finaliser. Written in Python, numba would widen each step to 64 bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = args[0].type
        bits = builder.mul(args[0], word(0x9E3779B9))
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, word(shift))), word(factor))
        return builder.lshr(bits, word(9))

    return numba.int32(numba.uint32), emit


@inner
def uniform(counter: int) -> np.float32:
    """A random number from 0 up to 1 that depends only on the counter's low 32 bits.

    Unlike a generator it has no state, so it vectorises.
    """
    return np.float32(_scrambled(np.uint32(counter))) * np.float32(2.0**-23)
