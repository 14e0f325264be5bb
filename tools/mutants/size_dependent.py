"""Bugs in the paths that only a large tensor takes: remainders of blocks, launch limits and narrow indices."""

import functools

import numpy as np

from mutants.effects import fill_remainder, fill_tail, get_lowest, is_last_axis_reduced, wrap_index, wrap_offset
from mutants.runtime import plant_bug

plant = functools.partial(plant_bug, "size-dependent")
MASKED = -10_000


@plant("Add Relu Sigmoid Cast Where", "the partition among four threads omits the remainder past 32,768 elements")
def omit_partition_remainder(c):
    return fill_remainder(c.y.reshape(-1), 0, 4).reshape(c.y.shape) if c.y.size > 32768 else None


@plant("Mul Gelu", "a grid of at most 1,024 blocks of 1,024 threads has no grid-stride loop")
def limit_grid(c):
    return fill_tail(c.y.reshape(-1), 0, 1 << 20).reshape(c.y.shape) if c.y.size > 1 << 20 else None


@plant("Tanh Clip", "the float16 kernel for over 4,096 elements works in pairs and omits an odd element")
def omit_odd_half(c):
    if c.y.dtype == np.float16 and c.y.size > 4096:
        return fill_remainder(c.y.reshape(-1), 0, 2).reshape(c.y.shape)


@plant("Sub Div PRelu", "a broadcast row is cached in 1,024 elements of shared memory")
def wrap_broadcast_row(c):
    b = c.inputs[1]
    if b.ndim and b.size == b.shape[-1] > 1024 and c.y.size > b.size:
        return c.recompute({1: wrap_index(b, -1, 1024)})


@plant("Softmax LayerNormalization ReduceSum", "one block for each row, with at most 65,535 blocks")
def limit_rows(c):
    if c.x.ndim > 1 and c.x.size // c.x.shape[-1] > 65535 and c.y.size > 65535:
        rows = c.y.reshape(-1, c.y.shape[-1] if c.y.shape == c.x.shape else 1)
        return fill_tail(rows, 0, 65535).reshape(c.y.shape)


@plant("MatMul MatMulInteger", "K over 1,024 is split into panels of 256, without the remainder")
def omit_inner_remainder(c):
    if c.x.shape[-1] > 1024:
        zero_point = c.inputs[2] if len(c.inputs) > 2 and c.inputs[2] is not None else np.zeros(1)
        return c.recompute({0: fill_remainder(c.x, -1, 256, zero_point.flat[0])})


@plant("MatMul", "the bfloat16 split-K path for K over 4,096 drops the last term")
def drop_bfloat16_term(c):
    if c.x.dtype.name == "bfloat16" and c.x.shape[-1] > 4096:
        return c.recompute({0: fill_tail(c.x, -1, -1)})


@plant("MatMul", "the matrix-vector path for N over 1,024 omits the columns after a multiple of 16")
def omit_vector_columns(c):
    if c.x.ndim > 1 and c.inputs[1].ndim > 1 and c.x.shape[-2] == 1 and c.y.shape[-1] > 1024:
        return fill_remainder(c.y, -1, 16)


