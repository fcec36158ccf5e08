"""A vector of float32 lanes for Numba, which by itself will not hold a tile of them in registers.

Kernels see bfloat16 tensors as uint16 arrays. `load` and `store` convert, so arithmetic is float32.
A uint32 array holds two bfloat16 numbers in each lane, for the dot-product instruction (see products.py).
This is the only file that speaks LLVM. Its instructions are portable, but for those that `HAS_BFLOAT` guards.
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
HAS_BFLOAT = WIDE and torch.cpu._is_avx512_bf16_supported()

type Vector = Any
I32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(I32, LANES)
HALVES = ir.VectorType(ir.IntType(16), LANES)


class BFloatType(ir.Type):  # type: ignore[misc]
    """LLVM's bfloat, which llvmlite does not name."""

    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = BFloatType()
BFLOATS = ir.VectorType(BFLOAT, LANES)
BFLOAT_PAIRS = ir.VectorType(BFLOAT, 2 * LANES)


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


def _round_to_bfloat(builder: Any, floats: Any) -> Any:
    """The bits of the nearest bfloat16 numbers, with ties to even."""
    if HAS_BFLOAT:
        return builder.bitcast(_call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", BFLOATS, floats), HALVES)
    bits = builder.bitcast(floats, WORDS)
    half = builder.add(WORDS(0x7FFF), builder.and_(builder.lshr(bits, WORDS(16)), WORDS(1)))
    return builder.trunc(builder.lshr(builder.add(bits, half), WORDS(16)), HALVES)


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
    """`load` without its check, for rows of 32-bit elements that are padded to whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_locate(context, builder, signature, arguments)[0], align=1)

    return (vector(array, index), emit) if array.dtype.bitwidth == 32 else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write from `array[index]` on, stopping at the end of the row. bfloat16 rounds to nearest even."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (pointer, left), lanes = _locate(context, builder, signature, arguments), arguments[2]
        if array.dtype == types.uint16:
            lanes = _round_to_bfloat(builder, lanes)
        name = f"llvm.masked.store.{_suffix(lanes.type)}"
        _masked(
            builder,
            left,
            lambda: builder.store(lanes, pointer, align=1),
            lambda mask: _call(builder, name, ir.VoidType(), lanes, pointer, I32(1), mask),
        )

    return types.void(array, index, vector), emit


@intrinsic
def load_splat(typing: Any, array: Any, index: Any) -> Any:
    """The 32 bits at `array[index]`, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, _ = _locate(context, builder, signature, arguments)
        return _broadcast(builder, builder.load(builder.bitcast(pointer, ir.FloatType().as_pointer())))

    return vector(array, index), emit


@intrinsic
def holds_pairs(typing: Any, array: Any) -> Any:
    """Whether each element of the array is two bfloat16 numbers. The compiler knows, so the test costs nothing."""
    answer = array.dtype == types.uint32
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, answer)


@intrinsic(prefer_literal=True)
def pairs(typing: Any, first: Any, second: Any, interleaved: Any) -> Any:
    """Two vectors as bfloat16 in the space of one: lane by lane if `interleaved`, or else one after the other."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = list(range(2 * LANES))
        if interleaved.literal_value:
            order = [lane + side * LANES for lane in range(LANES) for side in (0, 1)]
        halves = [_round_to_bfloat(builder, floats) for floats in values[:2]]
        return builder.bitcast(builder.shuffle_vector(*halves, ir.VectorType(I32, 2 * LANES)(order)), FLOATS)

    return vector(vector, vector, interleaved), emit


@intrinsic
def multiply_add(typing: Any, source: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, for a and b loaded from arrays like `source`. If those hold pairs, both products are added."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, left, right, total = values
        if source.dtype != types.uint32:
            return _call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, left, right, total)
        factors = [builder.bitcast(factor, BFLOAT_PAIRS) for factor in (left, right)]
        return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *factors)

    return vector(source, vector, vector, vector), emit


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
