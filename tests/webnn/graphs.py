"""Graph tables built from numpy arrays, and a check of one operator against a numpy result."""

import functools
import json

import numpy as np
import onnx

from onnx_cases.case import Case
from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.sources import discover
from onnx_cases.webnn import tables
from onnx_crosscheck.check.accuracy import compare_output
from onnx_crosscheck.runtimes import arrays, reference
from onnx_crosscheck.runtimes.adapter import Job, Unsupported
from onnx_crosscheck.runtimes.ort import cpu
from webnn import known_failures


def make_operand(array, constant=False):
    array = np.asarray(array)
    descriptor = {"shape": list(array.shape), "dataType": array.dtype.name}
    return {"data": array.ravel().tolist(), "descriptor": descriptor, "constant": constant}


def make_table(name, arguments, expected, options=None, constant=False):
    """Build a graph table that calls the operator `name`. Array arguments become its inputs.

    `constant` marks all the inputs as constants, or is a function that is called for each.
    """
    inputs = {}

    def declare_inputs(value):
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return [declare_inputs(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        key = f"in{len(inputs)}"
        inputs[key] = make_operand(value, constant() if callable(constant) else constant)
        return key

    call_arguments = [{f"argument{i}": declare_inputs(value)} for i, value in enumerate(arguments)]
    call_arguments.append({"options": {k: declare_inputs(v) for k, v in (options or {}).items() if v is not None}})
    results = expected if isinstance(expected, list) else [expected]
    outputs = {f"out{i}": make_operand(array) for i, array in enumerate(results)}
    operators = [{"name": name, "arguments": call_arguments, "outputs": list(outputs)}]
    graph = {"inputs": inputs, "operators": operators, "expectedOutputs": outputs}
    return {"name": name, "graph": graph}


def convert_table(test, tolerance=None):
    case = Case("id", "name", "source", "webnn")
    tables.convert_test(test, ConversionOptions(), case, tolerance)
    return case


def load_cases(path, **limits):
    sources, options = discover.discover_sources([path]), ConversionOptions(Limits(**limits))
    return [entry.convert() for source in sources for entry in source.list_cases(options)]


def write_tests(path, *tests):
    path.write_text(json.dumps({"tests": list(tests)}))
    return path


@functools.cache
def _get_adapters():
    return {known_failures.ORT: cpu.Cpu(), known_failures.REFERENCE: reference.Reference()}


def _run_model(runtime, model, inputs):
    job = Job(model, {name: arrays.from_array(array) for name, array in inputs.items()})
    return [arrays.to_array(tensor) for tensor in _get_adapters()[runtime].run(job).outputs]


def evaluate_model(model, inputs):
    """Run `model` on ONNX Runtime, or on ONNX's reference evaluator if the kernel is missing."""
    onnx.checker.check_model(model, full_check=True)
    try:
        return _run_model(known_failures.ORT, model, inputs)
    except Unsupported:
        return _run_model(known_failures.REFERENCE, model, inputs)


class NoUsableRuntimeError(AssertionError):
    """Each runtime lacks the kernel or has a known bug in it."""


def check_operator(name, arguments, expected, options=None, constant=False):
    """Assert that the lowering of `name` gives the types, shapes and values in `expected`.

    The values must be within the operator's default tolerance on ONNX Runtime and on ONNX's
    reference evaluator. One of them may lack the kernel or have a known bug in it, but not both.
    """
    test = make_table(name, arguments, expected, options, constant)
    case = convert_table(test)
    assert (case.expected_output_error, case.violated_precondition) == (None, None), test
    onnx.checker.check_model(case.model, full_check=True)
    nodes = onnx.load_from_string(case.model).graph.node
    assert any(node.name.startswith("subject") for node in nodes)
    checked_runtimes = []
    for runtime in known_failures.list_reliable_runtimes(name, arguments, expected, nodes):
        try:
            results = _run_model(runtime, case.model, case.inputs)
        except Unsupported:
            continue
        for output, actual in zip(case.outputs, results, strict=True):
            mismatch = compare_output(output, known_failures.fix_output_type(runtime, name, actual, output.dtype))
            assert mismatch is None, f"on {runtime}, {mismatch.detail}: {json.dumps(test)}"
        checked_runtimes.append(runtime)
    if not checked_runtimes:
        raise NoUsableRuntimeError(json.dumps(test))
