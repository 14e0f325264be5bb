"""`suite:sessions` generates valid sequences that change shapes in every way."""

import math

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from onnx_cases.graph import validation
from onnx_cases.oracle.expected_outputs import compute_expected_outputs
from onnx_crosscheck.check import accuracy

SUITE = "suite:sessions,seed=5,cases=36"


@pytest.fixture(scope="module")
def cases():
    return list(onnx_crosscheck.load(SUITE))


def list_shapes(case):
    return [tuple(array.shape for array in inputs.values()) for inputs, _ in case.input_sets]


def count_elements(shapes):
    return sum(map(math.prod, shapes))


def test_every_input_set_fits_the_model_and_has_its_outputs(cases):
    for case in cases:
        assert not case.ruling and case.is_production and len(case.input_sets) > 2
        onnx.checker.check_model(model := onnx.ModelProto.FromString(case.model), full_check=True)
        for inputs, outputs in case.input_sets:
            validation.check_inputs(model, inputs, case.name)
            for expected, computed in zip(outputs, compute_expected_outputs(model, inputs), strict=True):
                assert not accuracy.compare_output(expected, computed.values), case.name


def test_every_kind_of_change_occurs(cases):
    kinds = set()
    for case in cases:
        shapes = list_shapes(case)
        for index in range(1, len(shapes)):
            previous_count, count = map(count_elements, shapes[index - 1 : index + 1])
            if shapes[index] == shapes[index - 1]:
                first, second = (inputs.values() for inputs, _ in case.input_sets[index - 1 : index + 1])
                kinds.add("same" if all(map(np.array_equal, first, second, strict=True)) else "values")
            elif shapes[index] in shapes[:index]:
                kinds.add("return")
            else:
                kinds.add(
                    {-1: "smaller", 0: "equal", 1: "larger"}[np.sign(count - previous_count)] if count else "empty"
                )
    assert kinds >= {"values", "return", "smaller", "equal", "larger", "empty"}


def test_each_decoding_step_takes_the_previous_cache(cases):
    case = next(case for case in cases if case.family == "key-value cache")
    for (_, (_, keys, _)), (inputs, _) in zip(case.input_sets[:4], case.input_sets[1:5], strict=True):
        assert any(np.array_equal(array, keys.values) for array in inputs.values())
    lengths = [outputs[1].shape[2] for _, outputs in case.input_sets]
    assert lengths[:4] == [3, 4, 5, 6] and lengths != sorted(lengths)


def test_a_case_is_the_same_in_isolation(cases):
    (case,) = onnx_crosscheck.load(SUITE, cases=cases[-1].id)
    assert (case.model, list_shapes(case)) == (cases[-1].model, list_shapes(cases[-1]))
