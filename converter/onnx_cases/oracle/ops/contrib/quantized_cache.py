"""The integer formats of GroupQueryAttention's key-value cache."""

from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.oracle.casts import cast_to_integer
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.ops.contrib.block_quantized import unpack_bits
from onnx_cases.oracle.registry import require_exact_value

_STORAGE_TYPES = {8: dtypes.INT8, 4: dtypes.UINT8}
# A 4-bit code is stored with this offset.
_INT4_OFFSET = 8


class CacheFormat(NamedTuple):
    """Symmetric quantisation to `bit_width` bits. `scale` broadcasts to [batch, head, time, size]."""

    bit_width: int
    scale: FloatInterval

    def _compute_codes(self, x: FloatInterval) -> FloatInterval:
        limit = 2 ** (self.bit_width - 1)
        # The bounds of the quotient cover both ways of rounding a tie.
        return (x.promote_to_float32() / self.scale).map_increasing(lambda a: np.clip(np.rint(a), -limit, limit - 1))

    def _scale_codes(self, codes: FloatInterval, dtype: DType) -> FloatInterval:
        return (codes * self.scale).with_dtype(dtype).add_roundoff()

    def decode(self, cache: IntervalTensor, dtype: DType) -> FloatInterval:
        """Return the values of `cache` in `dtype`."""
        stored = require_exact_value(cache)
        codes = unpack_bits(stored, 4) - _INT4_OFFSET if self.bit_width == 4 else stored
        return self._scale_codes(self.scale.make_constant(codes), dtype)

    def round_trip(self, x: FloatInterval) -> FloatInterval:
        """Return the values that the cache holds after `x` is written to it."""
        return self._scale_codes(self._compute_codes(x), x.dtype).mark_undefined(~np.isfinite(x.value))

    def encode(self, x: FloatInterval) -> IntervalTensor:
        """Return the cache that holds `x`."""
        codes = self._compute_codes(x)
        if self.bit_width == 4:
            pack = codes[..., ::2].map_monotonic
            codes = pack(lambda low, high: low + _INT4_OFFSET + 16 * (high + _INT4_OFFSET), codes[..., 1::2])
        return cast_to_integer(codes, _STORAGE_TYPES[self.bit_width])


def get_cache_format(
    quant_type: str, bit_width: int, scale: FloatInterval | None, past: IntervalTensor | None, dtype: DType
) -> CacheFormat | None:
    """Return the format of the cache `past`, or None if it holds floats of `dtype`."""
    if quant_type == "NONE" and not (bit_width or scale or (past and past.dtype != dtype)):
        return None
    if (
        quant_type not in ("PER_TENSOR", "PER_CHANNEL")
        or not past
        or (bit_width, past.dtype) not in _STORAGE_TYPES.items()
    ):
        raise OracleUnsupportedError("the oracle supports a quantised past only in int8, or in 4 bits as uint8")
    if scale is None or (quant_type == "PER_TENSOR" and scale.value.size != 1) or not (scale.value > 0).all():
        raise UndefinedBehaviorError(f"a {quant_type} cache requires a positive scale of that granularity")
    return CacheFormat(bit_width, scale.reshape([past.shape[1], 1, -1] if quant_type == "PER_CHANNEL" else []))
