"""SIMD: arithmetic on vectors of 32 numbers, for kernels.

Most of the method's loops are too short for the compiler to vectorise well, and it may not reorder
a sum. Vectors fix the order, so every processor gets the same result, whatever its vector width.

They take `+`, `-` and `*`. The right side of those, and of `least`, `greatest` and `at_most`, may
be a single number.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

WIDTH = 32

Step = Callable[[Any, Any, Any], Any]  # emits an operation, given a builder and two vectors
_intrinsic = cast(Callable[[Callable[..., Any]], Callable[..., Any]], extending.intrinsic)
_INDEX = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


@extending.register_model(_Vector)
class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(order))(order))


def _repeated(builder: Any, number: Any) -> Any:
    single = builder.insert_element(ir.VectorType(number.type, 1)(None), number, _INDEX(0))
    return _shuffled(builder, single, [0] * WIDTH)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    return _repeated(builder, context.cast(builder, value, kind, dtype))


def _span(context: Any, builder: Any, kind: Any, args: Any, vector: Any) -> tuple[Any, Any, Any]:
    """Of `args`, an array and a place in it: the address, the numbers left, and if they fill it."""
    if (kind.ndim, kind.layout) != (1, "C"):
        raise TypeError(f"a vector needs a contiguous row, not {kind}")
    array = context.make_array(kind)(context, builder, args[0])
    left = builder.sub(array.nitems, args[1])
    address = builder.bitcast(builder.gep(array.data, [args[1]]), vector.type.as_pointer())
    return address, left, builder.icmp_signed(">=", left, left.type(WIDTH))


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


@_intrinsic
def load(_: Any, array: Any, start: Any, fill: Any) -> Any:
    """`array[start : start + WIDTH]`, with `fill` past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fills, size = _repeated(builder, args[2]), array.dtype.bitwidth // 8
        address, left, is_whole = _span(context, builder, array, args, fills)
        result = cgutils.alloca_once(builder, fills.type)
        with builder.if_else(is_whole) as (whole, tail):
            with whole:
                builder.store(builder.load(address, align=size), result)
            with tail:
                places = ir.VectorType(_INDEX, WIDTH)(list(range(WIDTH)))
                ends = _repeated(builder, builder.trunc(left, _INDEX))
                name = f"masked.load.v{WIDTH}{fills.type.element.intrinsic_name}.p0"
                where = [address, _INDEX(size), builder.icmp_signed("<", places, ends), fills]
                builder.store(_call(builder, name, fills.type, where), result)
        return builder.load(result)

    return _Vector(array.dtype)(array, types.int64, array.dtype), emit


@_intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Set `array[start : start + WIDTH]`, as far as the array goes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, left, is_whole = _span(context, builder, array, args, args[2])
        size = array.dtype.bitwidth // 8
        with builder.if_else(is_whole) as (whole, tail):
            with whole:
                builder.store(args[2], address, align=size)
            with tail:  # a masked store takes AMD's processors several times as long
                copy = cgutils.alloca_once_value(builder, args[2])
                count = builder.select(
                    builder.icmp_signed(">", left, left.type(0)), left, left.type(0)
                )
                cgutils.raw_memcpy(builder, address, copy, count, size)
        return context.get_dummy_value()

    return types.none(array, types.int64, _Vector(array.dtype)), emit


@_intrinsic
def filled(_: Any, number: Any) -> Any:
    """One number in every lane."""
    return _Vector(number)(number), lambda _, builder, __, args: _repeated(builder, args[0])


@_intrinsic
def absolute(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"fabs.v{WIDTH}f32", args[0].type, list(args))

    return vector(vector), emit


@_intrinsic
def ones(_: Any, mask: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@_intrinsic
def where_reached(_: Any, edges: Any, value: Any, amount: Any) -> Any:
    """`amount` in the lanes where `value <= edges`, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reached = _compared(builder, "<=", _repeated(builder, args[1]), args[0])
        return builder.select(reached, _repeated(builder, args[2]), args[0].type(None))

    return edges(edges, types.float32, types.float32), emit


@_intrinsic
def counted(_: Any, counts: Any, edges: Any, value: Any) -> Any:
    """Whole numbers, which grow by 1 in the lanes where `value <= edges`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reached = _compared(builder, "<=", _repeated(builder, args[2]), args[1])
        return builder.sub(args[0], builder.sext(reached, args[0].type))

    return counts(counts, edges, types.float32), emit


@_intrinsic
def as_singles(_: Any, counts: Any) -> Any:
    kind = ir.VectorType(ir.FloatType(), WIDTH)
    signature = _Vector(types.float32)(counts)
    return signature, lambda _, builder, __, args: builder.sitofp(args[0], kind)


def _compared(builder: Any, relation: str, left: Any, right: Any) -> Any:
    is_whole = isinstance(left.type.element, ir.IntType)
    return (builder.icmp_signed if is_whole else builder.fcmp_ordered)(relation, left, right)


def _least(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_compared(builder, "<", left, right), left, right)


def _greatest(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_compared(builder, ">", left, right), left, right)


def _at_most(builder: Any, left: Any, right: Any) -> Any:
    mask = builder.bitcast(_compared(builder, "<=", left, right), ir.IntType(WIDTH))
    return builder.zext(mask, ir.IntType(64))


def _pairwise(step: Step, result: Any = None) -> Callable[..., Any]:
    def operation(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return step(builder, args[0], _as_vector(context, builder, args[1], right, left.dtype))

        return (result or left)(left, right), emit

    return _intrinsic(operation)


def _folding(step: Step) -> Callable[..., Any]:
    def operation(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = args[0]
            while half := vector.type.count // 2:
                sides = (_shuffled(builder, vector, [*range(at, at + half)]) for at in (0, half))
                vector = step(builder, *sides)
            return builder.extract_element(vector, _INDEX(0))

        return vector.dtype(vector), emit

    return _intrinsic(operation)


def _define(function: Any, step: Step) -> None:
    @extending.type_callable(function)  # type: ignore[untyped-decorator]
    def _(context: Any) -> Any:
        return lambda left, right: left if left == _Vector(types.float32) else None

    @extending.lower_builtin(function, _Vector, types.Any)  # type: ignore[untyped-decorator]
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = _as_vector(context, builder, args[1], signature.args[1], types.float32)
        return step(builder, args[0], right)


least, greatest = _pairwise(_least), _pairwise(_greatest)
at_most = _pairwise(_at_most, types.int64)  # a bit for each lane
total, lowest, highest = map(_folding, (ir.IRBuilder.fadd, _least, _greatest))
_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
