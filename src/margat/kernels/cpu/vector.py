"""Portable LLVM vectors for Numba. All the low-level tricks of the CPU kernels live here.

A kernel sees a `[rows, heads, channels]` tensor as `VectorArray`: indexing it loads or stores one whole
`Vector`. A `[rows, heads]` tensor has one channel, which broadcasts, as numbers do. Sizes are part
of the types, so they are constants to LLVM, which splits each vector to fit the CPU's registers.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from margat.kernels.dropout import HASH_FINISH, HASH_ROUNDS, HASH_STEP

I32, I64 = ir.IntType(32), ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()
AHEAD = 12  # how many edges ahead a kernel prefetches
_FUSE = ("contract",)
_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


class Vector(types.Type):
    def __init__(self, bits: int, heads: int, channels: int) -> None:
        self.bits, self.heads, self.channels, self.size = bits, heads, channels, heads * channels
        # LLVM carries other lengths round a loop one scalar at a time. The spare lanes hold anything.
        self.lanes = 1 << (self.size - 1).bit_length()
        super().__init__(f"Vector(f{bits}, {heads}, {channels})")


class VectorArray(types.Type):
    def __init__(self, bits: int, heads: int, channels: int, stride: int) -> None:
        """16 `bits` are bfloat16, which can only be loaded, and is then widened to float32."""
        self.row, self.stride, self.bits = Vector(max(bits, 32), heads, channels), stride, bits
        super().__init__(f"VectorArray({self.row}, {stride}, {bits})")


class Real(types.Type):
    """A float64 that travels as an integer, like every other argument of a kernel."""

    def __init__(self) -> None:
        super().__init__("Real")


def _element(vector: Vector) -> Any:
    return ir.FloatType() if vector.bits == 32 else ir.DoubleType()


def _llvm(vector: Vector) -> Any:
    return ir.VectorType(_element(vector), vector.lanes)


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _llvm(kind)))
register_model(VectorArray)(lambda manager, kind: models.PrimitiveModel(manager, kind, BYTES))
register_model(Real)(lambda manager, kind: models.PrimitiveModel(manager, kind, I64))


def _constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _llvm_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def _masked_load(builder: Any, address: Any, there: Any) -> Any:
    """Of float32. The lanes that are not `there` are zero, and their memory is not touched."""
    zeros = ir.Constant(ir.VectorType(ir.FloatType(), there.type.count), None)
    return _llvm_call(builder, f"masked.load.v{there.type.count}f32.p0", zeros.type, address, I32(4), there, zeros)


def _shuffle(builder: Any, value: Any, lanes: Sequence[int]) -> Any:
    """Pick lanes. Those past the end are zero."""
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(value, ir.Constant(value.type, None), mask)


def _resize(builder: Any, value: Any, lanes: int) -> Any:
    """Cut a vector short, or fill it up with zeros."""
    have = value.type.count
    return value if have == lanes else _shuffle(builder, value, [min(lane, have) for lane in range(lanes)])


def _splat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return _shuffle(builder, single, [0] * count)


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, to: Vector) -> Any:
    if isinstance(kind, Vector):
        repeat = to.size // kind.size
        lanes = [min(lane // repeat, kind.size - 1) for lane in range(to.lanes)]
        return value if repeat == 1 else _shuffle(builder, value, lanes)
    if isinstance(kind, Real):
        value, kind = builder.bitcast(value, ir.DoubleType()), types.float64
    scalar = context.cast(builder, value, kind, types.float32 if to.bits == 32 else types.float64)
    return _splat(builder, scalar, to.lanes)


def _widest(kinds: Sequence[Any]) -> Vector:
    return max((kind for kind in kinds if isinstance(kind, Vector)), key=lambda kind: kind.channels)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        to = _widest(sig.args)
        operands = (_broadcast(context, builder, *pair, to) for pair in zip(args, sig.args, strict=True))
        return emit(builder, *operands)

    return lower


def _type_rule(function: Any, rule: Callable[..., Any]) -> None:
    def generic(self: Any, args: Any, kws: Any) -> Any:
        result = rule(*args)
        return None if result is None else signature(result, *args)

    infer_global(function)(type("VectorRule", (AbstractTemplate,), {"generic": generic}))


def _arithmetic(instruction: str, *functions: Any) -> None:
    lower = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))
    for function in functions:
        _type_rule(function, lambda *args: _widest(args) if any(isinstance(a, Vector) for a in args) else None)
        lower_builtin(function, Vector, Vector)(lower)
        for scalar in (types.Number, Real):
            lower_builtin(function, Vector, scalar)(lower)
            lower_builtin(function, scalar, Vector)(lower)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)
_type_rule(operator.getitem, lambda rows, index: rows.row if isinstance(rows, VectorArray) else None)
_type_rule(operator.setitem, lambda rows, index, value: types.none if isinstance(rows, VectorArray) else None)


def _address(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    rows = sig.args[0]
    index = context.cast(builder, args[1], sig.args[1], types.int64)
    return builder.gep(args[0], [builder.mul(index, I64(rows.stride * rows.bits // 8))])


@lower_builtin(operator.getitem, VectorArray, types.Integer)
def _load(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    row, address = sig.args[0].row, _address(context, builder, sig, args)
    floats = ir.VectorType(_element(row), row.size)
    if sig.args[0].bits == 32 and _AVX512 and 4 < row.size < row.lanes:  # one load, and not one for each piece
        there = ir.Constant(ir.VectorType(ir.IntType(1), row.lanes), [lane < row.size for lane in range(row.lanes)])
        return _masked_load(builder, builder.bitcast(address, _llvm(row).as_pointer()), there)
    if sig.args[0].bits != 16:
        return _resize(builder, builder.load(builder.bitcast(address, floats.as_pointer()), align=4), row.lanes)
    halves = builder.load(builder.bitcast(address, ir.VectorType(ir.IntType(16), row.size).as_pointer()), align=2)
    words = builder.zext(halves, ir.VectorType(I32, row.size))
    return _resize(builder, builder.bitcast(builder.shl(words, _constant(words.type, 16)), floats), row.lanes)


@lower_builtin(operator.setitem, VectorArray, types.Integer, types.Any)
def _store(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    row = sig.args[0].row
    value = _resize(builder, _broadcast(context, builder, args[2], sig.args[2], row), row.size)
    builder.store(value, builder.bitcast(_address(context, builder, sig, args), value.type.as_pointer()), align=4)
    return context.get_dummy_value()


@intrinsic
def full(typing: Any, rows: Any, value: Any) -> Any:
    """A vector shaped like one of `rows`, with `value` in every lane."""
    return rows.row(rows, value), lambda context, builder, sig, args: _broadcast(
        context, builder, args[1], value, rows.row
    )


@intrinsic
def if_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a > b else otherwise`, lane by lane."""
    lower = _lanewise(lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y))
    return _widest((a, b, then, otherwise))(a, b, then, otherwise), lower


