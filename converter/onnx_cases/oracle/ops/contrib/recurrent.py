"""An LSTM with 8-bit weights, which quantises the other operand of each product as it runs."""

import functools
from collections.abc import Sequence

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.graph.schemas import CONTRIB_DOMAIN
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import UNSTABLE
from onnx_cases.oracle.ops.quantization import subtract_zero_point
from onnx_cases.oracle.ops.recurrent import Floats, lstm
from onnx_cases.oracle.registry import op

# Half a step of uint8, relative to the range, plus the rounding of the scale and of the quotient.
_UINT8_RELATIVE_ERROR = 1 / 510 + 2.0**-20


def _allow_quantization(x: FloatInterval, min_range: float = 0) -> FloatInterval:
    """Widen `x` by half a step of its whole range. Any subset that shares a scale has a smaller step."""
    if not x.tracks_bounds:
        return x
    radius = np.maximum(x.high.max(initial=0) - x.low.min(initial=0), min_range) * _UINT8_RELATIVE_ERROR
    return x.widen_absolute(zero_nonfinite(radius)).mark_undefined(~np.isfinite(radius), UNSTABLE)


def _dequantize_weights(weights: IntegerInterval, scale: FloatInterval, zero_point: IntegerInterval) -> FloatInterval:
    """Return `weights` in LSTM's layout. The parameters are per direction, or per direction and column."""
    shape = weights.shape[0], 1, -1
    return (subtract_zero_point(weights, zero_point.reshape(shape)) * scale.reshape(shape)).transpose(0, 2, 1)


@op("DynamicQuantizeLSTM", domain=CONTRIB_DOMAIN)
def dynamic_quantize_lstm(
    x: FloatInterval, w: IntegerInterval, r: IntegerInterval, b: FloatInterval | None, lengths: Array | None,
    initial_h: FloatInterval | None, initial_c: FloatInterval | None, peepholes: FloatInterval | None,
    w_scale: FloatInterval, w_zero_point: IntegerInterval, r_scale: FloatInterval, r_zero_point: IntegerInterval, *,
    activation_alpha: Floats = (), activation_beta: Floats = (), activations: Sequence[str] = (),
    clip: float | None = None, direction: str, hidden_size: int = 0, input_forget: int,
) -> tuple[FloatInterval, ...]:  # fmt: skip
    """The elements that share a scale are unspecified, so the expected value has no quantised activations."""
    if lengths is not None and activations:
        raise OracleUnsupportedError("the oracle supports sequence_lens only with the default activations")
    # The state of a finished sequence may still set the scale. It is the initial one, or within [-1, 1].
    max_state = 1 if initial_h is None else float(initial_h.get_magnitude().max(initial=1))
    widen_hidden = functools.partial(_allow_quantization, min_range=0 if lengths is None else 2 * max_state)
    return lstm(
        _allow_quantization(x), _dequantize_weights(w, w_scale, w_zero_point),
        _dequantize_weights(r, r_scale, r_zero_point), b, lengths, initial_h, initial_c, peepholes,
        activation_alpha=activation_alpha, activation_beta=activation_beta, activations=activations, clip=clip,
        direction=direction, hidden_size=hidden_size, input_forget=input_forget, widen_hidden=widen_hidden,
    )  # fmt: skip
