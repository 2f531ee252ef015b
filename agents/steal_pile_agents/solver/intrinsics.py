"""Processor instructions for the solver's kernels. The first parameter of each is Numba's.

A *vector* is 8 float32 values in one SIMD register, with `+`, `-`, `*` and `/`. It is explicit
because LLVM does not vectorize the solver's loops, which are short and have variable lengths.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
_INSTRUCTIONS = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_LANES = [ir.IntType(32)(lane) for lane in range(WIDTH)]


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)  # type: ignore[no-untyped-call]


_VECTOR = _VectorType("steal_pile_float32x8")


def _create_intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(function)  # typed without the first parameter, which callers omit


def _define(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """Return an intrinsic's signature and code generator, from `emit(builder, *arguments)`."""
    return signature, lambda context, builder, signature, arguments: emit(builder, *arguments)


def _emit_address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), _FLOATS.as_pointer())


def _emit_vector(builder: Any, scalars: list[Any]) -> Any:
    vector = _FLOATS(ir.Undefined)
    for lane, scalar in zip(_LANES, scalars, strict=True):
        vector = builder.insert_element(vector, scalar, lane)
    return vector


@_create_intrinsic
def get_pointer(_: Any, array: Any) -> Any:
    """Return the array's data pointer, which has no reference count and no negative indices."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate_code


@_create_intrinsic
def find_lowest_bit(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero word."""
    return _define(types.int64(types.int64), lambda builder, x: builder.cttz(x, ir.IntType(1)(1)))


@_create_intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return _define(types.int64(types.int64), lambda builder, x: builder.ctpop(x))


@_create_intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    return _define(_VECTOR(types.float32), lambda builder, x: _emit_vector(builder, [x] * WIDTH))


@_create_intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    def emit(builder: Any, pointer: Any, index: Any) -> Any:
        return builder.load(_emit_address(builder, pointer, index), align=4)

    return _define(_VECTOR(pointer, types.int64), emit)


@_create_intrinsic
def store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
        builder.store(vector, _emit_address(builder, pointer, index), align=4)

    return _define(types.void(pointer, types.int64, _VECTOR), emit)


@_create_intrinsic
def gather(_: Any, pointer: Any, indices: Any, start: Any) -> Any:
    """Return `pointer[indices[start + lane]]` in each lane."""

    def emit(builder: Any, pointer: Any, indices: Any, start: Any) -> Any:
        first = builder.gep(indices, [start])
        offsets = [builder.load(builder.gep(first, [lane])) for lane in _LANES]
        return _emit_vector(builder, [builder.load(builder.gep(pointer, [i])) for i in offsets])

    return _define(_VECTOR(pointer, indices, types.int64), emit)


@_create_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        function = get_or_insert_function(
            builder.module, function_type, f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        )
        return builder.call(function, [ir.FloatType()(-0.0), vector], fastmath=("reassoc",))

    return _define(types.float32(_VECTOR), emit)


@_create_intrinsic
def select_greater(_: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `if_greater` in the lanes where `left > right`, and `otherwise` in the others."""

    def emit(builder: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", left, right), if_greater, otherwise)

    return _define(_VECTOR(*[_VECTOR] * 4), emit)


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))  # allows FMA

    apply = _create_intrinsic(lambda _, left, right: _define(_VECTOR(_VECTOR, _VECTOR), emit))

    @overload(function, jit_options={"forceinline": True})
    def implement(left: Any, right: Any) -> Any:
        def run(left: Any, right: Any) -> Any:
            return apply(left, right)

        return run if left == right == _VECTOR else None


for _operation in _INSTRUCTIONS.items():
    _register_operator(*_operation)
