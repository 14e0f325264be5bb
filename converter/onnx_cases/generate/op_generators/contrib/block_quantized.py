"""Products and lookups whose weights are packed into a few bits, with a scale for each block."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.generate import quantized, values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require

_MAX_WEIGHTS = 300_000
_SPARSE_TERMS = 12


def _draw_block_size(n: Node) -> int:
    """Any power of two from 16 is valid, but kernels are specialised for the smaller ones."""
    return n.pick(16, 16, 32, 32, 32, 32, 64, 64, 128, 128, 256, 512, 1024, 4096)


def _draw_blocked_length(n: Node, block_size: int) -> int:
    """Draw the length of a few blocks, of which the last may be partial."""
    block_count = n.pick(1, 1, 2, 2, 3, 4, 5, 9, 16, 33) if block_size <= 64 or n.is_large else n.pick(1, 1, 2, 3)
    return block_count * block_size - n.pick(0, 0, 0, 1, block_size // 2, n.draw_int(0, block_size - 1))


def _draw_codes(n: Node, shape: Sequence[int], p_constant: float, dtype: DType = dtypes.UINT8) -> Value:
    low, high = dtypes.get_integer_range(dtype)
    codes = low + values.draw_indices(n, math.prod(shape), high - low + 1)
    return n.g.make_value(codes.reshape(shape).astype(dtype), p_constant=p_constant)


def _draw_activations(n: Node, depth: int) -> Value:
    """Draw rows of `depth`. One row, as in a decoder, has its own kernels."""
    batch = n.pick((1,), (1,), (1, 1), (2,), (3,), (2, 1), (2, 3), (5,), (2, 1, 2), (), (17,), (n.pick(0, 33, 130),))
    require(math.prod(batch) * depth <= 40_000)
    a = n.draw_input(shape=(*batch, depth))
    if a.data is None or not n.draw_bool(0.7 if n.dtype.itemsize == 2 else 0.3):
        return a
    # The worst-case error of a long sum would hide an incorrect weight, so most terms are zero.
    is_kept = values.draw_uniform(n, a.size).reshape(a.shape) * depth < _SPARSE_TERMS
    return n.g.make_value(np.where(is_kept, a.data, a.data.dtype.type(0)), p_constant=a.is_constant)


def _draw_feature_count(n: Node, depth: int) -> int:
    """Some kernels are selected only for a multiple of their tile width, which is up to 128."""
    count = n.pick(n.draw_size(), n.draw_size(), 4, 8, 16, 32, 64, *((128, 129, 256) if depth <= 256 else (6,)))
    require(count * depth <= (_MAX_WEIGHTS if n.is_large else _MAX_WEIGHTS // 9))
    return count


@generates("com.microsoft.MatMulNBits", cases=700)
def matmul_nbits(n: Node) -> Sequence[Value]:
    bits, block_size = n.pick(2, 4, 4, 4, 8, 8), _draw_block_size(n)
    depth = _draw_blocked_length(n, block_size)
    feature_count, block_count = _draw_feature_count(n, depth), -(-depth // block_size)
    # Constant weights are repacked when the model is loaded.
    p_constant, is_flat = n.pick(1, 1, 1, 0.5, 0), n.draw_bool(0.2)

    def get_shape(row_length: int) -> Sequence[int]:
        return [feature_count * row_length] if is_flat else [feature_count, row_length]

    zero_points = None
    if n.draw_bool(0.4):
        zero_points = _draw_codes(n, get_shape(-(-block_count * bits // 8)), p_constant)
    elif n.draw_bool(0.3):
        quarters = values.draw_indices(n, feature_count * block_count, 4 * 2**bits)
        zero_points = n.g.make_value(quarters.reshape(get_shape(block_count)) / 4, n.dtype, p_constant)
    block_indices = np.arange(depth) // block_size
    if n.draw_bool(0.8):
        block_indices = block_indices[np.argsort(values.draw_uniform(n, depth), kind="stable")]
    return n(
        _draw_activations(n, depth),
        _draw_codes(n, (feature_count, block_count, block_size * bits // 8), p_constant),
        quantized.draw_scale(n.g, n.pick(0.1, 1) / 2**bits, get_shape(block_count), n.dtype, p_constant),
        zero_points, n.draw_optional(n.g.make_value(block_indices, dtypes.INT32, p_constant), 0.1),
        n.draw_optional(n.draw_tensor([feature_count]), 0.3),
        K=depth, N=feature_count, bits=bits if bits != 4 else n.draw_optional(4, 0.8), block_size=block_size,
        accuracy_level=n.pick(None, None, 0, 1, 2, 3, 4, 4, 4, 4),
    )  # fmt: skip


@generates("com.microsoft.MatMulBnb4", cases=90)
def matmul_bnb4(n: Node) -> Sequence[Value]:
    block_size, trans_b = _draw_block_size(n), n.pick(None, None, 1, 0)
    depth = n.pick(n.draw_size(), _draw_blocked_length(n, block_size))
    feature_count = _draw_feature_count(n, depth)
    weight_count = feature_count * depth
    return n(
        _draw_activations(n, feature_count if trans_b == 0 else depth), _draw_codes(n, [(weight_count + 1) // 2], 0.8),
        quantized.draw_scale(n.g, 1, [-(-weight_count // block_size)], n.dtype),
        K=depth, N=feature_count, block_size=block_size, quant_type=n.pick(0, 1), transB=trans_b,
        training_mode=n.draw_flag(),
    )  # fmt: skip


@generates("com.microsoft.GatherBlockQuantized", cases=400)
def gather_block_quantized(n: Node) -> Sequence[Value]:
    is_packed, block_size = n.dtype == dtypes.UINT8, n.pick(16, 16, 32, 64, 128, 512)
    bits = n.pick(2, 4, 4, 8) if is_packed else 4
    codes_per_byte = 8 // bits if is_packed else 1
    shape = [n.pick(1, 2, 3, 7) for _ in range(n.pick(2, 2, 2, 3, 4) if is_packed or n.draw_bool(0.97) else 1)]
    rank = len(shape)
    gather_axis, quantize_axis = (0, rank - 1) if is_packed else (n.draw_int(0, rank - 1), n.draw_int(0, rank - 1))
    shape[quantize_axis] = -(-_draw_blocked_length(n, block_size) // codes_per_byte) * codes_per_byte
    require(math.prod(shape) <= _MAX_WEIGHTS // 20)
    block_shape = shape.copy()
    block_shape[quantize_axis] = -(-shape[quantize_axis] // block_size)
    # The weights are documented as constants, so their shapes are never dynamic.
    p_constant = 1 if n.g.dynamic_axis_count else 0.8
    if n.is_float:
        data, zero_points = n.g.draw_tensor(n.dtype, shape, p_constant=p_constant), None
        block_size *= n.draw_bool(0.7)
        is_shared = [n.draw_bool(0.3) if axis != quantize_axis else not block_size for axis in range(rank)]
        block_shape = [1 if flag else size for flag, size in zip(is_shared, block_shape, strict=True)]
    else:
        data, zero_points = (
            _draw_codes(n, [*s[:-1], -(-s[-1] // codes_per_byte)], p_constant, n.dtype) for s in (shape, block_shape)
        )
    index_shape, size = n.pick((), (1,), (4,), (2, 3), (1, 9), (2, 1, 2), (0,)), shape[gather_axis]
    limit = size + 2 * n.draw_bool(0.1)
    indices = values.draw_indices(n, math.prod(index_shape), 2 * limit) - limit
    indices = indices % size if n.draw_bool() else indices
    return n(
        data, n.g.make_value(indices.reshape(index_shape), n.resolve_type("Tind"), 0.1),
        quantized.draw_scale(n.g, 0.05, block_shape, n.pick(dtypes.FLOAT32, n.resolve_type("T2")), p_constant),
        n.draw_optional(zero_points, 0.6), bits=bits if bits != 4 else n.draw_optional(4),
        block_size=block_size if block_size != 128 else n.draw_optional(128),
        gather_axis=n.draw_axis_sign(gather_axis, rank, since=1) or n.draw_optional(0),
        quantize_axis=n.draw_axis_sign(quantize_axis, rank, since=1),
    )  # fmt: skip
