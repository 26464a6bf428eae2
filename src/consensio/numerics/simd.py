"""SIMD and prefetch intrinsics for kernels, on vectors of eight float64 lanes.

LLVM does not vectorize a loop over a few classes, since its length is unknown. A kernel instead
iterates `for k in range(0, width, LANES)` and does arithmetic on the loaded vectors. Rows need no
padding, and the code runs on any processor.

Each intrinsic's docstring starts with the arguments that a kernel passes. A `table` is a
C-contiguous 2-D array of float32 or float64, and `k` is the column of the first lane.
Numba's cache ignores changes to this file, so delete the cache after editing it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from consensio.core.arrays import Floats

LANES = 8
PREFETCH_DISTANCE = 16  # labels, which take about one memory latency to process
_CACHE_LINE_BYTES, _STREAM_PREFETCH_BYTES = 64, 2048
# High and low parts. The high part has trailing zero bits, so its integer multiples are exact.
_LOG_2 = 0.6931471803691238, 1.9082149292705877e-10

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR_TYPE = _VectorType("lanes")
register_model(_VectorType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _VECTOR))


def list_lane_offsets(width: int) -> tuple[int, ...]:
    """Return the first column of each vector in a row. As a tuple, it unrolls kernel loops."""
    return tuple(range(0, width, LANES))


def allocate_padded(n_rows: int, width: int) -> Floats:
    """Return (n_rows, width) zeros, with `width` rounded up to a multiple of `LANES`."""
    return np.zeros((n_rows, LANES * len(list_lane_offsets(width))))


class _Emitter:
    """Emits the LLVM instructions of one intrinsic call, whose arguments it reads by index."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.values = signature.args, values

    def call_intrinsic(self, name: str, result: Any, *values: Any) -> Any:
        signature = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, values)

    def cast_argument(self, index: int, type_: Any) -> Any:
        return self.context.cast(self.builder, self.values[index], self.types[index], type_)

    def fill_lanes(self, value: Any) -> Any:
        zeros = ir.VectorType(value.type, LANES)(None)
        first = self.builder.insert_element(zeros, value, _INT(0))
        return self.builder.shuffle_vector(first, zeros, ir.VectorType(_INT, LANES)(None))

    def get_lanes(self, index: int) -> Any:
        if self.types[index] == _VECTOR_TYPE:
            return self.values[index]
        return self.fill_lanes(self.cast_argument(index, types.float64))

    def get_table(self) -> Any:
        return self.context.make_array(self.types[0])(self.context, self.builder, self.values[0])

    def locate_row(self) -> tuple[Any, Any]:
        """Return the address and width of the row given by the arguments (table, row)."""
        table = self.get_table()
        width = self.builder.extract_value(table.shape, 1)
        offset = self.builder.mul(self.cast_argument(1, types.intp), width)
        return self.builder.gep(table.data, [offset]), width

    def locate_lanes(self) -> tuple[Any, Any, Any]:
        """Return the vector type, address and in-row mask for the arguments (table, row, k)."""
        (row, width), first = self.locate_row(), self.cast_argument(2, types.intp)
        type_ = ir.VectorType(self.context.get_data_type(self.types[0].dtype), LANES)
        remaining = self.fill_lanes(self.builder.trunc(self.builder.sub(width, first), _INT))
        mask = self.builder.icmp_signed("<", remaining.type(list(range(LANES))), remaining)
        address = self.builder.bitcast(self.builder.gep(row, [first]), type_.as_pointer())
        return type_, address, mask

    def load_masked(self, fill: Any) -> Any:
        type_, address, mask = self.locate_lanes()
        name = f"masked.load.v{LANES}f{self.types[0].dtype.bitwidth}.p0"
        stored = self.call_intrinsic(
            name, type_, address, _INT(4), mask, self.truncate_lanes(fill, type_)
        )
        return stored if type_ == _VECTOR else self.builder.fpext(stored, _VECTOR)

    def store_masked(self, lanes: Any) -> None:
        type_, address, mask = self.locate_lanes()
        name = f"masked.store.v{LANES}f{self.types[0].dtype.bitwidth}.p0"
        self.call_intrinsic(
            name, ir.VoidType(), self.truncate_lanes(lanes, type_), address, _INT(4), mask
        )

    def is_in_bounds(self) -> Any:
        """Test whether all lanes are inside the table. Masked stores are slow without AVX-512."""
        table, address = self.get_table(), self.locate_lanes()[1]
        end = self.builder.gep(table.data, [table.nitems])
        after = self.builder.bitcast(self.builder.gep(address, [_INT(1)]), end.type)
        return self.builder.icmp_unsigned("<=", after, end)

    def emit_prefetch(self, address: Any) -> None:
        """Emit a prefetch hint, which is safe for any address."""
        self.call_intrinsic("prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    def emit_stream_prefetch(self) -> None:
        address = self.builder.bitcast(self.locate_lanes()[1], cgutils.voidptr_t)
        self.emit_prefetch(self.builder.gep(address, [_INT(_STREAM_PREFETCH_BYTES)]))

    def truncate_lanes(self, lanes: Any, type_: Any) -> Any:
        return lanes if type_ == _VECTOR else self.builder.fptrunc(lanes, type_)


def _define_intrinsic(result: Any) -> Callable[[Callable[[_Emitter], Any]], Callable[..., Any]]:
    """Register an emitter function as an intrinsic that returns the numba type `result`."""

    def register_intrinsic(emit: Callable[[_Emitter], Any]) -> Callable[..., Any]:
        def infer_type(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
            if isinstance(a, types.Array) and (a.ndim, a.layout) != (2, "C"):
                return None
            return result

        type_callable(emit)(lambda context: infer_type)
        lower_builtin(emit, types.VarArg(types.Any))(lambda *arguments: emit(_Emitter(*arguments)))
        return emit

    return register_intrinsic


@_define_intrinsic(_VECTOR_TYPE)
def load_lanes(emitter: _Emitter) -> Any:
    """(table, row, k): return the entries from column k, with zeros past the end of the row."""
    return emitter.load_masked(_VECTOR(None))


@_define_intrinsic(_VECTOR_TYPE)
def load_or_fill(emitter: _Emitter) -> Any:
    """(table, row, k, fill): return the entries from column k, with `fill` past the end."""
    return emitter.load_masked(emitter.get_lanes(3))


@_define_intrinsic(types.none)
def store_lanes(emitter: _Emitter) -> None:
    """(table, row, k, lanes): store the lanes that are inside the row."""
    emitter.store_masked(emitter.get_lanes(3))


@_define_intrinsic(types.none)
def add_lanes(emitter: _Emitter) -> None:
    """(table, row, k, lanes): add to a float64 table that no other thread is using."""
    (_, address, mask), builder = emitter.locate_lanes(), emitter.builder
    with builder.if_else(emitter.is_in_bounds(), likely=True) as (full_vector, partial):
        with full_vector:
            addends = builder.select(mask, emitter.get_lanes(3), _VECTOR(None))
            builder.store(builder.fadd(builder.load(address, align=8), addends), address, align=8)
        with partial:
            emitter.store_masked(builder.fadd(load_lanes(emitter), emitter.get_lanes(3)))


@_define_intrinsic(_VECTOR_TYPE)
def load_sequential(emitter: _Emitter) -> Any:
    """(table, row, k): load and prefetch later rows, which hardware may not for masked loads."""
    emitter.emit_stream_prefetch()
    return load_lanes(emitter)


@_define_intrinsic(types.none)
def store_sequential(emitter: _Emitter) -> None:
    """(table, row, k, lanes): store in a table filled in order. May overwrite later entries."""
    (type_, address, _), builder = emitter.locate_lanes(), emitter.builder
    emitter.emit_stream_prefetch()
    with builder.if_else(emitter.is_in_bounds(), likely=True) as (full_vector, partial):
        with full_vector:
            builder.store(emitter.truncate_lanes(emitter.get_lanes(3), type_), address, align=4)
        with partial:
            store_lanes(emitter)


@_define_intrinsic(_VECTOR_TYPE)
def load_padded(emitter: _Emitter) -> Any:
    """(table, row, k): load from a padded table. Unmasked, so nearby stores do not stall it."""
    return emitter.builder.load(emitter.locate_lanes()[1], align=8)


@_define_intrinsic(types.none)
def store_padded(emitter: _Emitter) -> None:
    """(table, row, k, lanes): store in a padded table."""
    emitter.builder.store(emitter.get_lanes(3), emitter.locate_lanes()[1], align=8)


@_define_intrinsic(types.none)
def prefetch_row(emitter: _Emitter) -> None:
    """(table, row): start loading the row into the cache."""
    (row, width), builder = emitter.locate_row(), emitter.builder
    size = builder.mul(width, width.type(emitter.types[0].dtype.bitwidth // 8))
    first, last = builder.bitcast(row, cgutils.voidptr_t), builder.sub(size, size.type(1))
    # The hardware prefetcher covers the rest of a longer row.
    line = last.type(_CACHE_LINE_BYTES)
    second = builder.select(builder.icmp_signed("<", last, line), last, line)
    for address in first, builder.gep(first, [second]), builder.gep(first, [last]):
        emitter.emit_prefetch(address)


@_define_intrinsic(_VECTOR_TYPE)
def fill_lanes(emitter: _Emitter) -> Any:
    """(number): return a vector with `number` in every lane."""
    return emitter.get_lanes(0)


@_define_intrinsic(_VECTOR_TYPE)
def round_to_float32(emitter: _Emitter) -> Any:
    """(lanes): round to float32 precision."""
    narrowed = emitter.truncate_lanes(emitter.get_lanes(0), ir.VectorType(ir.FloatType(), LANES))
    return emitter.builder.fpext(narrowed, _VECTOR)


@_define_intrinsic(_VECTOR_TYPE)
def select_maximum(emitter: _Emitter) -> Any:
    """(left, right): return the elementwise maximum."""
    left, right = emitter.get_lanes(0), emitter.get_lanes(1)
    return emitter.builder.select(emitter.builder.fcmp_ordered(">", left, right), left, right)


@_define_intrinsic(_VECTOR_TYPE)
def compute_lane_exp(emitter: _Emitter) -> Any:
    """(lanes): exp on [-700, 700]. Numba's is scalar, and so is NumPy's without AVX-512.

    With x = n log 2 + r, it is 2^n times a Taylor series in r, accurate to about 2 ulp.
    """
    x, builder, bits = emitter.get_lanes(0), emitter.builder, ir.VectorType(ir.IntType(64), LANES)

    def multiply_add(*factors_and_term: Any) -> Any:
        lanes = (_VECTOR([v] * LANES) if isinstance(v, float) else v for v in factors_and_term)
        return emitter.call_intrinsic(f"fmuladd.v{LANES}f64", _VECTOR, *lanes)

    rounding_offset = 1.5 * 2**52 + 1023  # Puts the exponent of 2^n in the lowest bits.
    shifted = multiply_add(x, 1 / math.log(2), rounding_offset)
    n = builder.fsub(shifted, _VECTOR([rounding_offset] * LANES))
    remainder = multiply_add(n, -_LOG_2[1], multiply_add(n, -_LOG_2[0], x))
    series: Any = 1 / math.factorial(12)
    for power in reversed(range(12)):
        series = multiply_add(series, remainder, 1 / math.factorial(power))
    scale = builder.shl(builder.bitcast(shifted, bits), bits([52] * LANES))
    return builder.fmul(series, builder.bitcast(scale, _VECTOR))


@_define_intrinsic(types.float64)
def sum_lanes(emitter: _Emitter) -> Any:
    """(lanes): sum in a fixed order, so that every processor gives the same bits."""
    lanes, builder, distance = emitter.get_lanes(0), emitter.builder, LANES
    while distance := distance // 2:
        order = ir.VectorType(_INT, LANES)([lane ^ distance for lane in range(LANES)])
        lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, order))
    return builder.extract_element(lanes, _INT(0))


@_define_intrinsic(types.boolean)
def has_lane_below(emitter: _Emitter) -> Any:
    """(lanes, limit): return whether any lane is less than `limit`."""
    below = emitter.builder.fcmp_ordered("<", emitter.get_lanes(0), emitter.get_lanes(1))
    bits = emitter.builder.bitcast(below, ir.IntType(LANES))
    return emitter.builder.icmp_unsigned("!=", bits, bits.type(0))


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    def emit_instruction(*arguments: Any) -> Any:
        emitter = _Emitter(*arguments)
        return getattr(emitter.builder, instruction)(emitter.get_lanes(0), emitter.get_lanes(1))

    type_callable(function)(
        lambda context: lambda a, b: _VECTOR_TYPE if _VECTOR_TYPE in (a, b) else None
    )
    vector, number = _VectorType, types.Number
    for operand_types in (vector, vector), (vector, number), (number, vector):
        lower_builtin(function, *operand_types)(emit_instruction)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
_define_operator(operator.iadd, "fadd")
