"""Operators that pack small integer codes into words, and unpack them."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, Shape
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.ops.packing import pack

_GROUPINGS = (
    (3, 5), (3, 1), (3, 20), (3, 39), (5, 3), (10, 3), (6, 12), (2, 62), (255, 7), (256, 4),
)  # fmt: skip
# The bytes per block of each DequantizePacked format, keyed by elements per block.
_FORMATS = {
    32: {
        "q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18,
        "mxfp4": 17,
    },
    64: {"nvfp4": 36, "q2_0": 18},
    128: {"q1_0": 18},
    256: {
        "q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292,
        "iq2_xxs": 66, "iq2_xs": 74, "iq3_xxs": 98, "iq1_s": 50, "iq3_s": 110, "iq2_s": 82,
        "iq4_xs": 136, "iq1_m": 56, "tq1_0": 54, "tq2_0": 66,
    },
}  # fmt: skip


def _draw_codes(n: Node) -> tuple[Array, int | None, dict[str, int]]:
    """Draw codes, the packing axis and the packing attributes."""
    require(not n.supplied)
    shape: Shape = n.draw_shape(1, 4)
    if n.draw_bool(0.6):
        radix = 2 ** (bits := n.draw_int(1, 8))
        grouping = {"bits": bits}
    else:
        radix, size = n.pick_from(_GROUPINGS)
        grouping = {"radix": radix, "group_size": size}
    codes = values.draw_indices(n, math.prod(shape), radix) if n.draw_bool(0.9) else np.full(shape, radix - 1)
    return (codes.astype(np.uint8).reshape(shape), n.draw_optional(n.draw_axis(len(shape)), 0.7), grouping)


@generates("Pack", cases=30)
def pack_codes(n: Node) -> Sequence[Value]:
    codes, axis, grouping = _draw_codes(n)
    output_type = n.draw_optional(n.dtype) if n.dtype == dtypes.UINT8 else n.dtype
    return n(
        n.g.make_value(codes, p_constant=0.1), axis=axis, output_type=output_type, outputs=1,
        **grouping,
    )  # fmt: skip


@generates("Unpack", cases=30)
def unpack_codes(n: Node) -> Sequence[Value]:
    codes, axis, grouping = _draw_codes(n)
    pack_axis = -1 if axis is None else axis
    words = pack(IntegerInterval(codes.dtype, codes), axis=pack_axis, output_type=dtypes.to_onnx(n.dtype), **grouping)
    x = n.g.make_value(words.to_array(), p_constant=0.1)
    return n(x, count=codes.shape[pack_axis], axis=axis, outputs=1, **grouping)


@generates("DequantizePacked", cases=54)
def dequantize_packed(n: Node) -> Sequence[Value]:
    require(not n.supplied)
    options = [(name, b, size) for b, sizes in _FORMATS.items() for name, size in sizes.items()]
    name, elements, size = n.pick_from(options)
    *leading_sizes, blocks = n.pick((1,), (2,), (2, 1), (1, 2, 1), (0, 1))
    payload = values.draw_indices(n, math.prod(leading_sizes) * blocks * size, 256)
    return n(
        n.g.make_value(payload, dtypes.UINT8), format=f"gguf:{name}",
        shape=[*leading_sizes, blocks * elements],
        output_dtype=n.draw_optional(n.dtype) if n.dtype == dtypes.FLOAT32 else n.dtype,
    )  # fmt: skip
