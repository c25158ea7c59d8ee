"""Sixteen float32 lanes as a Numba value. Generic LLVM operations only, so any CPU will do.

Kernels address memory through `pointer(array)` and offsets in elements. That avoids reference
counts and bounds logic in inner loops, and leaves the bounds to each kernel's Python caller.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from patchpool.jit import subroutine

# Callers leave out an intrinsic's first argument, which type checkers cannot know.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

LANES = 16
TILE_ROWS = 6  # Six accumulators, an input and a weight fill AVX2's sixteen registers.
BYTE_RUN = 4 * LANES

# Stored cells are 16-bit floats with no sign: the 5 exponent and 11 fraction bits of x + 2⁻⁶.
# Unlike float16 this needs only integer operations, reaches 2²⁶, and has no slow subnormals.
_PACKED_FLOOR = 2.0**-6
_PACKED_CEILING = 2.0**25
_PACKED_FLOOR_BITS = int(np.float32(_PACKED_FLOOR).view(np.uint32))
_DROPPED_BITS = 12

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _FLOATS)


def padded(count: int, multiple: int = LANES) -> int:
    """Round `count` up to a whole number of vectors."""
    return -(-count // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """Allocate, uninitialised, on a cache line: split loads would halve the kernels' speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64  # Faster than raw.ctypes.
    return np.ndarray(shape, dtype, raw, start)


def pack(values: np.ndarray) -> np.ndarray:
    """Round float32 values to 16 bits, as `store` does, and negative ones to zero."""
    bits = (values.clip(0, _PACKED_CEILING) + np.float32(_PACKED_FLOOR)).view(np.uint32)
    return ((bits - (_PACKED_FLOOR_BITS - (1 << _DROPPED_BITS - 1))) >> _DROPPED_BITS).astype(
        np.uint16
    )


def unpack(packed: np.ndarray) -> np.ndarray:
    """Turn stored 16-bit values into float32, as `load` does."""
    bits = (packed.astype(np.uint32) << _DROPPED_BITS) + np.uint32(_PACKED_FLOOR_BITS)
    return bits.view(np.float32) - np.float32(_PACKED_FLOOR)


def _constant(vector_type: Any, value: float) -> Any:
    return ir.Constant(vector_type, [value] * LANES)


def _in_every_lane(builder: Any, value: Any, vector_type: Any) -> Any:
    empty, order = vector_type(ir.Undefined), ir.VectorType(cgutils.int32_t, vector_type.count)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, order(None))


def _call_llvm(builder: Any, name: str, arguments: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{LANES}f32")
    # Promising no NaN makes a maximum one instruction. Pixels are checked when they are read.
    # A product must not promise that, since the encoder masks patches by multiplying them by NaN.
    flags = ("nsz",) if name == "llvm.fmuladd" else ("nnan", "nsz")
    return builder.call(function, arguments, fastmath=flags)


def _where_positive(builder: Any, test: Any, value: Any) -> Any:
    zero = _constant(_FLOATS, 0)
    return builder.select(builder.fcmp_ordered(">", test, zero), value, zero)


def _vector_address(builder: Any, base: Any, offset: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), vector_type.as_pointer())


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """Address of a contiguous array, which the caller keeps alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return (types.CPointer(array.dtype)(array), generate) if array.layout == "C" else None


@intrinsic
def advance(typing: Any, base: Any, offset: Any) -> Any:
    """The address `offset` elements further on."""
    return base(base, types.intp), lambda _, builder, __, given: builder.gep(given[0], given[1:])


@intrinsic
def lane_integers(typing: Any) -> Any:
    """Address of an uninitialised int64 for each lane, which lasts until the caller returns."""
    signature = types.CPointer(types.int64)()
    return signature, lambda _, builder, *__: cgutils.alloca_once(builder, ir.IntType(64), LANES)


@intrinsic
def prefetch(typing: Any, base: Any, offset: Any) -> Any:
    """Start to bring an element into the cache. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(builder.gep(arguments[0], arguments[1:]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 2, 1)]  # To read, second level, data.
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(each.type for each in options)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return types.void(base, types.intp), generate


