"""The operands and attributes that several generators of `suite:ml` draw."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.generate import values
from onnx_cases.generate.input_sequences import append_input_sets
from onnx_cases.generate.op_generator import Node
from onnx_cases.generate.operand import Value

STRING = np.dtype(object)
_WORDS = ("a", "A", "b", "", " ", "a b", "Zoë", "日本", "0", "1", "10", "_Unused", "no", "yes", "x" * 40)
_INTEGERS = (0, 1, 2, 3, 7, -1, -5, 100, 255, 256, 2**24 + 1, 2**31, 2**32 + 1, 2**53 + 1, -(2**63), 2**63 - 1)
_FLOATS = (0.0, 1.0, -1.0, 0.5, 0.1, 2.5, 100.0, 1e-30, 3e38, np.inf, -np.inf, np.nan)


def draw_keys(n: Node, dtype: DType, count: int) -> Array:
    """Draw `count` distinct values of `dtype`, in any order."""
    options: Sequence[Any] = _WORDS if dtype.kind == "O" else _FLOATS if dtypes.is_float(dtype) else _INTEGERS
    if dtypes.is_integer(dtype):
        low, high = dtypes.get_integer_range(dtype)
        options = [key for key in options if low <= key <= high]
    extra_keys = [f"key {i}" if dtype.kind == "O" else 300 + 3 * i for i in range(count - len(options))]
    return np.array(n.permute([*options, *extra_keys])[:count], dtype)


def draw_elements(n: Node, options: Array, shape: Sequence[int]) -> Value:
    """Draw an operand whose elements are among `options`."""
    data = options[values.draw_indices(n, math.prod(shape), len(options))].reshape(shape)
    return n.g.make_value(data, options.dtype, n.constant_probabilities[0])


def draw_weights(n: Node, count: int, scale: float = 1) -> list[float]:
    """Draw `count` float32 values, mostly of both signs, whose magnitude is at most `scale`."""
    numbers = values.draw_uniform(n, count) * 2 - 1
    numbers = np.round(numbers * 8) / 8 if n.draw_bool(0.3) else numbers
    numbers = np.abs(numbers) if n.draw_bool(0.15) else numbers
    return list((numbers * scale).astype(np.float32).tolist())


def draw_row_count(n: Node) -> int:
    """Draw a batch size. Runtimes switch algorithms above 1, 50, 128 and 512 rows."""
    return n.pick(1, 1, 2, 3, 5, 8, 8, 17, 17, 33, 51, 64, 129, n.pick(0, 300, 513))


def draw_later_batches(n: Node, x: Value) -> None:
    """Sometimes make the case a session, on production threads, that also runs other batches of the rows of `x`."""
    rows = x.data
    if rows is not None and len(rows) > 1 and not x.is_constant and n.draw_bool(0.1):
        batches = [{x.name: rows[values.draw_indices(n, size, len(rows))]} for size in n.permute([1, 50, 130, 520])[:2]]
        n.g.extend_case = lambda case: append_input_sets(case, batches)


def draw_class_count(n: Node) -> int:
    """Draw a number of classes, of which two is the most common."""
    return n.pick(2, 2, 2, 2, 3, 3, 4, 5, n.pick(9, 17))


def draw_labels(n: Node, class_count: int, integer_attribute: str) -> dict[str, list[Any]]:
    """Draw the attribute that has a classifier's labels."""
    if n.draw_bool(0.3):
        return {"classlabels_strings": draw_keys(n, STRING, class_count).tolist()}
    is_range = n.draw_bool(0.6)
    return {
        integer_attribute: list(range(class_count)) if is_range else draw_keys(n, dtypes.INT64, class_count).tolist()
    }


def draw_post_transform(n: Node, score_count: int = 2) -> str | None:
    """Draw a post_transform for rows of `score_count` scores, or None for its default."""
    if score_count == 1 and n.draw_bool(0.7):
        return n.draw_optional("NONE")
    return n.pick(None, None, None, "NONE", "NONE", "LOGISTIC", "LOGISTIC", "SOFTMAX", n.pick("SOFTMAX_ZERO", "PROBIT"))
