"""Vector instructions and raw pointers for kernels.

Numba's cache does not see a change here: after one, delete the __pycache__ folders.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tallfit_service.jit import LANES

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)  # LLVM finds no vectors in these loops by itself
SQUARE = 4  # columns by columns, whose dot products are made together


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes()


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


def _shuffled(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, len(picks))(picks))


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, cgutils.int32_t(0))
    return _shuffled(builder, first, first, [0] * LANES)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> tuple[Any, Callable[..., Any]]:
    """Read the vector that starts at a flat position of a contiguous array."""
    return _lanes(array, types.intp), lambda *call: call[1].load(_pointer(*call), align=8)


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def fma(typing: Any, total: Any, scale: Any, vector: Any) -> tuple[Any, Callable[..., Any]]:
    """Return total + scale * vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(_spread(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _lanes(_lanes, types.float64, _lanes), generate


@intrinsic
def zero(typing: Any) -> tuple[Any, Callable[..., Any]]:
    return _lanes(), lambda *call: ir.Constant(_VECTOR, None)


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start to bring array[at] into the cache. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return types.void(array, types.intp), generate


@intrinsic
def pointer_to(typing: Any, address: Any) -> tuple[Any, Callable[..., Any]]:
    """Take an address as a pointer. A kernel that works on many arrays in one call gets them so:
    each call gives up the GIL, and waiting to get it back can take longer than the work."""
    return types.voidptr(types.intp), lambda *call: call[1].inttoptr(call[3][0], cgutils.voidptr_t)


def _dot_products(builder: Any, lefts: Any, rights: Any, pairs: Any, count: Any) -> dict[Any, Any]:
    """Return, for each pair of positions, a vector whose lanes sum to those columns' product."""
    totals = {pair: cgutils.alloca_once_value(builder, _VECTOR(None)) for pair in pairs}
    with cgutils.for_range(builder, count) as loop:
        a, b = (
            [builder.load(builder.gep(column, [loop.index]), align=8) for column in side]
            for side in (lefts, rights)
        )
        for (i, j), total in totals.items():
            product = builder.fmul(a[i], b[j], flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    return {pair: builder.load(total) for pair, total in totals.items()}


def _lane_sums(builder: Any, vectors: list[Any]) -> Any:
    """Return a vector that starts with the sum of each of these."""
    halves = [list(range(first, 2 * LANES, 2)) for first in (0, 1)]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [builder.fadd(*(_shuffled(builder, *p, half) for half in halves)) for p in pairs]
    return vectors[0]


@intrinsic
def add_dot_products(
    typing: Any, gram: Any, left: Any, right: Any, i: Any, j: Any, vectors: Any
) -> tuple[Any, Callable[..., Any]]:
    """Add left[a] @ right[b] to gram[a, b], for SQUARE values of a from i and of b from j.

    Only so many `vectors` of each row are read, and nothing is added below the diagonal.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows(slot: int, first: Any, start: Any, kind: Any) -> list[Any]:
            shape = signature.args[slot]
            array = context.make_array(shape)(context, builder, arguments[slot])
            places = ([builder.add(first, first.type(k)), start] for k in range(SQUARE))
            found = (cgutils.get_item_pointer(context, builder, shape, array, at) for at in places)
            return [builder.bitcast(pointer, kind.as_pointer()) for pointer in found]

        i, j, count = arguments[3:]
        lefts, rights = rows(1, i, i.type(0), _VECTOR), rows(2, j, j.type(0), _VECTOR)
        targets, side = rows(0, i, j, ir.VectorType(ir.DoubleType(), SQUARE)), range(SQUARE)
        step = LANES // 2  # as many rows as keep their sums in registers: there are 32, or 16
        with builder.if_else(builder.icmp_signed("==", i, j)) as branches:
            for branch, is_diagonal in zip(branches, (True, False), strict=True):
                with branch:
                    for some in (side[first : first + step] for first in side[::step]):
                        pairs = [(a, b) for a in some for b in side[a * is_diagonal :]]
                        totals = _dot_products(builder, lefts, rights, pairs, count)
                        for a in some:
                            row = [totals.get((a, b), _VECTOR(None)) for b in side]
                            sums = _lane_sums(builder, row)
                            sums = _shuffled(builder, sums, sums, list(side))
                            total = builder.fadd(builder.load(targets[a], align=8), sums)
                            builder.store(total, targets[a], align=8)

    return types.void(gram, left, right, *[types.intp] * 3), generate


@intrinsic
def transpose(
    typing: Any, sources: Any, steps: Any, shifts: Any, j: Any, row: Any, target: Any, stride: Any
) -> tuple[Any, Callable[..., Any]]:
    """Turn a square of LANES columns and rows, less each column's shift, into rows.

    Column k has this row at the address sources[k] + row * steps[k]. Columns start at j, and the
    rows go to the addresses target, target + stride and so on.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        j, row, target, stride = arguments[3:]
        arrays = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args, arguments[:3], strict=False)
        ]
        vectors = []
        for k in range(LANES):
            at = builder.add(j, j.type(k))
            source, step, shift = (builder.load(builder.gep(array, [at])) for array in arrays)
            address = builder.add(source, builder.mul(row, step))
            values = builder.load(builder.inttoptr(address, _VECTOR.as_pointer()), align=8)
            vectors.append(builder.fsub(values, _spread(builder, shift)))
        half = LANES // 2
        zips = [[first + k // 2 + k % 2 * LANES for k in range(LANES)] for first in (0, half)]
        for _ in range(half.bit_length()):  # log2(LANES) perfect shuffles make a transpose
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [_shuffled(builder, a, b, picks) for a, b in pairs for picks in zips]
        for vector in vectors:
            builder.store(vector, builder.inttoptr(target, _VECTOR.as_pointer()), align=8)
            target = builder.add(target, stride)

    return types.void(sources, steps, shifts, *[types.intp] * 4), generate
