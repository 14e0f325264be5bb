"""Checks for errors in a test itself, for which no runtime is blamed."""

from collections.abc import Mapping

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.lowering.builder import Value
from onnx_cases.webnn.graph import Call, Tensor


def find_violation(call: Call, data: Mapping[Value, Array]) -> str | None:
    """Return the reason if WebNN defines no result for the operands of `call`.

    `data` maps the graph's inputs to their values; intermediate operands are not checked.
    """
    match call.name, call.arguments:
        case "cast", {"x": x} if x in data and x.is_float:
            (result,) = call.results.values()
            if dtypes.is_integer(result.dtype):
                type_min, type_max = dtypes.get_integer_range(result.dtype)
                truncated = np.trunc(data[x].astype(np.float64))
                if not ((truncated >= float(type_min)) & (truncated < float(type_max + 1))).all():
                    return f"WebNN leaves the cast of a float outside {result.dtype.name} undefined"
        case "div", {"b": b} if b in data and dtypes.is_integer(b.dtype):
            if not data[b].astype(np.bool_).all():
                return "WebNN defines no result for an integer divided by zero"
        case (("quantizeLinear" | "dequantizeLinear"), {"scale": scale}) if scale in data:
            # The specification also forbids negative scales, but the tests of 2025 use them.
            if not data[scale].all():
                return f"WebNN requires the scale of {call.name} to be nonzero"
    return None


def find_impossible_output(call: Call, data: Mapping[Value, Array], expected: Mapping[Value, Tensor]) -> str | None:
    """Return the reason if no window over `data` can give the pooling result in `expected`."""
    x, result = call.arguments.get("x"), next(iter(call.results.values()))
    if not (call.name.endswith("Pool2d") and x and x in data and result in expected):
        return None
    # No window's mean, maximum or L2 norm exceeds the L2 norm of the entire input.
    norm = np.sqrt(np.square(data[x].astype(np.float64)).mean() * x.size)
    magnitudes = np.abs(expected[result].raw_values.astype(np.float64))
    # The factor of 2 covers any rounding error.
    if (outliers := magnitudes[np.isfinite(magnitudes) & (magnitudes > 2 * norm)]).size:
        return (
            f"the test expects a result of magnitude {outliers.max():g} for {call.name}, "
            f"but the L2 norm of the entire input is only {norm:g}"
        )
    return None