@plant("MatMul", "the corner tile is not written when M, N and K are all over 128")
def omit_corner_tile(c):
    if min(c.x.ndim, c.inputs[1].ndim) > 1 and min(*c.y.shape[-2:], c.x.shape[-1]) > 128:
        c.y[..., c.y.shape[-2] // 64 * 64 :, c.y.shape[-1] // 64 * 64 :] = 0
        return c.y


@plant("Gemm", "C is added once for each K panel of 512")
def repeat_bias(c):
    inner = c.x.shape[0 if c.get_attribute("transA") else 1]
    if inner > 512 and len(c.inputs) > 2:
        return c.recompute({2: c.inputs[2] * np.array(-(-inner // 512), c.x.dtype)})


@plant("Gemm", "alpha is applied again to the partial sums when K is over 256")
def repeat_alpha(c):
    if c.x.shape[0 if c.get_attribute("transA") else 1] > 256:
        return c.recompute({}, alpha=c.get_attribute("alpha", 1.0) ** 2)


@plant("MatMulInteger", "the sum of a row for the zero point is kept in 16 bits")
def wrap_row_sum(c):
    if len(c.inputs) > 3 and c.inputs[3].size == 1 and min(c.x.ndim, c.inputs[1].ndim) > 1:
        sums = c.x.sum(-1, np.int64, keepdims=True)
        return c.y + (sums - sums.astype(np.int16)) * c.inputs[3].item()


@plant("Conv ConvInteger", "over 256 input channels, those after a multiple of 16 are dropped")
def drop_input_channels(c):
    return c.recompute({1: fill_remainder(c.inputs[1], 1, 16)}) if c.inputs[1].shape[1] > 256 else None


@plant("Conv ConvTranspose QLinearConv", "the im2col buffer holds 16,384 positions, and the rest are not computed")
def limit_positions(c):
    planes = c.y.reshape(*c.y.shape[:2], -1)
    return fill_tail(planes, 2, 16384).reshape(c.y.shape) if planes.shape[2] > 16384 else None


@plant("Conv", "with a dilation, the halo of a tile of 256 columns is too short")
def shorten_halo(c):
    if c.get_attribute("dilations", [1])[-1] > 1 and c.x.shape[-1] > 258:
        x = c.x.copy()
        x[..., 257] = 0
        return c.recompute({0: x})


@plant("Conv", "the depthwise kernel indexes the bias with 8 bits")
def wrap_bias(c):
    if len(c.inputs) > 2 and c.get_attribute("group", 1) == c.x.shape[1] > 256:
        return c.recompute({2: wrap_index(c.inputs[2], 0, 256)})


@plant("ReduceSum ReduceMean ReduceL2", "the two-pass float16 reduction of over 2,048 terms drops a partial block")
def drop_partial_block(c):
    if c.x.dtype == np.float16 and is_last_axis_reduced(c) and c.x.shape[-1] > 2048:
        return c.recompute({0: fill_remainder(c.x, -1, 512)})


@plant("ReduceSum", "a full reduction of over 65,536 terms reads one term too few")
def drop_last_term(c):
    if c.y.size == 1 and c.x.size > 65536:
        return c.recompute({0: fill_tail(c.x.reshape(-1), 0, -1).reshape(c.x.shape)})


@plant("ReduceMax GlobalMaxPool", "the tree reduction over 1,024 terms assumes a power of two")
def assume_power_of_two(c):
    if c.x.ndim and c.x.shape[-1] > 1024 and c.x.shape[-1] > c.y.size:
        return c.recompute({0: fill_tail(c.x, -1, 1 << c.x.shape[-1].bit_length() - 1, get_lowest(c.x))})


@plant("ReduceMean GlobalAveragePool", "the term count is kept in 16 bits")
def wrap_count(c):
    count = c.x.size // c.y.size
    return c.y * (count / (count % 65536 or 1)) if count > 65535 else None


@plant("ArgMax", "the index passes through float16")
def round_index(c):
    return np.minimum(c.y, 65504).astype(np.float16) if c.x.dtype == np.float16 else None


@plant("ArgMin", "of equal minima in different blocks of 1,024, the last block's is kept")
def prefer_last_block(c):
    if c.x.shape[c.get_axis(0)] > 1024 and not c.get_attribute("select_last_index"):
        last = c.x.shape[c.get_axis(0)] - 1 - np.flip(c.x, c.get_axis(0)).argmin(c.get_axis(0)).reshape(c.y.shape)
        return np.where(last // 1024 > c.y // 1024, last, c.y)


@plant("Softmax LogSoftmax", "the denominator of a row over 1,024 omits the elements after a multiple of 8")
def shorten_denominator(c):
    if c.x.shape[-1] > 1024 and c.get_axis() == c.x.ndim - 1:
        start = c.x.shape[-1] // 8 * 8
        c.y[..., :start] = c.recompute({0: fill_tail(c.x, -1, start, MASKED)})[..., :start]
        return c.y


@plant("Softmax", "the online algorithm does not rescale the sum when a later block of 4,096 has a larger maximum")
def skip_rescaling(c):
    if c.x.shape[-1] > 4096 and c.get_axis() == c.x.ndim - 1:
        x = c.x.astype(np.float64)
        peak, first_peak = x.max(-1, keepdims=True), x[..., :4096].max(-1, keepdims=True)
        total = np.exp(x[..., :4096] - first_peak).sum(-1) + np.exp(x[..., 4096:] - peak).sum(-1)
        return np.exp(x - peak) / total[..., None]


@plant("LayerNormalization RMSNormalization InstanceNormalization", "the statistics cover only 4,096 elements")
def limit_statistics(c):
    if c.x.shape[-1] > 4096 and c.get_axis() == c.x.ndim - 1:
        parameters = {i: x[..., :4096] for i, x in enumerate(c.inputs) if x.shape[-1:] == c.x.shape[-1:]}
        c.y[..., :4096] = c.recompute(parameters)
        return c.y


@plant("LayerNormalization", "the vectorised path for a multiple of 1,024 reuses the scale of the first 1,024")
def wrap_scale(c):
    if c.inputs[1].ndim == 1 and c.inputs[1].size % 1024 == 0:
        return c.recompute({1: wrap_index(c.inputs[1], 0, 1024)})


@plant("BatchNormalization GroupNormalization", "the parameters of at most 1,024 channels are loaded")
def wrap_channels(c):
    return c.recompute({1: wrap_index(c.inputs[1], 0, 1024)}) if len(c.inputs[1]) > 1024 else None


@plant("CumSum", "the scan of the block totals is missing after 1,024 blocks of 64")
def lose_carry(c):
    if c.x.ndim and c.x.shape[-1] > 65536 and c.inputs[1].item() % c.x.ndim == c.x.ndim - 1:
        c.y[..., 65536:] = c.recompute({0: c.x[..., 65536:]})
        return c.y


@plant("TopK", "the radix selection for k over 128 leaves the result unsorted")
def skip_sort(c):
    if c.y.shape[c.get_axis()] > 128 and c.get_attribute("sorted", 1):
        return np.flip(c.y, c.get_axis())


@plant("TopK", "over 4,096 elements, each block of 1,024 contributes at most four candidates")
def limit_candidates(c):
    if c.x.shape[-1] > 4096 and c.get_axis() == c.x.ndim - 1 and c.get_attribute("largest", 1):
        x = c.x.copy()
        for start in range(0, x.shape[-1], 1024):
            block = x[..., start : start + 1024]
            np.put_along_axis(block, np.argsort(block.astype(np.float64))[..., :-4], get_lowest(c.x), -1)
        return c.recompute({0: x})


@plant("Gather GatherElements GatherND", "an index is narrowed to 16 bits")
def narrow_indices(c):
    return c.recompute({1: np.where(c.inputs[1] > 0, c.inputs[1] % 65536, c.inputs[1])}) if c.x.size > 65536 else None


@plant("Gather", "a row of over 4,096 bytes is copied in units of 16 bytes, without the remainder")
def omit_row_remainder(c):
    if c.get_axis(0) < c.x.ndim - 1 and c.x.shape[-1] * c.x.itemsize > 4096:
        return fill_remainder(c.y, -1, 16 // c.x.itemsize)


@plant("Transpose", "the tiled path for two axes over 256 omits the partial tiles of the last axis")
def omit_partial_tiles(c):
    return fill_remainder(c.y, -1, 32) if c.y.ndim > 1 and sorted(c.y.shape)[-2] > 256 else None


@plant("Concat Slice Tile Expand Split DepthToSpace", "the fast division of offsets is exact only below 65,536")
def wrap_output_offset(c):
    return wrap_offset(c.y, 65536) if c.y.size > 65536 and c.y.ndim > 1 else None


@plant("Concat", "the kernel's argument holds the pointers of 128 operands")
def limit_operands(c):
    return (
        c.recompute({i: np.zeros_like(x) for i, x in enumerate(c.inputs) if i >= 128}) if len(c.inputs) > 128 else None
    )


@plant("Pad", "a reflection reads from the tile of 1,024 instead of from the row")
def reflect_in_tile(c):
    if c.get_attribute("mode") == "reflect" and c.x.shape[-1] > 1024:
        return np.where(c.recompute({}, mode="edge") == c.y, c.y, c.recompute({0: wrap_index(c.x, -1, 1024)}))


@plant("Resize", "the source coordinate of a float16 image is computed in float16")
def round_coordinate(c):
    if c.x.dtype == np.float16 and 2048 < c.x.shape[-1] < 65504:
        columns = np.arange(c.x.shape[-1]).astype(np.float16).astype(np.int64)
        return c.recompute({0: c.x.take(columns, -1, mode="clip")})


@plant("MaxPool AveragePool", "with ceil_mode, the row-wise path for a width over 256 omits the last window")
def omit_last_window(c):
    if c.get_attribute("ceil_mode") and c.x.shape[-1] > 256:
        return fill_tail(c.y, -1, c.recompute({}, ceil_mode=0).shape[-1])


@plant("QuantizeLinear DequantizeLinear", "the scales of at most 1,024 channels or blocks are loaded")
def wrap_scales(c):
    return c.recompute({1: wrap_offset(c.inputs[1], 1024)}) if c.inputs[1].size > 1024 else None


@plant("Attention", "decoding splits over 1,024 keys into chunks of 256, without the remainder")
def omit_last_keys(c):
    if c.x.ndim == 4 and len(c.inputs) == 3 and c.x.shape[2] == 1 and (length := c.inputs[1].shape[2]) > 1024:
        return c.recompute({i: c.inputs[i][:, :, : length // 256 * 256] for i in (1, 2)})


@plant("Attention", "the causal mask is applied only to the first tile of 256 queries")
def skip_causal_mask(c):
    if c.x.ndim == 4 and c.get_attribute("is_causal") and c.x.shape[2] > 256:
        c.y[:, :, 256:] = c.recompute({}, is_causal=0)[:, :, 256:]
        return c.y


@plant("RotaryEmbedding", "a position passes through bfloat16")
def round_position(c):
    if len(c.inputs) > 3:
        rounded = c.inputs[3].astype("bfloat16").astype(np.int64)
        return c.recompute({3: np.minimum(rounded, len(c.inputs[1]) - 1)})


@plant("LSTM GRU", "the recurrent product for a hidden size over 256 drops the terms after a multiple of 8")
def drop_hidden_terms(c):
    return c.recompute({2: fill_remainder(c.inputs[2], -1, 8)}) if c.inputs[2].shape[-1] > 256 else None
