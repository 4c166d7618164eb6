"""A vector of 16 float32 lanes for numba kernels, with + - * / and the functions below.

It is generic LLVM IR, which becomes AVX-512, AVX2 or NEON as the CPU allows. Memory is reached through
flat, contiguous float32 arrays. Under NUMBA_BOUNDSCHECK=1, as the tests run it, every lane is checked.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_PAIR = ir.DoubleType()  # two floats, moved as one
_FLOATS, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)
_FLAT = types.Array(types.float32, 1, "C")


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


lanes = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _address(context: Any, builder: Any, array: Any, index: Any, count: int) -> Any:
    """A pointer to `count` floats, from array[index] on."""
    view = context.make_array(_FLAT)(context, builder, array)
    if context.enable_boundscheck:
        for edge in (index, builder.add(index, index.type(count - 1))):
            cgutils.do_boundscheck(context, builder, edge, view.nitems)
    return builder.bitcast(builder.gep(view.data, [index]), ir.VectorType(_FLOAT, count).as_pointer())


def _shuffle(builder: Any, vector: Any, order: Iterable[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(_INTS, list(order)))


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _INT(0)), [0] * WIDTH)


def _loader(count: int) -> Any:
    @intrinsic
    def load_repeated(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            loaded = builder.load(_address(context, builder, values[0], values[1], count), align=4)
            return _shuffle(builder, loaded, (lane % count for lane in range(WIDTH)))

        return lanes(_FLAT, types.intp), emit

    return load_repeated


load = _loader(WIDTH)  # array[index : index + 16]
load_twice = _loader(WIDTH // 2)  # array[index : index + 8], in both halves
load_one = _loader(1)  # array[index], in every lane


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, values[0], values[1], WIDTH), align=4)

    return types.void(_FLAT, types.intp, lanes), emit


@intrinsic
def full(_: Any, value: Any) -> Any:
    return lanes(types.float32), lambda _, builder, __, values: _broadcast(builder, values[0])


@intrinsic
def lane_numbers(_: Any) -> Any:
    return lanes(), lambda *_: ir.Constant(_FLOATS, [float(lane) for lane in range(WIDTH)])


def _binary(emit: Callable[[Any, Any, Any], Any], result: Any = lanes) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return result(lanes, lanes), lambda _, builder, __, values: emit(builder, *values)

    return apply


def _define_operator(symbol: Any, instruction: str) -> None:
    # "contract" lets a product and a sum fuse.
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol, jit_options={"forceinline": True})
    def on_lanes(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == lanes else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _below_bits(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH)), ir.IntType(64))


minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
exceeds = _binary(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _FLOATS))  # 1.0 or 0.0
below_bits = _binary(_below_bits, types.int64)  # bit k is set where a[k] < b[k]
evens = _binary(lambda builder, a, b: builder.shuffle_vector(a, b, ir.Constant(_INTS, list(range(0, 2 * WIDTH, 2)))))
odds = _binary(lambda builder, a, b: builder.shuffle_vector(a, b, ir.Constant(_INTS, list(range(1, 2 * WIDTH, 2)))))
count_below = _binary(lambda builder, a, b: builder.ctpop(_below_bits(builder, a, b)), types.int64)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sums = values[0]
        for distance in (8, 4, 2, 1):
            sums = builder.fadd(sums, _shuffle(builder, sums, (lane ^ distance for lane in range(WIDTH))))
        return builder.extract_element(sums, _INT(0))

    return types.float32(lanes), emit


@intrinsic
def labelled(_: Any, vector: Any, first_label: Any, label_count: Any) -> Any:
    """Lane k with its lowest bits replaced by first_label + k. `label_count` is a power of two."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kept = builder.and_(builder.bitcast(values[0], _INTS), _broadcast(builder, builder.neg(values[2])))
        labels = builder.add(_broadcast(builder, values[1]), ir.Constant(_INTS, list(range(WIDTH))))
        return builder.bitcast(builder.or_(kept, labels), _FLOATS)

    return lanes(lanes, types.int32, types.int32), emit


@intrinsic
def truncate(_: Any, vector: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, values: builder.sitofp(builder.fptosi(values[0], _INTS), _FLOATS)


def _permuted_pairs(builder: Any, table: Any, places: Any) -> list[Any]:
    """By AVX-512's two-register permutation, which LLVM does not find by itself."""
    halves = builder.bitcast(table, _FLOATS.as_pointer())
    low, high = (builder.load(builder.gep(halves, [_INT(half)]), align=4) for half in (0, 1))
    signature = ir.FunctionType(_FLOATS, [_FLOATS, _INTS, _FLOATS])
    permute = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx512.vpermi2var.ps.512")
    return [
        builder.call(permute, [low, at, high]) for at in (places, builder.add(places, _broadcast(builder, _INT(1))))
    ]


def _loaded_pairs(builder: Any, table: Any, places: Any) -> list[Any]:
    """By one 64-bit load a lane, on any CPU."""
    first, pairs = builder.bitcast(table, _FLOAT.as_pointer()), ir.Constant(ir.VectorType(_PAIR, WIDTH), ir.Undefined)
    for lane in map(_INT, range(WIDTH)):
        address = builder.gep(first, [builder.zext(builder.extract_element(places, lane), ir.IntType(64))])
        pairs = builder.insert_element(pairs, builder.load(builder.bitcast(address, _PAIR.as_pointer()), align=4), lane)
    floats = builder.bitcast(pairs, ir.VectorType(_FLOAT, 2 * WIDTH))
    return [_shuffle(builder, floats, range(side, 2 * WIDTH, 2)) for side in (0, 1)]


def _gatherer(is_near: bool) -> Any:
    @intrinsic
    def gather(_: Any, array: Any, index: Any, offsets: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            table, places = (
                _address(context, builder, values[0], values[1], 2 * WIDTH),
                builder.fptosi(values[2], _INTS),
            )
            if context.enable_boundscheck and not is_near:
                last = builder.zext(builder.extract_element(places, _INT(WIDTH - 1)), values[1].type)
                _address(context, builder, values[0], builder.add(values[1], last), 2)
            pairs = _permuted_pairs if is_near and "+avx512f" in context.codegen().magic_tuple()[2] else _loaded_pairs
            return context.make_tuple(builder, signature.return_type, pairs(builder, table, places))

        return types.UniTuple(lanes, 2)(_FLAT, types.intp, lanes), emit

    return gather


# array[index + int(offset)] and the element after it. The 32 places from `index` on must exist.
gather_pair = _gatherer(is_near=True)  # for offsets in [0, 31)
gather_far_pair = _gatherer(is_near=False)  # for any that rise from lane to lane
