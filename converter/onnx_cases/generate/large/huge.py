"""Tensors of more than 2^31 elements, on which a 32-bit index overflows.

Only the runtime holds such a tensor. A helper node adds a column to a row to create it, and another
gathers a few rows of the result: the first, the last, and those around the threshold. Each operator
treats rows independently or selects the last, so the oracle computes the expected outputs from those rows alone.
"""

import functools
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_cases import dtypes
from onnx_cases.case import AccuracyRule, Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.generate.large.data import draw_small_integers
from onnx_cases.generate.sampler import Sampler
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.graph.serialization import make_tensor_type
from onnx_cases.oracle.evaluate import compute_output_arrays

_OPSET = 21
_IR_VERSION = 10


class _Form(NamedTuple):
    """A node whose operand `x` is an int8 matrix, and whose `row_axis` in the output follows its rows."""

    op_type: str
    inputs: Sequence[str] = ("x",)
    attributes: tuple[tuple[str, Any], ...] = ()
    row_axis: int | None = 0
    """None if the output depends only on the last row, which has the maximum."""


# `row` is a vector of one value for each column, and `weights` is a matrix of one row for each column.
_FORMS = (
    _Form("Abs"),
    _Form("Add", ("x", "row")),
    _Form("ArgMax", row_axis=None),
    _Form("Cast", attributes=(("to", onnx.TensorProto.BOOL),)),
    _Form("Clip", ("x", "", "limit")),
    _Form("Concat", ("column", "x"), (("axis", 1),)),
    _Form("Gather", ("x", "indices"), (("axis", 1),)),
    _Form("Greater", ("x", "row")),
    _Form("MatMulInteger", ("x", "weights")),
    _Form("Neg"),
    _Form("Pad", ("x", "pads")),
    _Form("ReduceMax", row_axis=None),
    _Form("ReduceMin", ("x", "one")),
    _Form("Relu"),
    _Form("Slice", ("x", "one", "end", "one")),
    _Form("Transpose", row_axis=1),
)


def list_families(threshold_bits: int = 31) -> Iterator[CaseFamily]:
    """Yield one family for each operator, with an operand of just over 2 ** `threshold_bits` elements."""
    for form in _FORMS:
        populate = functools.partial(_populate_case, form, threshold_bits)
        name = f"{form.op_type} int8 elements>2^{threshold_bits}"
        yield CaseFamily(name, 1, True, lambda _: (), [_OPSET], form.op_type, "int8", populate)


def _populate_case(form: _Form, threshold_bits: int, family: CaseFamily, seed: str, case: Case) -> None:
    sampler = Sampler(Random(seed))
    column_count = 2 ** (threshold_bits // 2) + sampler.draw_int(1, 15)
    boundary_row = 2**threshold_bits // column_count
    row_count = boundary_row + 8
    rows = np.array([0, 1, boundary_row // 2, boundary_row - 1, boundary_row, boundary_row + 1, row_count - 1])
    column = draw_small_integers(sampler, (row_count, 1), 40).astype(np.int8) - 20
    # The compared rows differ from each other, and the last has the maximum.
    column[rows, 0] = [-23, -22, -21, 21, 22, 23, 24]
    row = draw_small_integers(sampler, [column_count], 100).astype(np.int8) - 50
    constants = {
        "weights": draw_small_integers(sampler, (column_count, 2), 5).astype(np.int8) - 2,
        "indices": np.array([column_count - 1, 0, column_count // 2]),
        "limit": np.array(30, np.int8),
        "pads": np.array([0, 1, 0, 2]),
        "one": np.array([1]),
        "end": np.array([column_count]),
    }
    constants = {name: array for name, array in constants.items() if name in form.inputs}
    case.inputs = {"column": column, "row": row}
    case.model = _make_model(form, case.inputs, constants, rows).SerializeToString()
    sampled_inputs = {"column": column[rows], "row": row}
    (expected,) = compute_output_arrays(
        _make_model(form, sampled_inputs, constants, np.arange(len(rows))), sampled_inputs
    )
    expected = rows[expected] if form.op_type == "ArgMax" else expected
    case.outputs = [ExpectedOutput("y", expected.dtype, expected.shape, expected, AccuracyRule("exact"))]
    case.operators, case.dtype, case.is_production = [form.op_type], family.dtype, True
    # One run may take tens of seconds.
    case.repeat_count = 1


def _make_model(form: _Form, inputs: dict[str, Array], constants: dict[str, Array], rows: Array) -> onnx.ModelProto:
    """Return the model of `form`, whose output is `rows` of the node's result."""
    is_sampled = form.row_axis is not None
    result_name = "result" if is_sampled else "y"
    nodes = [
        helper.make_node("Add", ["column", "row"], ["x"], "helper.operand.Add"),
        helper.make_node(form.op_type, form.inputs, [result_name], f"subject.{form.op_type}", **dict(form.attributes)),
    ]
    if is_sampled:
        nodes.append(helper.make_node("Gather", ["result", "rows"], ["y"], "helper.sample.Gather", axis=form.row_axis))
        constants = constants | {"rows": rows}
    output_type = {"ArgMax": dtypes.INT64, "MatMulInteger": dtypes.INT32, "Cast": dtypes.BOOL, "Greater": dtypes.BOOL}
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_value_info(name, make_tensor_type(x.dtype, x.shape)) for name, x in inputs.items()],
        [helper.make_value_info("y", make_tensor_type(output_type.get(form.op_type, dtypes.INT8), (None, None)))],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
