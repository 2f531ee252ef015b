"""The SIMD operations that LLVM does not derive from loops. Kernels get this module as `simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTES = ir.VectorType(ir.IntType(8), 16)
_INTEGERS = ir.VectorType(ir.IntType(32), 8)
_ZIP_LOW, _ZIP_HIGH = (
    ir.VectorType(ir.IntType(32), 16)([start + i // 2 + 16 * (i % 2) for i in range(16)])
    for start in (0, 8)
)


@intrinsic
def transpose_bytes(_: Any, words: Any, start: Any, rows: Any, column: Any, stride: Any) -> Any:
    """Write byte k of `words[start + i]` to `rows[column + k * stride + i]`, for i below 16."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, target, column, stride = arguments
        indices = (builder.add(start, start.type(2 * index)) for index in range(8))
        pointers = (
            _emit_vector_pointer(context, builder, words, source, i, _BYTES) for i in indices
        )
        vectors = [builder.load(pointer, align=1) for pointer in pointers]
        for _ in range(4):  # each zip rotates the bits of a byte's index by one
            pairs = list(zip(vectors[:4], vectors[4:], strict=True))
            vectors = [builder.shuffle_vector(*p, z) for p in pairs for z in (_ZIP_LOW, _ZIP_HIGH)]
        for vector in vectors:
            builder.store(
                vector, _emit_vector_pointer(context, builder, rows, target, column, _BYTES), 1
            )
            column = builder.add(column, stride)

    return types.void(words, types.int64, rows, types.int64, types.int64), generate_code


@intrinsic
def extract_nibbles(_: Any, words: Any, start: Any, shift: Any, values: Any, index: Any) -> Any:
    """Write `words[start + i] >> shift & 15` to `values[index + i]`, for i below 8.

    `words` is uint32, and `values` float32 or int8.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, shift, target, index = arguments
        vector = builder.load(
            _emit_vector_pointer(context, builder, words, source, start, _INTEGERS), align=1
        )
        vector = builder.and_(builder.lshr(vector, _broadcast(builder, shift)), _INTEGERS([15] * 8))
        result = ir.VectorType(context.get_data_type(values.dtype), 8)
        vector = (builder.trunc if values.dtype == types.int8 else builder.sitofp)(vector, result)
        builder.store(
            vector, _emit_vector_pointer(context, builder, values, target, index, result), 1
        )

    return types.void(words, types.int64, types.int64, values, types.int64), generate_code


@intrinsic
def extract_bits(
    _: Any, rows: Any, start: Any, shift: Any, mask: Any, values: Any, index: Any
) -> Any:
    """Write `rows[start + i] >> shift & mask` to `values[index + i]`, for i below 32.

    SIMD has no byte shift, so this shifts 32-bit lanes: `mask` must clear the bits shifted in.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, shift, mask, target, index = arguments
        pointer = _emit_vector_pointer(context, builder, rows, source, start, _INTEGERS)
        vector = builder.lshr(builder.load(pointer, align=1), _broadcast(builder, shift))
        masks = _broadcast(builder, builder.mul(mask, mask.type(0x0101_0101)))
        pointer = _emit_vector_pointer(context, builder, values, target, index, _INTEGERS)
        builder.store(builder.and_(vector, masks), pointer, 1)

    return types.void(
        rows, types.int64, types.int64, types.int64, values, types.int64
    ), generate_code


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to load the cache line of `array[index]`. An index out of range is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, index = arguments
        pointer = _emit_vector_pointer(context, builder, array, source, index, _BYTES.element)
        options = [_INTEGERS.element(x) for x in (0, 2, 1)]  # read, into the L2 cache, data
        function_type = ir.FunctionType(ir.VoidType(), [x.type for x in (pointer, *options)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *options])

    return types.void(array, types.int64), generate_code


def _broadcast(builder: Any, value: Any) -> Any:
    zeros, value = _INTEGERS(None), builder.trunc(value, _INTEGERS.element)
    return builder.shuffle_vector(builder.insert_element(zeros, value, value.type(0)), zeros, zeros)


def _emit_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector_type: Any
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), vector_type.as_pointer())
