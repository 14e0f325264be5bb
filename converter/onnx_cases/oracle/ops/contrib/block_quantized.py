"""Products and lookups whose weights are packed into a few bits, with a scale for each block."""

import functools
from collections.abc import Callable

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.accumulation import matmul
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, IntervalTensor
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.ops.reduction import normalize_axes
from onnx_cases.oracle.precision import get_precision
from onnx_cases.oracle.reduced_operands import compute_int8_radius
from onnx_cases.oracle.registry import op, require_exact_value

# The number of weights that are dequantised at a time, which keeps them in the processor's cache.
_CHUNK_SIZE = 1 << 16
ACCURACY_LEVEL_TYPES = {2: dtypes.FLOAT16, 3: dtypes.BFLOAT16, 4: dtypes.INT8}
"""The type to which each `accuracy_level` permits MatMulNBits to convert its activations."""
_FP4_MAGNITUDES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# The values of the 16 codes, by `quant_type`. NF4 is defined in Dettmers et al., QLoRA, appendix E.
_BNB4_VALUES = {
    0: np.concatenate([_FP4_MAGNITUDES, -_FP4_MAGNITUDES]),
    1: np.array([
        -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
        -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
        0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
    ]),
}  # fmt: skip


@functools.cache
def _make_unpacking_table(bits: int) -> Array:
    if bits not in (2, 4, 8):
        raise OracleUnsupportedError(f"the oracle supports bits of 2, 4 and 8, not {bits}")
    return np.asarray((np.arange(256)[:, None] >> np.arange(0, 8, bits)) & (2**bits - 1), np.float64)


