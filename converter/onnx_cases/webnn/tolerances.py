"""Upstream's default tolerances, for JSON cases that specify none. Scripts define their own."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec

from onnx_cases import dtypes
from onnx_cases.case import AccuracyRule
from onnx_cases.dtypes import DType
from onnx_cases.webnn.graph import Call, Tolerance

type _Arguments = Mapping[str, Any]
# A number of ULPs: one for both float types, a (float32, float16) pair, or a function of the call.
type _Ulps = int | tuple[int, int] | Callable[[_Arguments], int]


def _compute_conv_ulps(arguments: _Arguments, default_layout: str) -> int:
    layout = arguments.get("filter_layout", default_layout)
    shape = arguments["filter"].shape
    channels = arguments["x"].shape[arguments.get("input_layout", "nchw").index("c")]
    taps = shape[layout.index("h")] * shape[layout.index("w")]
    return int(2 * taps * channels // arguments.get("groups", 1))


def _compute_gemm_ulps(arguments: _Arguments) -> int:
    width = arguments["a"].shape[0 if arguments.get("a_transpose") else 1]
    beta = arguments.get("beta", 1) if "c" in arguments else 0
    return int(2 * width + (arguments.get("alpha", 1) != 1) + (beta != 0) + (beta not in (0, 1)))


def _compute_pool_ulps(arguments: _Arguments) -> int:
    height_axis = arguments.get("layout", "nchw").index("h")
    return int(math.prod(arguments.get("window_dimensions", arguments["x"].shape[height_axis : height_axis + 2])) + 2)


def _make_reduction_ulps(factor: int, offset: int) -> _Ulps:
    def compute_ulps(arguments: _Arguments) -> int:
        shape = arguments["x"].shape
        count = math.prod(shape[axis] for axis in arguments.get("axes", range(len(shape))))
        return int(factor * count + offset)

    return compute_ulps


def _compute_resample_ulps(arguments: _Arguments) -> int:
    linear_ulps = {dtypes.FLOAT32: 84, dtypes.FLOAT16: 10}.get(arguments["x"].dtype, 1)
    return linear_ulps if arguments.get("mode") == "linear" else 0


# An operator in none of these tables is exact.
_ULPS: dict[str, _Ulps] = {
    **dict.fromkeys(["add", "sub", "mul", "cast", "prelu", "sqrt", "lstmCell"], 1),
    **dict.fromkeys(["quantizeLinear", "dequantizeLinear"], 1),
    **dict.fromkeys(["div", "constant", "hardSigmoid", "linear", "reciprocal"], 2),
    **dict.fromkeys(["softsign", "gruCell", "lstm"], 3),
    **dict.fromkeys(["batchNormalization", "gru"], 6),
    **dict.fromkeys(["elu", "gelu", "softplus"], 18),
    "averagePool2d": _compute_pool_ulps,
    "conv2d": lambda arguments: _compute_conv_ulps(arguments, "oihw"),
    "convTranspose2d": lambda arguments: _compute_conv_ulps(arguments, "iohw"),
    "cumulativeSum": lambda arguments: arguments["x"].shape[arguments["axis"]] - 1,
    "exp": (32, 1),
    "gemm": _compute_gemm_ulps,
    "hardSwish": 4,
    "instanceNormalization": (840, 8400),
    "l2Pool2d": _compute_pool_ulps,
    "layerNormalization": 14,
    "leakyRelu": (1, 2),
    "matmul": lambda arguments: 2 * arguments["a"].shape[-1],
    "pow": (32, 2),
    "reduceL1": _make_reduction_ulps(1, 0),
    "reduceL2": _make_reduction_ulps(2, 2),
    "reduceLogSum": _make_reduction_ulps(1, 18),
    "reduceLogSumExp": _make_reduction_ulps(2, 18),
    "reduceMean": _make_reduction_ulps(1, 2),
    "reduceProduct": _make_reduction_ulps(1, 0),
    "reduceSum": _make_reduction_ulps(1, 0),
    "reduceSumSquare": _make_reduction_ulps(2, 0),
    "resample2d": _compute_resample_ulps,
    "sigmoid": (34, 10),
    "softmax": lambda arguments: 3 * arguments["x"].shape[arguments.get("axis", 1)] + 3,
    "tanh": 16,
}
_ATOLS = {**dict.fromkeys(["cos", "erf", "sin", "tan"], (1 / 1024, 1 / 512)), "log": (1 / 1024, 1 / 1024)}
_ULPS_2024: dict[str, _Ulps] = {**_ULPS, "leakyRelu": 1, "reduceL2": _make_reduction_ulps(2, 1), "sigmoid": (34, 3)}
_ATOLS_2024 = {**_ATOLS, **dict.fromkeys(["layerNormalization", "tanh"], (1 / 1024, 1 / 512))}

_INTEGER_ROUNDING_OPS = frozenset(["quantizeLinear", "resample2d"])
# Upstream's tolerance for a graph is the sum of its operators' ULPs, excluding these.
_OPS_EXCLUDED_FROM_SUM = frozenset(
    "cast constant cumulativeSum dequantizeLinear div exp gru gruCell instanceNormalization "
    "layerNormalization lstm lstmCell pow quantizeLinear reciprocal sqrt".split()
)  # fmt: skip


class ToleranceSpec(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A tolerance as upstream's functions return it."""

    metric_type: Literal["ULP", "ATOL"]
    value: Annotated[float, msgspec.Meta(ge=0, le=1e38)] | None = None


def resolve_tolerance(spec: ToleranceSpec | None, default: Tolerance) -> Tolerance:
    """Return `spec` as a tolerance, or `default` if it has no value.

    Upstream specifies no value for some types, and then accepts any output.
    """
    if spec is None or spec.value is None:
        return default
    rule = _make_rule(spec.metric_type, spec.value)
    return lambda calls, dtype: rule


def _make_rule(metric: str, value: float) -> AccuracyRule:
    return AccuracyRule(metric.lower(), {"value": int(value) if value == int(value) else value})


def get_operator_file_rule(calls: Sequence[Call], dtype: DType) -> AccuracyRule:
    """Return the rule for `calls` and `dtype` as of July 2024, a superset of January 2024's."""
    return _get_operator_rule(calls[0], dtype, _ULPS_2024, _ATOLS_2024)


def get_table_rule(calls: Sequence[Call], dtype: DType) -> AccuracyRule:
    """Return the rule of upstream's scripts for `calls`. The sum uses the output's `dtype`."""
    if len(calls) == 1:
        return _get_operator_rule(calls[0], dtype, _ULPS, _ATOLS)
    summed_calls = [call for call in calls if call.name not in _OPS_EXCLUDED_FROM_SUM and dtypes.is_float(dtype)]
    return _make_rule("ulp", sum(_compute_ulps(call, dtype, _ULPS) for call in summed_calls))


def _get_operator_rule(
    call: Call, dtype: DType, ulps: Mapping[str, _Ulps], atols: Mapping[str, tuple[float, float]]
) -> AccuracyRule:
    if call.name in atols:
        return _make_rule("atol", atols[call.name][dtype == dtypes.FLOAT16])
    return _make_rule("ulp", _compute_ulps(call, dtype, ulps))


def _compute_ulps(call: Call, dtype: DType, table: Mapping[str, _Ulps]) -> int:
    result = next(iter(call.results.values()))
    if dtypes.is_integer(result.dtype) and call.name not in _INTEGER_ROUNDING_OPS:
        return 0
    entry = table.get(call.name, 0)
    if isinstance(entry, tuple):
        return entry[dtype == dtypes.FLOAT16]
    return entry if isinstance(entry, int) else entry(call.arguments)
