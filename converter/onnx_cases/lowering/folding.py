"""Constant folding of helper nodes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnx_cases import dtypes
from onnx_cases.dtypes import Array


def _slice(x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _cast(x: Array, to: int, saturate: int = 1) -> Array:
    dtype = dtypes.from_onnx(to)
    if x.dtype.kind == "V" or dtype.kind == "V":
        # ml_dtypes has no direct cast between some of its types.
        x = x.astype(np.float64 if dtypes.is_float(x.dtype) else np.int64)
    if saturate and dtypes.is_float(dtype) and dtype.itemsize == 1:
        x = np.clip(x, -dtypes.get_max_finite(dtype), dtypes.get_max_finite(dtype))
    return x.astype(dtype)


# Common helper operators with a direct numpy equivalent. Importing the oracle for them would take
# longer than converting a small suite.
_NUMPY_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Equal": np.equal,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Identity": lambda x: x,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reshape": lambda x, shape, allowzero=0: x.reshape(shape),
    "Slice": _slice,
    "Sub": np.subtract,
    "Tile": np.tile,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Where": np.where,
}


def fold_node(
    node: onnx.NodeProto, opset: int, inputs: Sequence[Array | None], attributes: Mapping[str, Any]
) -> list[Array]:
    """Evaluate `node`, with its decoded `attributes`, on the constant `inputs` in `opset`."""
    function = _NUMPY_FUNCTIONS.get(node.op_type)
    with np.errstate(all="ignore"):
        if function and all(array is not None for array in inputs):
            return [np.asarray(function(*inputs, **attributes))]
    from onnx_cases.oracle.evaluate import compute_output_arrays

    pairs = zip(node.input, inputs, strict=True)
    feeds = {name: array for name, array in pairs if array is not None}
    graph = onnx.GraphProto(node=[node], output=[{"name": name} for name in node.output])
    return compute_output_arrays(onnx.ModelProto(graph=graph, opset_import=[{"version": opset}]), feeds)