def unpack_bits(packed: Array, bits: int) -> Array:
    """Return the fields of each byte along the last axis of `packed` as floats, low bits first."""
    fields = _make_unpacking_table(bits).take(packed, 0)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _count_blocks(size: int, block_size: int) -> int:
    if block_size < 16 or block_size.bit_count() != 1:
        raise UndefinedBehaviorError(f"block_size must be a power of two that is at least 16, not {block_size}")
    return -(-size // block_size)


def _dequantize_codes(codes: Array, scales: FloatInterval, zero_points: FloatInterval) -> FloatInterval:
    """Return (codes - zero_points) * scales, where the code and the zero point may be scaled separately.

    Without bounds, `codes` is overwritten, which saves two allocations for each chunk of a large model.
    """
    if not scales.tracks_bounds:
        codes -= zero_points.value
        codes *= scales.value
        return scales.with_arrays(codes)
    weights = scales.with_arrays(codes).map_monotonic(np.add, -zero_points) * scales
    shift = zero_nonfinite(zero_points.get_magnitude() * scales.get_magnitude())
    return weights.add_roundoff().widen_absolute(2 * scales.precision.roundoff * shift)


class PackedWeights:
    """The weights of a MatMulNBits node: `n` rows of `k` elements."""

    def __init__(
        self, packed: Array, scales: FloatInterval, zero_points: IntervalTensor | None, block_indices: Array | None, *,
        k: int, n: int, bits: int, block_size: int,
    ) -> None:  # fmt: skip
        block_count = _count_blocks(k, block_size)
        self._k, self._bits, self._block_indices = k, bits, block_indices
        self._packed = packed.reshape(n, block_count, block_size * bits // 8)
        self._scales = scales.reshape([n, block_count])
        if isinstance(zero_points, FloatInterval):
            self._zero_points = zero_points.reshape([n, block_count])
        elif zero_points:
            rows = require_exact_value(zero_points).reshape(n, -(-block_count * bits // 8))
            self._zero_points = scales.with_arrays(unpack_bits(rows, bits)[:, :block_count])
        else:
            self._zero_points = scales.with_arrays(np.broadcast_to(2.0 ** (bits - 1), (n, block_count)))
        if block_indices is not None:
            is_in_range = ((block_indices >= 0) & (block_indices < block_count)).all()
            if block_indices.shape not in ((k,), (block_count * block_size,)) or not is_in_range:
                raise UndefinedBehaviorError(f"g_idx must have K={k} elements, each less than {block_count}")

    def dequantize_rows(self, rows: slice | Array) -> FloatInterval:
        """Return the weights of the output features `rows`."""
        codes = unpack_bits(self._packed[rows], self._bits)
        scales, zero_points = self._scales[rows], self._zero_points[rows]
        flat_shape = len(codes), codes.shape[1] * codes.shape[2]
        if self._block_indices is None:
            return _dequantize_codes(codes, scales[..., None], zero_points[..., None]).reshape(flat_shape)[:, : self._k]
        blocks = np.s_[:, self._block_indices[: self._k]]
        return _dequantize_codes(codes.reshape(flat_shape)[:, : self._k], scales[blocks], zero_points[blocks])


def _multiply_in_chunks(
    a: FloatInterval, get_rows: Callable[[slice], FloatInterval], row_count: int, bias: FloatInterval | None = None
) -> FloatInterval:
    """Return `a` times the transpose of a matrix of `row_count` rows, of which `get_rows` returns a slice."""
    shape = *a.shape[:-1], row_count
    check_size(shape, a.dtype)
    a = a.reshape([int(np.prod(a.shape[:-1])), a.shape[-1]])
    chunk_length, chunks = max(_CHUNK_SIZE // max(a.shape[-1], 1), a.shape[0], 1), []
    for start in range(0, max(row_count, 1), chunk_length):
        check_deadline()
        rows = np.s_[start : start + chunk_length]
        chunks.append(matmul(a, get_rows(rows).transpose(1, 0), bias and bias.reshape([row_count])[rows]))
    return chunks[0].merge_elements(chunks[1:], lambda *arrays: np.concatenate(arrays, 1)).reshape(shape)


def compute_block_int8_radius(a: FloatInterval, block_size: int) -> Array:
    """Return half the quantisation step of each element, when each block of a row of `a` is scaled to int8."""
    radius = np.empty(a.shape)
    for start in range(0, a.shape[-1], block_size):
        block = np.s_[..., start : start + block_size]
        radius[block] = compute_int8_radius(a[block])
    return radius


def _allow_accuracy_level(a: FloatInterval, accuracy_level: int, block_size: int) -> FloatInterval:
    if accuracy_level not in range(5):
        raise UndefinedBehaviorError(f"accuracy_level must be from 0 to 4, not {accuracy_level}")
    if not (a.tracks_bounds and (dtype := ACCURACY_LEVEL_TYPES.get(accuracy_level))):
        return a
    if dtype != dtypes.INT8:
        return a.allow_rounding(get_precision(dtype), may_truncate=False)
    # Zero is a quantised value, so no element moves by more than its magnitude. A subnormal step may be flushed.
    radius, magnitude = compute_block_int8_radius(a, block_size), a.get_magnitude()
    is_subnormal = 2 * radius < get_precision(dtypes.FLOAT32).min_normal
    return a.widen_absolute(zero_nonfinite(np.where(is_subnormal, magnitude, np.minimum(radius, magnitude))))


@op("MatMulNBits", domain=CONTRIB_DOMAIN)
def matmul_nbits(
    a: FloatInterval, b: Array, scales: FloatInterval, zero_points: NumericInterval | None = None,
    g_idx: Array | None = None, bias: FloatInterval | None = None, *, k: int, n: int, accuracy_level: int, bits: int,
    block_size: int, weight_prepacked: int,
) -> FloatInterval:  # fmt: skip
    """`g_idx` has, for each of the `k` input features, the block whose scale and zero point it uses."""
    if weight_prepacked:
        raise OracleUnsupportedError("the oracle does not support the layouts of weight_prepacked")
    weights = PackedWeights(b, scales, zero_points, g_idx, k=k, n=n, bits=bits, block_size=block_size)
    y = _multiply_in_chunks(_allow_accuracy_level(a, accuracy_level, block_size), weights.dequantize_rows, n, bias)
    if not a.tracks_bounds:
        return y
    # The products with the codes may be summed, and overflow, before the zero point and the scale are applied.
    unscaled_sums = a.get_magnitude().sum(-1, keepdims=True) * 2**bits
    if accuracy_level == 4:
        # Each block's integer sums with the codes and with the zero point are accumulated separately, and then cancel.
        max_scales = scales.get_magnitude().reshape(n, _count_blocks(k, block_size)).max(1, initial=0)
        relative_error = (2 * _count_blocks(k, block_size) + 4) * a.precision.wide_roundoff
        y = y.widen_absolute(zero_nonfinite(unscaled_sums * max_scales * relative_error))
    return y.mark_undefined(~(unscaled_sums < a.promote_to_float32().precision.max_finite), UNSTABLE)


@op("MatMulBnb4", domain=CONTRIB_DOMAIN)
def matmul_bnb4(
    a: FloatInterval, b: Array, absmax: FloatInterval, *, k: int, n: int, block_size: int, quant_type: int,
    training_mode: int, trans_b: int,
) -> FloatInterval:  # fmt: skip
    """The first code of a byte is in its high bits. `training_mode` selects a kernel, and not a result."""
    if quant_type not in _BNB4_VALUES:
        raise UndefinedBehaviorError(f"quant_type must be 0 or 1, not {quant_type}")
    packed, absmax = b.reshape((n * k + 1) // 2), absmax.reshape([_count_blocks(n * k, block_size)])
    values = a.coerce_operand(_BNB4_VALUES[quant_type])
    row_offsets, column_offsets = (np.arange(n) * k, np.arange(k))[:: 1 if trans_b else -1]

    def dequantize_rows(rows: slice) -> FloatInterval:
        offsets = row_offsets[rows, None] + column_offsets
        return values[packed[offsets // 2] >> 4 * (1 - offsets % 2) & 15] * absmax[offsets // block_size]

    return _multiply_in_chunks(a, dequantize_rows, len(row_offsets))


@op("GatherBlockQuantized", domain=CONTRIB_DOMAIN)
def gather_block_quantized(
    data: IntervalTensor, indices: Array, scales: IntervalTensor, zero_points: IntervalTensor | None = None, *,
    bits: int, block_size: int, gather_axis: int, quantize_axis: int,
) -> FloatInterval:  # fmt: skip
    """Only the gathered elements are dequantised. An index that is out of range gives zeros."""
    assert isinstance(scales, FloatInterval)
    gather_axis, quantize_axis = (normalize_axes(data, [axis])[0] for axis in (gather_axis, quantize_axis))
    is_packed, is_float = data.dtype == dtypes.UINT8, isinstance(data, FloatInterval)
    if is_packed and not gather_axis == 0 < quantize_axis == data.rank - 1:
        raise OracleUnsupportedError("the oracle needs gather_axis=0 and quantize_axis=-1 for uint8 data")
    if zero_points if is_float else bits != 4 and not is_packed:
        raise UndefinedBehaviorError(f"{data.dtype.name} data does not allow zero_points or bits={bits}")
    shape = [*data.shape[:-1], data.shape[-1] * (8 // bits if is_packed else 1)]
    is_one_block = is_float and not block_size
    block_shape = shape.copy()
    block_shape[quantize_axis] = 1 if is_one_block else _count_blocks(shape[quantize_axis], block_size)
    if scales.rank != data.rank or not (is_float or list(scales.shape) == block_shape):
        raise UndefinedBehaviorError(f"scales shape {scales.shape} does not match data shape {data.shape}")
    size = shape[gather_axis]
    is_in_range = ((indices >= -size) & (indices < size)).reshape(-1)
    coordinates = list(map(np.arange, shape))
    coordinates[gather_axis] = np.where(is_in_range, indices.reshape(-1) % size, 0)
    check_size(list(map(len, coordinates)), scales.dtype)
    block_coordinates = coordinates.copy()
    block_coordinates[quantize_axis] = coordinates[quantize_axis] // (block_size or shape[quantize_axis] or 1)

    def gather_codes(x: IntervalTensor, axis_indices: list[Array]) -> Array:
        if not is_packed:
            return np.asarray(require_exact_value(x)[np.ix_(*axis_indices)], np.float64)
        return unpack_bits(require_exact_value(x)[axis_indices[0]], bits)[..., axis_indices[-1]]

    offsets = gather_codes(zero_points, block_coordinates) if zero_points else is_packed * 2.0 ** (bits - 1)
    factors = scales.expand(block_shape)[np.ix_(*block_coordinates)].allow_flush()
    y = _dequantize_codes(gather_codes(data, coordinates), factors, scales.make_constant(offsets)).allow_flush()
    y = y.replace_where(~is_in_range.reshape(-1, *[1] * (data.rank - 1 - gather_axis)), y.make_constant(0))
    return y.reshape([*shape[:gather_axis], *indices.shape, *shape[gather_axis + 1 :]])
