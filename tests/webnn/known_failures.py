"""Known runtime bugs on models that are valid and have WebNN's semantics.

The lowerings do not work around them, since they are real findings. The other runtime must give the
correct result.
"""

import numpy as np
import onnx

from onnx_cases import dtypes as t

ORT, REFERENCE = "ort-cpu", "reference"
_INTEGER_ARITHMETIC = ("pow", "reduceL1", "reduceProduct", "reduceSum", "reduceSumSquare")


def list_reliable_runtimes(name, arguments, expected, nodes):
    """Return the runtimes with no known bug on the call of `name` or on its model's `nodes`."""
    failing_runtimes = {*_find_call_failures(name, arguments, expected)}
    for node in nodes:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        failing_runtimes.update(_find_node_failures(node.op_type, attributes, arguments[0]))
    return [runtime for runtime in (ORT, REFERENCE) if runtime not in failing_runtimes]


def fix_output_type(runtime, name, result, dtype):
    """Cast `result` to `dtype` for the evaluator's reduceSumSquare, which returns 64-bit integers.

    Its values are correct, and it is needed because ONNX Runtime has no uint32 kernel.
    """
    return result.astype(dtype) if (runtime, name) == (REFERENCE, "reduceSumSquare") else result


def _find_call_failures(name, arguments, y):
    x = arguments[0]
    if name == "sigmoid" and x.dtype == t.FLOAT32 and (x < -2).any():
        yield ORT  # Its error is absolute, which is many ULP of a small result.
    if name in _INTEGER_ARITHMETIC and x.dtype == t.INT64:
        numbers = np.append(x, y).astype(float)
        if (abs(numbers) >= 2**53).any():
            yield ORT  # It computes in float64.
    if name in ("softsign", "reduceLogSumExp") and not x.ndim:
        yield REFERENCE  # It raises on a scalar.
    if name == "cast" and {x.dtype, y.dtype} == {t.INT4, t.UINT4}:
        yield REFERENCE  # It raises.
    if name == "quantizeLinear" and t.get_bit_width(y.dtype) < 32:
        with np.errstate(over="ignore"):
            if abs(x).max() / abs(arguments[1]).min() >= 2.0**31 - 2**10:
                yield REFERENCE  # The quotient wraps in int32 before it is saturated.


def _find_node_failures(op_type, attributes, x):
    if op_type in ("GRU", "LSTM"):
        default = [b"Sigmoid", b"Tanh"] + [b"Tanh"] * (op_type == "LSTM")
        if attributes["activations"][: len(default)] != default:
            yield REFERENCE  # It ignores `activations`.
        if x.dtype == t.FLOAT16:
            yield REFERENCE  # It rounds at every step, exceeding WebNN's tolerance.
        elif op_type == "GRU" and b"Sigmoid" in attributes["activations"]:
            yield ORT  # Its sigmoid saturates 2e-7 away from 0 and 1.
    if op_type == "ConvTranspose" and attributes["group"] > 1:
        yield REFERENCE  # It raises, or permutes the groups.
    if op_type in ("AveragePool", "LpPool", "MaxPool"):
        pads = attributes["pads"]
        if any(np.greater_equal(pads, attributes["kernel_shape"] * 2)):
            yield ORT  # It rejects the padding, though every window covers data.
        if op_type != "MaxPool":
            if attributes["ceil_mode"]:
                yield REFERENCE  # It shifts the windows by half of the last one's overhang.
        elif attributes["strides"] + attributes["dilations"] == [1] * 4:
            if pads[1] != pads[2]:
                yield REFERENCE  # It reads `pads` as a pair for each axis.
            if t.is_integer(x.dtype):
                yield REFERENCE  # It pads integers with NaN.
