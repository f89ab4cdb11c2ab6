"""Innermost loops, as LLVM's vector code: Numba would not keep their sums in registers. All sums are float32."""

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

_features = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
# Floats in a register, and registers across a tile. With six rows, the sums and the weights just fill the registers.
LANES, ACROSS = (16, 4) if "+avx512f" in _features else (8, 2) if "+avx" in _features else (4, 4)
WIDTH, ROWS = LANES * ACROSS, 6
AHEAD = 4096  # bytes

FLOATS, WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


def _load(builder: Any, pointer: Any, index: int, kind: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(pointer, kind.as_pointer()), [cgutils.intp_t(index)]), align=1)


def _add_product(builder: Any, total: Any, factor: Any, vector: Any) -> None:
    first = builder.insert_element(vector.type(None), factor, cgutils.int32_t(0))
    spread = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.type.count)(None))
    product = builder.fmul(spread, vector, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _prefetch(builder: Any, pointer: Any, offset: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    address = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [offset])
    builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into the nearest cache, as data


def _widened(builder: Any, pointer: Any, dtype: Any) -> list[Any]:
    """One row of a panel."""
    if dtype == types.uint32:  # two bfloat16 in each word: a bfloat16 is the upper half of its float32
        words = [_load(builder, pointer, index, WORDS) for index in range(ACROSS // 2)]
        halves = [builder.shl(each, WORDS([16] * LANES)) for each in words]
        halves += [builder.and_(each, WORDS([-(2**16)] * LANES)) for each in words]
        return [builder.bitcast(each, FLOATS) for each in halves]
    narrow, widen = (ir.IntType(8), builder.sitofp) if dtype == types.int8 else (ir.HalfType(), builder.fpext)
    return [widen(_load(builder, pointer, index, ir.VectorType(narrow, LANES)), FLOATS) for index in range(ACROSS)]


@intrinsic(prefer_literal=True)
def tile(_: Any, rows: Any, x: Any, first: Any, panel: Any, out: Any) -> Any:
    """`out[:rows] = x[first : first + rows] @ panel`, where `rows` is a constant and `out` is `WIDTH` wide."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inputs, weights, result = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (1, 3, 4)
        )
        depth, width = (builder.extract_value(weights.shape, axis) for axis in (0, 1))
        starts = [
            builder.mul(builder.add(arguments[2], cgutils.intp_t(row)), depth) for row in range(rows.literal_value)
        ]
        sums = [[cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(ACROSS)] for _ in starts]
        with cgutils.for_range(builder, depth) as loop:
            pointer = builder.gep(weights.data, [builder.mul(loop.index, width)])
            for offset in range(0, WIDTH * min(2, panel.dtype.bitwidth // 8), 64):
                _prefetch(builder, pointer, cgutils.intp_t(AHEAD + offset))
            columns = _widened(builder, pointer, panel.dtype)
            for start, row in zip(starts, sums, strict=True):
                factor = builder.load(builder.gep(inputs.data, [builder.add(start, loop.index)]))
                for column, total in zip(columns, row, strict=True):
                    _add_product(builder, total, factor, column)
        cells = builder.bitcast(result.data, FLOATS.as_pointer())
        for index, total in enumerate(total for row in sums for total in row):
            builder.store(builder.load(total), builder.gep(cells, [cgutils.intp_t(index)]), align=4)

    return (types.void(rows, x, first, panel, out), generate) if isinstance(rows, types.IntegerLiteral) else None


@intrinsic(prefer_literal=True)
def add_weighted_rows(_: Any, size: Any, weights: Any, page: Any, out: Any) -> Any:
    """`out += weights[: len(page)] @ page[:, size:]`, where `size` is a constant and half of the page's width."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        factors, rows, result = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (1, 2, 3)
        )
        kind = ir.VectorType(ir.FloatType(), size.literal_value)
        total = cgutils.alloca_once_value(builder, _load(builder, result.data, 0, kind))
        with cgutils.for_range(builder, builder.extract_value(rows.shape, 0)) as loop:
            start = builder.mul(loop.index, cgutils.intp_t(2 * kind.count))
            pointer = builder.gep(rows.data, [builder.add(start, cgutils.intp_t(kind.count))])
            factor = builder.load(builder.gep(factors.data, [loop.index]))
            _add_product(builder, total, factor, _load(builder, pointer, 0, kind))
        builder.store(builder.load(total), builder.bitcast(result.data, kind.as_pointer()), align=4)

    return (types.void(size, weights, page, out), generate) if isinstance(size, types.IntegerLiteral) else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to read the memory at this many bytes into the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _prefetch(builder, context.make_array(array)(context, builder, arguments[0]).data, arguments[1])

    return types.void(array, types.intp), generate
