"""Size-dependent bugs that also need a particular attribute, type, layout or second size."""

import numpy as np

from mutants.effects import fill_remainder, fill_tail, wrap_index, wrap_offset
from mutants.size_dependent import plant


@plant("Gemm", "the packing of a transposed A with K over 256 omits the terms after a multiple of 4")
def pack_transposed_a(c):
    if c.get_attribute("transA") and len(c.x) > 256:
        return c.recompute({0: fill_remainder(c.x, 0, 4)})


@plant("MatMul", "a batch over 1,024 is split into chunks that all read the first chunk of B")
def reuse_first_chunk(c):
    return c.recompute({1: wrap_index(c.inputs[1], 0, 1024)}) if c.inputs[1].ndim > 2 else None


@plant("Conv", "with a stride of 2, the last column of an output wider than 1,024 is not written")
def omit_strided_column(c):
    if c.get_attribute("strides", [1])[-1] == 2 and c.y.shape[-1] > 1024:
        return fill_tail(c.y, -1, -1)


@plant("Conv", "the 3-D kernel for over 256 slices omits the last slice")
def omit_last_slice(c):
    return fill_tail(c.y, 2, -1) if c.y.ndim == 5 and c.y.shape[2] > 256 else None


@plant("QLinearConv", "per-channel scales wrap after 256 filters")
def wrap_filter_scales(c):
    return c.recompute({4: wrap_offset(c.inputs[4], 256)}) if c.inputs[4].size > 256 else None


@plant("ReduceSum", "the column reduction of over 4,096 rows omits the rows after a multiple of 8")
def omit_last_rows(c):
    if c.x.ndim > 1 and c.x.shape[-2] > 4096 and c.y.size * c.x.shape[-2] == c.x.size:
        return c.recompute({0: fill_remainder(c.x, -2, 8)})


@plant("ReduceMin", "the int8 kernel for over 1,024 terms compares as unsigned")
def compare_unsigned(c):
    if c.x.dtype == np.int8 and c.x.size // c.y.size > 1024:
        return c.recompute({0: c.x.view(np.uint8)}).view(np.int8)


@plant("ReduceMax", "the partial maxima of over 4,096 terms start at 0")
def start_at_zero(c):
    return np.maximum(c.y, np.zeros_like(c.y)) if c.x.size // c.y.size > 4096 else None


@plant("CumSum", "a reverse scan of over 1,024 elements adds no carry between blocks")
def lose_reverse_carry(c):
    if c.get_attribute("reverse") and c.x.shape[axis := c.inputs[1].item()] > 1024:
        np.moveaxis(c.y, axis, 0)[:1024] = np.moveaxis(c.recompute({0: fill_tail(c.x, axis, 1024)}), axis, 0)[:1024]
        return c.y


@plant("Softmax", "the float32 kernel for rows over 4,096 does not subtract the maximum")
def skip_maximum(c):
    if c.x.dtype == np.float32 and c.x.shape[c.get_axis()] > 4096:
        return np.exp(c.x) / np.exp(c.x).sum(c.get_axis(), keepdims=True)


@plant("Gather", "the path for over 1,024 indices treats a negative index as 0")
def clamp_negative_indices(c):
    return c.recompute({1: np.maximum(c.inputs[1], 0)}) if c.inputs[1].size > 1024 else None


@plant("Add Equal", "the int64 kernel for over 4,096 elements uses 32-bit lanes")
def narrow_lanes(c):
    if c.x.dtype == np.int64 and c.y.size > 4096:
        return c.recompute({0: c.x.astype(np.int32).astype(np.int64)})


@plant("Relu Sqrt", "the vector loop for over 4,096 elements turns an infinity into 0")
def lose_infinity(c):
    return np.where(np.isposinf(c.y), np.zeros_like(c.y), c.y) if c.y.size > 4096 else None


@plant("Mul", "a scalar first operand of over 65,536 products is read as 1")
def ignore_first_scalar(c):
    return c.recompute({0: np.ones_like(c.x)}) if c.x.size == 1 and c.y.size > 65536 else None


@plant("Where", "a broadcast condition of over 1,024 elements wraps")
def wrap_condition(c):
    return c.recompute({0: wrap_offset(c.x, 1024)}) if 1024 < c.x.size < c.y.size else None


@plant("Split", "over 256 columns, uneven chunks are copied in units of 4")
def copy_in_units(c):
    if c.get_axis(0) == c.x.ndim - 1 and c.x.shape[-1] > 256:
        return fill_remainder(c.y, -1, 4)


@plant("Slice", "a negative step on an axis over 32,767 overflows its start")
def overflow_start(c):
    if len(c.inputs) > 4 and (c.inputs[4] < 0).any() and max(c.x.shape) > 32767:
        return wrap_offset(c.y, 32767)


@plant("AveragePool", "with count_include_pad, the path for over 256 channels divides as without it")
def ignore_padding_count(c):
    return c.recompute({}, count_include_pad=0) if c.x.shape[1] > 256 else None


@plant("Attention", "a mask for over 1,024 keys is read with a wrapped column")
def wrap_mask(c):
    if len(c.inputs) > 3 and c.inputs[3] is not None and c.inputs[3].shape[-1] > 1024:
        return c.recompute({3: wrap_index(c.inputs[3], -1, 1024)})


@plant("Attention", "a past of over 1,024 keys is appended to at a wrapped offset")
def wrap_past(c):
    if len(c.inputs) > 5 and c.inputs[5] is not None and c.inputs[5].shape[2] > 1024:
        return c.recompute({i: wrap_index(c.inputs[i], 2, 1024) for i in (4, 5)})
