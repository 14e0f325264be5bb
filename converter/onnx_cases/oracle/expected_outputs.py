"""Conversion of the oracle's results to the expected outputs of a case."""

from collections.abc import Mapping

import numpy as np
import onnx

from onnx_cases import dtypes
from onnx_cases.case import AccuracyRule, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_cases.oracle.evaluate import evaluate_model
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.interval import ILLEGAL, IntervalTensor
from onnx_cases.oracle.values import UnknownValue, Value

INTERVAL_RULE = AccuracyRule("band")
ANY_SHAPE_RULE = AccuracyRule("open")


def compute_expected_outputs(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> list[ExpectedOutput]:
    """Return the expected outputs of `model` on `inputs`, or raise OracleUnsupportedError."""
    outputs, is_illegal = evaluate_model(model, inputs)
    return [
        make_expected_output(value_info, value, is_illegal)
        for value_info, value in zip(model.graph.output, outputs, strict=True)
    ]


def make_expected_output(value_info: onnx.ValueInfoProto, value: Value, is_illegal: bool = False) -> ExpectedOutput:
    """Convert `value` to the expected output for `value_info`. `is_illegal` flags every element."""
    name, illegal_flag = value_info.name, np.uint8(ILLEGAL * is_illegal)
    if isinstance(value, UnknownValue):
        dtype = dtypes.from_onnx(value_info.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)
        flags = np.array(value.undefined_flags | illegal_flag, np.uint8)
        return ExpectedOutput(name, dtype, (), np.zeros((), dtype), ANY_SHAPE_RULE, undefined_flags=flags)
    if not isinstance(value, IntervalTensor):
        raise OracleUnsupportedError(f"the output {name!r} is not a tensor")
    with np.errstate(all="ignore"):
        # A graph output, unlike an intermediate value, cannot be kept in a wider type.
        interval = (
            value.convert_to(value.dtype) if isinstance(value, FloatInterval) and not value.is_input_data else value
        )
        interval = interval.allow_conversion() if isinstance(interval, FloatInterval) else interval
        interval = interval.mark_undefined(True, ILLEGAL) if is_illegal else interval
        output = ExpectedOutput(
            name,
            interval.dtype,
            interval.shape,
            np.array(interval.to_array()),
            INTERVAL_RULE,
            undefined_flags=interval.undefined_flags,
        )
        if not interval.is_point and (interval.low < interval.high).any():
            output.bounds = np.array([interval.low, interval.high]).astype(interval.dtype)
    return output


def compute_informative_fraction(output: ExpectedOutput) -> float:
    """Return the fraction of `output` whose interval excludes a gross error, or 1 if empty."""
    if output.values is None or output.rule == ANY_SHAPE_RULE:
        return 0
    if not output.values.size:
        return 1
    if output.undefined_flags is None and output.bounds is None:
        return 1
    is_informative = np.ones(output.shape, np.bool_) if output.undefined_flags is None else output.undefined_flags == 0
    if output.bounds is not None:
        with np.errstate(all="ignore"):
            low, high = output.bounds.astype(np.float64)
            magnitudes = np.abs(output.values.astype(np.float64))
            finite = magnitudes[np.isfinite(magnitudes)]
            mean_magnitude = finite.sum() / max(finite.size, 1)
            # An integer that may be rounded either way is still limited to two values.
            step = int(dtypes.is_integer(output.dtype))
            is_informative &= ~(high - low > np.maximum(np.maximum(magnitudes, mean_magnitude) / 4, step or 2.0**-20))
    return np.count_nonzero(is_informative) / is_informative.size