@intrinsic
def load(typing: Any, base: Any, offset: Any) -> Any:
    """Read float32 lanes, or unpack uint16 ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, index = arguments
        if base.dtype == types.float32:
            return builder.load(_vector_address(builder, address, index, _FLOATS), align=4)
        packed = builder.load(_vector_address(builder, address, index, _HALF_WORDS), align=2)
        bits = builder.shl(builder.zext(packed, _WORDS), _constant(_WORDS, _DROPPED_BITS))
        bits = builder.add(bits, _constant(_WORDS, _PACKED_FLOOR_BITS))
        return builder.fsub(builder.bitcast(bits, _FLOATS), _constant(_FLOATS, _PACKED_FLOOR))

    return _lanes(base, types.intp), generate


@intrinsic
def store(typing: Any, base: Any, offset: Any, value: Any) -> Any:
    """Write float32 lanes, or pack non-negative ones into uint16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, index, floats = arguments
        if base.dtype == types.float32:
            builder.store(floats, _vector_address(builder, address, index, _FLOATS), align=4)
            return
        floats = _call_llvm(builder, "llvm.minnum", [floats, _constant(_FLOATS, _PACKED_CEILING)])
        bits = builder.bitcast(builder.fadd(floats, _constant(_FLOATS, _PACKED_FLOOR)), _WORDS)
        rounding = 1 << (_DROPPED_BITS - 1)
        bits = builder.sub(bits, _constant(_WORDS, _PACKED_FLOOR_BITS - rounding))
        packed = builder.trunc(builder.lshr(bits, _constant(_WORDS, _DROPPED_BITS)), _HALF_WORDS)
        builder.store(packed, _vector_address(builder, address, index, _HALF_WORDS), align=2)

    return types.void(base, types.intp, _lanes), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """One number in every lane."""
    signature = _lanes(types.float32)
    return signature, lambda _, builder, __, given: _in_every_lane(builder, given[0], _FLOATS)


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left·right + addend, fused where the CPU can."""
    signature = _lanes(_lanes, _lanes, _lanes)
    return signature, lambda _, builder, __, given: _call_llvm(builder, "llvm.fmuladd", given)


@intrinsic
def root(typing: Any, value: Any) -> Any:
    """Square root of each lane."""
    return _lanes(_lanes), lambda _, builder, __, given: _call_llvm(builder, "llvm.sqrt", given)


@intrinsic
def larger(typing: Any, left: Any, right: Any) -> Any:
    """Maximum of each pair of lanes."""
    signature = _lanes(_lanes, _lanes)
    return signature, lambda _, builder, __, given: _call_llvm(builder, "llvm.maxnum", given)


@intrinsic
def rectified(typing: Any, value: Any) -> Any:
    """Keep the lanes that are above zero. The others, and NaN, become zero."""
    return _lanes(_lanes), lambda _, builder, __, given: _where_positive(builder, *given, *given)


@intrinsic
def larger_rectified(typing: Any, left: Any, right: Any) -> Any:
    """`larger` for lanes that are not negative. As integers, they leave the adders free."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = [builder.bitcast(each, _WORDS) for each in arguments]
        return builder.bitcast(builder.select(builder.icmp_signed(">", *words), *words), _FLOATS)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def where_positive(typing: Any, test: Any, value: Any) -> Any:
    """Keep the lanes of `value` in which `test` is above zero, and clear the others."""
    return _lanes(_lanes, _lanes), lambda _, builder, __, given: _where_positive(builder, *given)


@intrinsic
def has_wide_registers(typing: Any) -> Any:
    """Whether the CPU has 32 registers of 16 lanes. Results must not depend on it."""

    def generate(context: Any, *_: Any) -> Any:
        features = context.codegen().magic_tuple()[2].split(",")
        return context.get_constant(types.boolean, "+avx512f" in features)

    return types.boolean(), generate


