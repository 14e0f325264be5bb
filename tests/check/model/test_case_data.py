"""A case is plain data, which checking it does not change."""

import copy
import pickle

import numpy as np
import pytest

from check.model.model_helpers import check_case, load_case, parse_model
from onnx_cases.dtypes import hash_arrays

ABS = "g (float[n] x) => (float[n] y) { a = Abs(x) y = Tanh(a) }"
CONTRIB = "g (float[n] x) => (float[n] y) { g = com.microsoft.SampleOp(x) y = Tanh(g) }"


@pytest.mark.parametrize("graph", [ABS, CONTRIB])
def test_a_pickled_case_and_a_second_check_give_the_same_row(tmp_path, graph):
    case = load_case(parse_model(graph), tmp_path, seed=3)
    content, row = pickle.dumps(case), check_case(case)
    assert len(row.inputs) > 1 and all("--seed 3" in line for line in row.inputs)
    assert check_case(case) == check_case(pickle.loads(content)) == row
    assert b"onnx_cases.onnx" not in content


@pytest.mark.parametrize("is_in_place", [False, True])
def test_inputs_that_a_user_changes_are_the_only_ones_checked(tmp_path, is_in_place):
    case = load_case(parse_model(ABS), tmp_path, dims={"n": 2})
    if is_in_place:
        case.inputs["x"][:] = 1, 2
    else:
        case.inputs = {"x": np.float32([1, 2])}
    assert check_case(case).inputs == ["supplied: x float32 [2] from 1 to 2"]


def test_assignment_changes_only_the_first_input_set_of_that_case(tmp_path):
    paths = [tmp_path / "1.npz", tmp_path / "2.npz"]
    for size, path in enumerate(paths, 1):
        np.savez(path, x=np.ones(size))
    case = load_case(parse_model(ABS), tmp_path, inputs=paths)
    changed = copy.copy(case)
    changed.inputs, changed.outputs = {"x": np.ones(7, np.float32)}, []
    assert [(x["x"].size, len(y)) for x, y in changed.input_sets] == [(7, 0), (2, 1)]
    assert [(x["x"].size, len(y)) for x, y in case.input_sets] == [(1, 1), (2, 1)]


def test_a_digest_depends_on_name_type_shape_and_values():
    arrays = [np.zeros(2, np.int32), np.zeros(2, np.float32), np.zeros((1, 2), np.int32)]
    arrays += [np.int32([0, 1]), np.array(["a", "b"], object), np.array(["a", "c"], object)]
    digests = {hash_arrays({name: array}) for array in arrays for name in "xy"}
    assert len(digests) == 2 * len(arrays)
    assert {hash_arrays({"x": pickle.loads(pickle.dumps(array))}) for array in arrays} < digests