@intrinsic
def any_greater(typing: Any, a: Any, b: Any) -> Any:
    """Whether some lane of `a` is above that of `b`, or is NaN."""
    kinds = (a, b)

    def emit(builder: Any, a: Any, b: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_unordered(">", a, b), ir.IntType(a.type.count))
        used = mask.type(2 ** _widest(kinds).size - 1)
        return builder.icmp_unsigned("!=", builder.and_(mask, used), mask.type(0))

    return types.boolean(a, b), _lanewise(emit)


def _row_sums(builder: Any, value: Any, rows: int, size: int) -> Any:
    """Fold each run of `size` lanes in half until one lane is left."""
    while size > 1:
        half = 1 << ((size - 1).bit_length() - 1)
        lanes = [(row * size, lane) for row in range(rows) for lane in range(half)]
        low = [start + lane for start, lane in lanes]
        high = [start + half + lane if half + lane < size else value.type.count for start, lane in lanes]
        value, size = builder.fadd(_shuffle(builder, value, low), _shuffle(builder, value, high)), half
    return value


@intrinsic
def head_sum(typing: Any, vector: Any) -> Any:
    """Sum the channels of each head."""
    sums = Vector(vector.bits, vector.heads, 1)
    return sums(vector), lambda context, builder, sig, args: _resize(
        builder, _row_sums(builder, args[0], vector.heads, vector.channels), sums.lanes
    )


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Sum all lanes."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.extract_element(_row_sums(builder, args[0], 1, vector.size), I32(0))

    return (types.float32 if vector.bits == 32 else types.float64)(vector), lower


def _exp32(builder: Any, x: Any) -> Any:
    def times_plus(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)

    kind, integers = x.type, ir.VectorType(I32, x.type.count)
    # Adding 1.5 * 2^23 rounds x / ln 2 to an integer, and leaves it in the lowest bits.
    shifted = times_plus(x, _constant(kind, 1 / math.log(2)), _constant(kind, 12582912.0))
    power = builder.fsub(shifted, _constant(kind, 12582912.0))
    rest = times_plus(power, _constant(kind, -355 / 512), x)
    rest = times_plus(power, _constant(kind, 355 / 512 - math.log(2)), rest)
    series = _constant(kind, 1 / math.factorial(7))
    for degree in reversed(range(7)):
        series = times_plus(series, rest, _constant(kind, 1 / math.factorial(degree)))
    exponent = builder.add(builder.bitcast(shifted, integers), _constant(integers, 127))
    result = builder.fmul(series, builder.bitcast(builder.shl(exponent, _constant(integers, 23)), kind))
    # Cutting off well before underflow keeps slow subnormal numbers out of later products.
    return builder.select(builder.fcmp_ordered("<", x, _constant(kind, -60.0)), _constant(kind, 0.0), result)


@intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """The exponential of lanes that are at most zero."""

    def emit(builder: Any, x: Any) -> Any:
        if vector.bits == 32:
            return _exp32(builder, x)
        return _llvm_call(builder, f"exp.v{x.type.count}f64", x.type, x)

    return vector(vector), _lanewise(emit)