def _transposing_shuffles(side: int) -> Iterator[list[tuple[int, int, list[int]]]]:
    """Yield stages that transpose LANES vectors: for each result, two inputs and their order.

    Every CPU interleaves quickly within 128 bits, so squares of that `side` are turned first.
    Then whole squares change places.
    """
    lane, half = np.arange(LANES), side // 2
    interleaved = lane // side * side + lane % side // 2
    for _ in range(half.bit_length()):
        yield [
            (left, left + half, (interleaved + lane % 2 * LANES + row % 2 * half).tolist())
            for row, left in enumerate(interleaved.tolist())
        ]
    while side < LANES:
        swapped = lane % (2 * side) // side * (LANES - side) + lane
        yield [(row & ~side, row | side, (swapped + (row & side)).tolist()) for row in range(LANES)]
        side *= 2


@intrinsic
def transpose(typing: Any, base: Any, offsets: Any, out: Any, out_stride: Any) -> Any:
    """Transpose a square of any type: `out[i·out_stride + j] = base[offsets[j] + i]`.

    If the rows are evenly spaced, `offsets` may be the distance between them.
    """
    listed = isinstance(offsets, types.CPointer)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, offsets, target, stride = arguments
        vector = ir.VectorType(context.get_data_type(base.dtype), LANES)
        starts = (
            builder.load(builder.gep(offsets, [row])) if listed else builder.mul(offsets, row)
            for row in map(stride.type, range(LANES))
        )
        rows = [
            builder.load(_vector_address(builder, source, at, vector), align=1) for at in starts
        ]
        for stage in _transposing_shuffles(128 // base.dtype.bitwidth):
            rows = [
                builder.shuffle_vector(rows[left], rows[right], ir.Constant(_WORDS, order))
                for left, right, order in stage
            ]
        for index, row in enumerate(rows):
            offset = builder.mul(stride, stride.type(index))
            builder.store(row, _vector_address(builder, target, offset, vector), align=1)

    return types.void(base, offsets if listed else types.intp, out, types.intp), generate


@subroutine
def transpose_matrix(
    source: Any, stride: int, rows: int, columns: int, out: Any, out_stride: int
) -> None:
    """Transpose a matrix of any size and type. The last squares overlap those before them."""
    if min(rows, columns) < LANES:
        for y in range(rows):
            for x in range(columns):
                out[x * out_stride + y] = source[y * stride + x]
        return
    for y in range(0, rows, LANES):
        for x in range(0, columns, LANES):
            top, left = min(y, rows - LANES), min(x, columns - LANES)
            square, target = top * stride + left, left * out_stride + top
            transpose(advance(source, square), stride, advance(out, target), out_stride)


@intrinsic
def weigh_bytes(
    typing: Any, source: Any, stride: Any, weights: Any, count: Any, bits: Any, out: Any
) -> Any:
    """Write the rounded sum of `count` runs of BYTE_RUN bytes, `stride` apart, times `weights`.

    Those are int32, with so many `bits` after the point.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, stride, weights, count, bits, out = arguments
        run, words = (ir.VectorType(ir.IntType(width), BYTE_RUN) for width in (8, 32))
        shift = _in_every_lane(builder, bits, words)
        half = builder.lshr(builder.shl(words(1), shift), words(1))
        total = cgutils.alloca_once_value(builder, half)
        with cgutils.for_range(builder, count) as tap:
            address = _vector_address(builder, source, builder.mul(tap.index, stride), run)
            values = builder.zext(builder.load(address, align=1), words)
            weight = _in_every_lane(builder, builder.load(builder.gep(weights, [tap.index])), words)
            builder.store(builder.add(builder.load(total), builder.mul(values, weight)), total)
        rounded = builder.trunc(builder.lshr(builder.load(total), shift), run)
        builder.store(rounded, builder.bitcast(out, run.as_pointer()), align=1)

    return types.void(source, types.intp, weights, types.intp, types.int32, out), generate


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(
        lambda _: lambda left, right: _lanes if left == right == _lanes else None
    )
    lower_builtin(function, _Lanes, _Lanes)(
        lambda _, builder, __, given: getattr(builder, instruction)(*given)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _register_tile(vectors: int) -> Callable[..., Any]:
    """Define the register tile of every matrix product, for rows of so many `vectors`.

    `out[i·out_stride] = Σ weights[(i, j, k)·weight_strides] · inputs[(j, k)·input_strides]`, for
    TILE_ROWS values of i, summed over the `counts` of j and k. Inputs and outputs are such rows.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        weights, weight_strides, inputs, input_strides, counts, out, out_stride = arguments
        row_stride, *weight_strides = cgutils.unpack_tuple(builder, weight_strides)
        input_strides, counts = (cgutils.unpack_tuple(builder, t) for t in (input_strides, counts))
        index = out_stride.type

        def moved(base: Any, strides: Any, steps: Any) -> Any:
            for stride, step in zip(strides, steps, strict=True):
                base = builder.gep(base, [builder.mul(stride, step)])
            return base

        def addresses(base: Any) -> list[Any]:
            return [
                _vector_address(builder, base, index(at * LANES), _FLOATS) for at in range(vectors)
            ]

        sums = [
            [cgutils.alloca_once_value(builder, _constant(_FLOATS, 0)) for _ in range(vectors)]
            for _ in range(TILE_ROWS)
        ]
        with cgutils.for_range(builder, counts[1]) as k, cgutils.for_range(builder, counts[0]) as j:
            steps = j.index, k.index
            row = [
                builder.load(at, align=4) for at in addresses(moved(inputs, input_strides, steps))
            ]
            column = moved(weights, weight_strides, steps)
            for i, totals in enumerate(sums):
                weight = builder.load(moved(column, [row_stride], [index(i)]))
                weight = _in_every_lane(builder, weight, _FLOATS)
                for vector, total in zip(row, totals, strict=True):
                    terms = [weight, vector, builder.load(total)]
                    builder.store(_call_llvm(builder, "llvm.fmuladd", terms), total)
        for i, totals in enumerate(sums):
            targets = addresses(moved(out, [out_stride], [index(i)]))
            for total, address in zip(totals, targets, strict=True):
                builder.store(builder.load(total), address, align=4)

    def multiply(
        typing: Any,
        weights: Any,
        weight_strides: Any,
        inputs: Any,
        input_strides: Any,
        counts: Any,
        out: Any,
        out_stride: Any,
    ) -> Any:
        floats, whole = types.CPointer(types.float32), types.intp
        pair, triple = types.UniTuple(whole, 2), types.UniTuple(whole, 3)
        return types.void(floats, triple, floats, pair, pair, floats, whole), generate

    return intrinsic(multiply)


multiply_narrow = _register_tile(1)
multiply_wide = _register_tile(2)  # For a CPU that `has_wide_registers`.


@subroutine
def multiply_pair(
    weights: Any,
    weight_strides: Any,
    inputs: Any,
    input_stride: int,
    depth: int,
    out: Any,
    out_stride: int,
) -> None:
    """`multiply_wide` over one run of `depth` values, or its two halves in turn."""
    strides = weight_strides[0], weight_strides[1], 0
    steps, counts = (input_stride, 0), (depth, 1)
    if has_wide_registers():
        multiply_wide(weights, strides, inputs, steps, counts, out, out_stride)
        return
    for at in range(0, 2 * LANES, LANES):
        own = advance(inputs, at)
        multiply_narrow(weights, strides, own, steps, counts, advance(out, at), out_stride)


@subroutine
def multiply_tile(
    weights: Any, inputs: Any, input_stride: int, depth: int, out: Any, out_stride: int
) -> None:
    """`multiply_narrow` over one run, for weights that are packed as (depth, TILE_ROWS)."""
    strides = 1, TILE_ROWS, 0
    multiply_narrow(weights, strides, inputs, (input_stride, 0), (depth, 1), out, out_stride)
