"""A vector of float32 lanes for Numba, which by itself will not hold a tile of them in registers.

Kernels see bfloat16 tensors as uint16 arrays. `load` and `store` convert, so all arithmetic is float32.
This is the only file that speaks LLVM; the instructions are portable, and LLVM picks the processor's own.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDE = torch.backends.cpu.get_cpu_capability() == "AVX512"  # 32 registers of 16 lanes, or else 16 of 8
LANES = 16 if WIDE else 8

type Vector = Any
I32 = ir.IntType(32)
FLOATS, WORDS, HALVES, BITS = (ir.VectorType(t, LANES) for t in (ir.FloatType(), I32, ir.IntType(16), ir.IntType(1)))


class VectorType(types.Type):  # type: ignore[misc]
    pass


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


vector = VectorType(f"float32x{LANES}")


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, WORDS(0))


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """A pointer to the vector that starts at `array[index]`, and how many elements its row has from there."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = cgutils.unpack_tuple(builder, arguments[1])
    index = [context.cast(builder, part, kind, types.intp) for part, kind in zip(index, index_type, strict=True)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    lanes = HALVES if array_type.dtype == types.uint16 else FLOATS
    left = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1])
    return builder.bitcast(pointer, lanes.as_pointer()), builder.trunc(left, I32)


def _masked(builder: Any, left: Any, whole: Callable[[], Any], partial: Callable[[Any], Any]) -> None:
    """Masked memory access is slow on some processors, so only a row's last vector takes it."""
    with builder.if_else(builder.icmp_signed(">=", left, I32(LANES)), likely=True) as (then, otherwise):
        with then:
            whole()
        with otherwise:
            partial(builder.icmp_signed("<", WORDS(list(range(LANES))), _broadcast(builder, left)))


def _suffix(lanes: Any) -> str:
    return f"v{LANES}{'i16' if lanes == HALVES else 'f32'}.p0"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, with zeros past the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, left = _locate(context, builder, signature, arguments)
        lanes = HALVES if array.dtype == types.uint16 else FLOATS
        slot, name = cgutils.alloca_once(builder, lanes), f"llvm.masked.load.{_suffix(lanes)}"
        _masked(
            builder,
            left,
            lambda: builder.store(builder.load(pointer, align=1), slot),
            lambda mask: builder.store(_call(builder, name, lanes, pointer, I32(1), mask, lanes(None)), slot),
        )
        value = builder.load(slot)
        return value if lanes == FLOATS else builder.bitcast(builder.shl(builder.zext(value, WORDS), WORDS(16)), FLOATS)

    return vector(array, index), emit


@intrinsic
def load_whole(typing: Any, array: Any, index: Any) -> Any:
    """`load` without its check, for float32 rows that are padded to whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_locate(context, builder, signature, arguments)[0], align=1)

    return (vector(array, index), emit) if array.dtype == types.float32 else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write from `array[index]` on, stopping at the end of the row. bfloat16 rounds to nearest even."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (pointer, left), lanes = _locate(context, builder, signature, arguments), arguments[2]
        if array.dtype == types.uint16:
            bits = builder.bitcast(lanes, WORDS)
            half = builder.add(WORDS(0x7FFF), builder.and_(builder.lshr(bits, WORDS(16)), WORDS(1)))
            lanes = builder.trunc(builder.lshr(builder.add(bits, half), WORDS(16)), HALVES)
        name = f"llvm.masked.store.{_suffix(lanes.type)}"
        _masked(
            builder,
            left,
            lambda: builder.store(lanes, pointer, align=1),
            lambda mask: _call(builder, name, ir.VoidType(), lanes, pointer, I32(1), mask),
        )

    return types.void(array, index, vector), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line that holds `array[index]`, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_locate(context, builder, signature, arguments)[0], cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    return types.void(array, index), emit


@intrinsic
def touch(typing: Any, array: Any, index: Any) -> Any:
    """Read `array[index]` for the sake of the cache. Unlike a prefetch, this is never dropped."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_locate(context, builder, signature, arguments)[0], cgutils.voidptr_t)
        builder.load_atomic(pointer, "monotonic", align=1)  # an ordinary load would be optimised away

    return types.void(array, index), emit


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """A number in every lane."""
    return vector(types.float32), lambda context, builder, signature, arguments: _broadcast(builder, arguments[0])


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c."""
    name = f"llvm.fmuladd.v{LANES}f32"
    return vector(vector, vector, vector), lambda context, builder, _, values: _call(builder, name, FLOATS, *values)


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    """The square root of each lane."""
    name = f"llvm.sqrt.v{LANES}f32"
    return vector(vector), lambda context, builder, _, values: _call(builder, name, FLOATS, *values)


@intrinsic
def if_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane: `then` if a > b, else `otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return vector(vector, vector, vector, vector), emit


@intrinsic(prefer_literal=True)
def registers(typing: Any, count: Any) -> Any:
    """`count` vectors, zeroed. Indexed in loops of constant length, they never touch memory."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slots = cgutils.alloca_once(builder, ir.ArrayType(FLOATS, count.literal_value), zfill=True)
        return cgutils.gep_inbounds(builder, slots, 0, 0)

    return types.CPointer(vector)(count), emit


def renamed(function: Callable[..., Any], suffix: str) -> Callable[..., Any]:
    """Every closure that is compiled needs a name of its own.

    Numba tells functions of one name apart by a counter, which differs from process to process. A kernel that
    one process cached could then silently call the wrong function, from a kernel that another process cached.
    """
    function.__qualname__ += f"-{suffix}"
    return function


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return vector(vector, vector), lambda context, builder, _, values: getattr(builder, instruction)(*values)

    overload(operation)(lambda a, b: renamed(lambda a, b: apply(a, b), instruction) if a == b == vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
