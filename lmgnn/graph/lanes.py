"""A vector of 16 floats for numba kernels, which numba's own vectoriser would not keep in registers.

LLVM splits the vector on a CPU with narrower registers. `load` and `store` take a matrix, a row and the first
column, and check no bounds. A matrix of uint16 holds bfloat16, and one of int16 holds float16.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from torch import Tensor

from lmgnn.io.sharded import Array

LANES = 16
HALVES = ir.VectorType(ir.HalfType(), LANES)
FLOATS, WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
ROUNDING = 1.5 * 2**23  # adding this leaves a float's nearest integer in its lowest bits


class LanesType(types.Type):
    pass


lanes = LanesType("lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Return `value` as lanes. A number is repeated in all of them."""
    if kind == lanes:
        return value
    first = builder.insert_element(
        FLOATS(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, WORDS(None))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    element = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, args[1:3])
    return builder.bitcast(element, ir.VectorType(element.type.pointee, LANES).as_pointer())


def _load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = builder.load(_address(context, builder, signature, args), align=1)
        if matrix.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(x, WORDS), WORDS(16)), FLOATS)
        if matrix.dtype == types.int16:
            return builder.fpext(builder.bitcast(x, HALVES), FLOATS)
        return x if matrix.dtype == types.float32 else builder.sitofp(x, FLOATS)

    return lanes(matrix, types.intp, types.intp), generate


def _store(_: Any, matrix: Any, row: Any, column: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, x = _address(context, builder, signature, args), _vector(context, builder, args[3], values)
        if matrix.dtype == types.uint16:
            x = builder.lshr(builder.add(builder.bitcast(x, WORDS), WORDS(0x8000)), WORDS(16))
        elif matrix.dtype == types.int16:
            x = builder.zext(builder.bitcast(builder.fptrunc(x, HALVES), address.type.pointee), WORDS)
        elif matrix.dtype != types.float32:
            x = builder.bitcast(builder.fadd(x, FLOATS(ROUNDING)), WORDS)
        builder.store(
            x if matrix.dtype == types.float32 else builder.trunc(x, address.type.pointee), address, align=1
        )

    return types.void(matrix, types.intp, types.intp, values), generate


def _repeat(_: Any, value: Any) -> Any:
    return lanes(value), lambda context, builder, signature, args: _vector(context, builder, args[0], value)


def _whole(_: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = builder.fadd(args[0], FLOATS(ROUNDING))
        power = builder.shl(builder.add(builder.bitcast(shifted, WORDS), WORDS(127)), WORDS(23))
        parts = builder.fsub(shifted, FLOATS(ROUNDING)), builder.bitcast(power, FLOATS)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(lanes, 2)(lanes), generate


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]
        for distance in (8, 4, 2, 1):
            x = combine(builder, x, builder.shuffle_vector(x, x, WORDS([i ^ distance for i in range(LANES)])))
        return x

    return intrinsic(lambda _, x: (lanes(lanes), generate))


def _elementwise(combine: Callable[[Any, Any, Any], Any], *functions: Any) -> None:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return combine(
            builder, *(_vector(context, builder, *each) for each in zip(args, signature.args, strict=True))
        )

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: lanes if lanes in (a, b) else None)
        for kinds in ((lanes, lanes), (lanes, types.Number), (types.Number, lanes)):
            lower_builtin(function, *kinds)(generate)


def _instruction(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def maximum(a: Any, b: Any) -> Any:
    """Return the larger value in each lane, or `b` if either is NaN. Only a kernel can call this."""


_elementwise(_instruction("fadd"), operator.add, operator.iadd)
_elementwise(_instruction("fsub"), operator.sub)
_elementwise(_instruction("fmul"), operator.mul)
_elementwise(_instruction("fdiv"), operator.truediv)
_elementwise(_larger, maximum)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
repeat: Any = intrinsic(_repeat)
whole: Any = intrinsic(_whole)  # returns the nearest integer n, and 2^n
total, largest = _reduction(_instruction("fadd")), _reduction(_larger)  # over the lanes, repeated in each


@njit(forceinline=True)
def exp2(x: Any) -> Any:
    """Return 2^x for x up to 127, within 3e-6 of its value. It stops at 2^-60, since denormals are slow."""
    x = maximum(-60.0, x)
    n, power = whole(x)
    f = x - n
    return power * (0.99999926 + f * (0.69312181 + f * (0.24024745 + f * (0.055917916 + f * 0.0095701189))))


def as_matrix(x: Tensor) -> Array:
    """Return a view of `x` that `load` and `store` take."""
    return (
        x.detach().view({torch.bfloat16: torch.uint16, torch.half: torch.int16}.get(x.dtype, x.dtype)).numpy()
    )


@njit(cache=True)
def scratch(rows: int, columns: int) -> Array:
    """Return a matrix of zeros that starts on a cache line."""
    flat = np.zeros(rows * columns + LANES, np.float32)
    start = LANES - np.int64(flat.ctypes.data) // 4 % LANES
    return flat[start : start + rows * columns].reshape(rows, columns)
