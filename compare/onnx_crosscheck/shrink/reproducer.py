"""Conversion of the reduced model to a case that `run` can check again."""

import dataclasses

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import Case, ExpectedOutput, InputSet
from onnx_cases.dtypes import Array
from onnx_cases.graph.extraction import Sample
from onnx_cases.graph.traversal import iter_nodes
from onnx_cases.graph.validation import get_declared_outputs
from onnx_cases.model_analysis.norms import get_compared_mask
from onnx_cases.oracle.errors import OracleUnsupportedError
from onnx_crosscheck.check import accuracy
from onnx_crosscheck.check.accuracy.errors import widen_dtype
from onnx_crosscheck.shrink.executor import CandidateExecutor
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.output_directory import ID_PREFIX


def make_case(original: Case, failure: Failure) -> Case:
    """Return the case for the model of `failure`, named after `original`."""
    sample, name = failure.sample, f"{ID_PREFIX}{original.name}"
    outputs = list(failure.expected or get_declared_outputs(sample.model))
    nodes = list(iter_nodes(sample.model.graph))
    tested_nodes = [node for node in nodes if not node.name.startswith("helper.")] or nodes
    operators = list(dict.fromkeys(n.op_type for n in tested_nodes if n.op_type != "Constant"))
    dtype = _get_type_name(sample, original.dtype)
    operators, input_sets = operators or ["Constant"], [InputSet(sample.inputs, outputs)]
    return Case(
        name,
        original.name,
        name,
        "onnx",
        operators,
        dtype,
        sample.content,
        input_sets,
        is_production=original.is_production,
    )


def add_earlier_runs(case: Case, failure: Failure, executor: CandidateExecutor) -> Case:
    """Return `case` after the earlier input sets of `failure`, with the oracle's outputs if it has them."""
    earlier_sets = []
    for inputs in failure.sample.earlier_inputs:
        outputs = executor.compute_expected(Sample(failure.sample.model, inputs))
        if isinstance(outputs, OracleUnsupportedError) or not case.has_expected_values:
            return dataclasses.replace(case, earlier_inputs=list(failure.sample.earlier_inputs))
        earlier_sets.append(InputSet(inputs, outputs))
    return dataclasses.replace(case, input_sets=[*earlier_sets, *case.input_sets])


def _get_type_name(sample: Sample, original_type: str) -> str:
    """Return `original_type` if an operand still has it, or else the first operand's type."""
    operands = (name for node in sample.nodes for name in node.input if name in sample.data)
    names = [dtypes.get_name(sample.data[name].dtype) for name in operands]
    return original_type if original_type in names or not names else names[0]


def compute_tolerance_arrays(failure: Failure) -> dict[str, Array] | None:
    """Return the arrays of `accepted.npz`: the tolerances of the mismatched output of `failure`.

    Return None if the test's rule is not an absolute bound on each element.
    """
    if failure.worst_index is None:
        return {}
    expected, actual = failure.mismatched_output
    if not expected.is_from_oracle:
        return _compute_rule_bounds(expected, actual)
    arrays = {}
    if expected.bounds is not None:
        arrays["least"], arrays["greatest"] = widen_dtype(expected.bounds)
    if expected.undefined_flags is not None and expected.undefined_flags.any():
        arrays["open"] = expected.undefined_flags != 0
    if expected.norm:
        arrays["in_norm"] = get_compared_mask(expected).reshape(expected.shape)
        arrays["max_rms_error"] = np.array(expected.norm.rms_error)
        arrays["max_scale_error"] = np.array(expected.norm.scale_error or np.inf)
    return arrays


def _compute_rule_bounds(expected: ExpectedOutput, actual: Array) -> dict[str, Array] | None:
    assert expected.values is not None
    measurement = accuracy.measure_errors(expected, expected.values.reshape(-1), actual.reshape(-1))
    if measurement.unit or expected.rule.mode == "tosa":
        return None
    if not np.any(measurement.tolerance):
        return {}
    center = expected.values.reshape(-1).astype(np.float64)
    lower, upper = center - measurement.tolerance, center + measurement.tolerance
    return {"least": lower.reshape(expected.shape), "greatest": upper.reshape(expected.shape)}
