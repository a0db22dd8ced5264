"""Short vectors of floats for compiled code, on any CPU.

A `Vector` is a whole number of the CPU's vector registers. It supports `+ - * /` with another
vector or a scalar, and the functions below. LLVM splits it into registers, so the same source
serves SSE2, AVX2, AVX-512 and NEON. Nothing here checks array bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_chosen = config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _chosen is None else _chosen).split(",")
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
#: Whether `add_byte_products` is one instruction (VNNI). Elsewhere it is right, but slow.
HAS_BYTE_PRODUCTS = {64: "+avx512vnni", 32: "+avxvnni"}.get(REGISTER_BYTES) in _FEATURES


class Vector(types.Type):
    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype, self.registers = dtype, registers
        self.lanes = registers * REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), lanes)
    return builder.shuffle_vector(value, value, order)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, scalar, cgutils.int32_t(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, element: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), element.as_pointer())


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    signature = ir.FunctionType(kind, [kind] * len(operands))
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, operands)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of an operation on vectors, with any scalars repeated."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return vector(*kinds), generate


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, registers: Any) -> Any:
    """The vector that starts at `array[index]` and fills a constant number of registers."""
    vector = Vector(array.dtype, registers.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        return builder.load(_address(context, builder, array, values[0], values[1], kind), align=1)

    return vector(array, types.intp, registers), generate


@intrinsic(prefer_literal=True)
def repeat(_: Any, array: Any, value: Any, registers: Any) -> Any:
    """`value` in every lane of a vector with the dtype of `array`."""
    vector = Vector(array.dtype, registers.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[1], array.dtype, vector)

    return vector(array, array.dtype, registers), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], values[2].type)
        builder.store(values[2], address, align=1)

    return (
        (types.void(array, types.intp, vector), generate) if array.dtype == vector.dtype else None
    )


@intrinsic
def add_to(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add the lanes, widened if need be, to the float64 values from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = ir.VectorType(ir.DoubleType(), vector.lanes)
        address = _address(context, builder, array, values[0], values[1], wide)
        addend = values[2] if values[2].type == wide else builder.fpext(values[2], wide)
        builder.store(builder.fadd(builder.load(address, align=1), addend), address, align=1)

    return types.void(array, types.intp, vector), generate


@intrinsic
def at(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index that slows a hot loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(array.dtype)
        return builder.load(_address(context, builder, array, values[0], values[1], kind))

    return array.dtype(array, types.intp), generate


@intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `at`. Both count positions as if the array were flat."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], _address(context, builder, array, values[0], values[1], values[2].type)
        )

    return types.void(array, types.intp, array.dtype), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache. The index need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], cgutils.int8_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type] + [cgutils.int32_t] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, to_keep, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, to_read, to_keep, as_data])

    return types.void(array, types.intp), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. There must be one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """0, 1, 2 and so on, as a vector of the same kind."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(values[0].type, [float(lane) for lane in range(like.lanes)])

    return like(like), generate


def _if_greater(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `left > right`, and `otherwise` in the rest and for NaN."""
    return _lanewise(_if_greater, left, right, then, otherwise)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The larger in each lane; `right` where `left` is NaN."""
    return _lanewise(lambda builder, a, b: _if_greater(builder, a, b, a, b), left, right)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while (half := value.type.count // 2) > 0:
            low = _shuffle(builder, value, list(range(half)))
            high = _shuffle(builder, value, list(range(half, 2 * half)))
            value = _if_greater(builder, low, high, low, high)
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), generate


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    return _lanewise(lambda builder, value: _llvm(builder, "fabs", value), vector)


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    return _lanewise(lambda builder, value: _llvm(builder, "sqrt", value), vector)


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """2 to a power that is at most about 100, correct to the rounding of the dtype."""
    info = np.finfo(str(vector.dtype))
    degree, lowest = (6, -80.0) if info.bits == 32 else (12, -900.0)

    def emit(builder: Any, power: Any) -> Any:
        kind = power.type
        integers = ir.VectorType(ir.IntType(info.bits), kind.count)
        floor = _constant(kind, lowest)  # keeps later products clear of slow subnormal numbers
        power = _if_greater(builder, power, floor, power, floor)
        # Adding this leaves the nearest whole number in the low bits of the sum.
        rounder = _constant(kind, 1.5 * 2.0**info.nmant)
        rounded = builder.fadd(power, rounder)
        fraction = builder.fsub(power, builder.fsub(rounded, rounder))
        taylor = [_constant(kind, math.log(2) ** k / math.factorial(k)) for k in range(degree + 1)]
        value = taylor.pop()
        while taylor:
            value = _llvm(builder, "fmuladd", value, fraction, taylor.pop())
        exponent = builder.shl(builder.bitcast(rounded, integers), _constant(integers, info.nmant))
        return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), kind)

    return _lanewise(emit, vector)


def _as_integers(builder: Any, vector: Any, bits: int) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), vector.type.count * 32 // bits))


def _add_byte_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    lanes = total.type.count
    sums = _as_integers(builder, total, 32)
    left, right = _as_integers(builder, left, 8), _as_integers(builder, right, 8)
    right = builder.xor(right, _constant(right.type, -128))
    wide = ir.VectorType(cgutils.int32_t, 4 * lanes)
    products = builder.mul(builder.zext(left, wide), builder.sext(right, wide))
    for first in range(4):
        sums = builder.add(sums, _shuffle(builder, products, list(range(first, 4 * lanes, 4))))
    return builder.bitcast(sums, total.type)


def _vnni(builder: Any, total: Any, left: Any, right: Any) -> Any:
    words = [_as_integers(builder, operand, 32) for operand in (total, left, right)]
    words[2] = builder.xor(words[2], _constant(words[2].type, -0x7F7F7F80))  # 128 in each byte
    kind = ir.VectorType(cgutils.int32_t, REGISTER_BYTES // 4)
    name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
    add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
    lanes = list(range(total.type.count))
    halves = [
        builder.call(add, [_shuffle(builder, operand, half) for operand in words])
        for half in (lanes[: kind.count], lanes[kind.count :])
    ]
    order = ir.Constant(words[0].type, lanes)
    return builder.bitcast(builder.shuffle_vector(*halves, order), total.type)


@intrinsic
def add_byte_products(_: Any, total: Any, left: Any, right: Any) -> Any:
    """`total + Σ left · (right - 128)` over the four bytes of each lane of two registers.

    The float32 lanes only carry the bits: `total` and the result are int32.
    """
    return _lanewise(_vnni if HAS_BYTE_PRODUCTS else _add_byte_products, total, left, right)


@intrinsic
def whole_distance(_: Any, products: Any, left: Any, right: Any) -> Any:
    """`left + right - 2 products` as a float, from lanes that carry the bits of integers."""

    def emit(builder: Any, *operands: Any) -> Any:
        kind = ir.VectorType(ir.IntType(products.dtype.bitwidth), products.lanes)
        sums, own, other = (builder.bitcast(operand, kind) for operand in operands)
        distance = builder.sub(builder.add(own, other), builder.add(sums, sums))
        return builder.sitofp(distance, operands[0].type)

    return _lanewise(emit, products, left, right)


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Return `counter[0]` and raise it by one, atomically: threads share out work with it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))  # allows FMA

    @type_callable(python_operator)
    def result_type(_: Any) -> Any:
        return lambda left, right: next((k for k in (left, right) if isinstance(k, Vector)), None)

    @lower_builtin(python_operator, Vector, Vector)
    @lower_builtin(python_operator, Vector, types.Number)
    @lower_builtin(python_operator, types.Number, Vector)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