@intrinsic
def drop(typing: Any, vector: Any, row: Any, seed: Any, threshold: Any, scale: Any) -> Any:
    """Dropout for row `row` of a tensor, by the rule of `margat.kernels.dropout`."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        count = args[0].type.count
        integers = ir.VectorType(I32, count)
        index, key, limit = (context.cast(builder, args[n], sig.args[n], types.int32) for n in (1, 2, 3))
        first = builder.add(builder.mul(index, I32(vector.size * HASH_STEP % 2**32)), key)
        steps = ir.Constant(integers, [lane * HASH_STEP % 2**32 for lane in range(count)])
        bits = builder.add(_splat(builder, first, count), steps)
        for shift, factor in HASH_ROUNDS:
            bits = builder.xor(bits, builder.lshr(bits, _constant(integers, shift)))
            bits = builder.mul(bits, _constant(integers, factor))
        bits = builder.lshr(bits, _constant(integers, HASH_FINISH))
        kept = builder.icmp_signed(">=", bits, _splat(builder, limit, count))
        factor = _broadcast(context, builder, args[4], scale, vector)
        return builder.fmul(args[0], builder.select(kept, factor, ir.Constant(factor.type, None)))

    return vector(vector, row, seed, threshold, scale), lower


@intrinsic
def prefetch(typing: Any, rows: Any, index: Any) -> Any:
    """Ask for the start of a row ahead of its use; the CPU follows on by itself."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        start = _address(context, builder, sig, args)
        size = rows.row.size * rows.bits // 8
        offsets = list(range(0, min(size, 512), 64))
        if size < 512 and rows.stride * rows.bits // 8 % 64 and 64 % size:  # the row may reach into one more line
            offsets.append(size - 1)
        for offset in offsets:
            _llvm_call(builder, "prefetch.p0", ir.VoidType(), builder.gep(start, [I64(offset)]), I32(0), I32(3), I32(1))
        return context.get_dummy_value()

    return types.none(rows, index), lower


@intrinsic
def numbers_at(typing: Any, address: Any, dtype: Any) -> Any:
    """The memory at `address`, to be indexed as a kernel's flat arguments are."""
    kind = types.CPointer(dtype.instance_type)
    return kind(types.int64, dtype), lambda context, builder, sig, args: builder.inttoptr(
        args[0], context.get_value_type(kind)
    )


# A strip is two registers of float32, for a kernel that serves every shape. It may lie anywhere, and be cut short.
STRIP = 32 if _AVX512 else 16
_STRIP, _FLOATS = Vector(32, 1, STRIP), types.CPointer(types.float32)


@intrinsic(prefer_literal=True)
def scratch_strips(typing: Any, count: Any) -> Any:
    """Room on the stack for a constant number of strips."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.VectorType(ir.FloatType(), STRIP), count.literal_value)
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return _FLOATS(count), lower


def _strip_place(builder: Any, floats: Any, index: Any, count: Any) -> tuple[Any, Any, Any]:
    """Its address, whether it is whole, and which of its lanes are there."""
    address = builder.bitcast(builder.gep(floats, [index]), _llvm(_STRIP).as_pointer())
    lanes = ir.Constant(ir.VectorType(I32, STRIP), list(range(STRIP)))
    there = builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(count, I32), STRIP))
    return address, builder.icmp_signed(">=", count, I64(STRIP)), there


@intrinsic
def load_strip(typing: Any, floats: Any, index: Any, count: Any) -> Any:
    """At most `count` numbers from `floats[index]` on, and then zeros."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address, is_whole, there = _strip_place(builder, *args)
        strip = cgutils.alloca_once(builder, _llvm(_STRIP))
        with builder.if_else(is_whole) as (whole, short):  # a mask is slow without AVX-512
            with whole:
                builder.store(builder.load(address, align=4), strip)
            with short:
                builder.store(_masked_load(builder, address, there), strip)
        return builder.load(strip)

    return _STRIP(floats, types.int64, types.int64), lower


@intrinsic
def store_strip(typing: Any, floats: Any, index: Any, count: Any, strip: Any) -> Any:
    """Write at most `count` of its numbers from `floats[index]` on."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address, is_whole, there = _strip_place(builder, *args[:3])
        with builder.if_else(is_whole) as (whole, short):
            with whole:
                builder.store(args[3], address, align=4)
            with short:
                _llvm_call(builder, f"masked.store.v{STRIP}f32.p0", ir.VoidType(), args[3], address, I32(4), there)
        return context.get_dummy_value()

    return types.none(floats, types.int64, types.int64, strip), lower


ARITY = 36


@intrinsic
def call(typing: Any, address: Any, words: Any, chunk: Any, start: Any, stop: Any) -> Any:
    """Call a compiled kernel with `chunk, start, stop` and `ARITY` more words.

    Every argument is one 64-bit word, and in each C calling convention the caller clears the stack,
    so a kernel that takes fewer words just never looks at the rest.
    """

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        values = [*args[2:], *(builder.load(builder.gep(args[1], [I64(n)])) for n in range(ARITY))]
        kind = ir.FunctionType(ir.VoidType(), [I64] * len(values))
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.none(types.int64, words, types.int64, types.int64, types.int64), lower
