"""An edit to any file that stores an expected output is detected, whichever copies exist."""

import ml_dtypes
import numpy as np
import pytest

from tosa.files import RESULT_FILE, convert_case, make_compliance, make_unary_graph, write_case

X = np.array([[1, -2], [3, -4]], np.float32)
JSON_RESULT_FILE = RESULT_FILE.replace(".npy", ".json")
BOUNDS_FILE = f"bounds_{RESULT_FILE}"


def make_json_tensor(values):
    return {"type": values.dtype.name, "data": values.tolist()}


def convert_with_copies(path, edited=None, edit=lambda values: values + 2**-20):
    y = abs(X).astype(np.float64) + 2**-40
    arrays = {
        "x.npy": X,
        "x.json": X,
        RESULT_FILE: y,
        JSON_RESULT_FILE: y,
        "expected.npy": abs(X),
        "expected.json": abs(X),
    }
    arrays |= {BOUNDS_FILE: y / 9, f"bounds_{JSON_RESULT_FILE}": y / 9}
    if edited:
        arrays[edited] = edit(arrays[edited])
    files = {name: make_json_tensor(a) if name.endswith(".json") else a for name, a in arrays.items()}
    descriptor = {"meta": make_compliance("PRECOMPUTED", "FP32"), "expected_result_file": ["expected.npy"]}
    return convert_case(write_case(path, make_unary_graph(tosa_type="FP32"), files, **descriptor))


def test_most_precise_of_equal_copies_is_used(tmp_path):
    case = convert_with_copies(tmp_path)
    assert case.ruling is None and case.expected_output_error is None
    assert case.outputs[0].values[0, 0] == 1 + 2**-40


@pytest.mark.parametrize(
    "file", ["x.json", RESULT_FILE, JSON_RESULT_FILE, "expected.npy", "expected.json", BOUNDS_FILE]
)
def test_copy_with_another_value_is_invalid(tmp_path, file):
    ruling = convert_with_copies(tmp_path, file).ruling
    assert ruling.verdict == "invalid"
    assert str(tmp_path / file) in ruling.detail and "element 0" in ruling.detail


@pytest.mark.parametrize("edit", [np.ravel, np.int32, np.float16])
def test_copy_with_another_shape_or_type_is_invalid(tmp_path, edit):
    assert "both hold 'y', but as float64" in convert_with_copies(tmp_path, "expected.json", edit).ruling.detail


def test_graph_file_is_not_read_as_a_json_tensor(tmp_path):
    case = convert_case(
        write_case(tmp_path, make_unary_graph(tosa_type="FP32"), {"test.npy": X}, ifm_file=["test.npy"])
    )
    np.testing.assert_array_equal(case.inputs["x"], X)


@pytest.mark.parametrize(
    ("tosa_type", "stored_dtype", "is_incorrect"),
    [
        ("INT32", np.int64, False),
        ("INT32", np.int16, True),
        ("INT32", np.uint32, True),
        ("INT32", ml_dtypes.int4, True),
        ("INT48", np.int32, True),
        ("FP32", np.float16, True),
        ("FP16", ml_dtypes.bfloat16, True),
        ("BF16", np.float16, True),
        ("BF16", np.float32, False),
    ],
)
def test_result_may_be_stored_only_in_a_wider_type(tmp_path, tosa_type, stored_dtype, is_incorrect):
    x = make_json_tensor(abs(X).astype(ml_dtypes.int4 if "INT" in tosa_type else np.float32))
    files = {"x.json": x, "expected.json": make_json_tensor(abs(X).astype(stored_dtype))}
    tree = make_unary_graph("IDENTITY", tosa_type)
    case = convert_case(write_case(tmp_path, tree, files, expected_result_file=["expected.npy"]))
    assert case.ruling is None and bool(case.expected_output_error) == is_incorrect


@pytest.mark.parametrize(("shape", "is_incorrect"), [([2, 2], False), ([4], True)])
def test_compliance_entry_shape_is_validated(tmp_path, shape, is_incorrect):
    meta = make_compliance("EXACT", "FP32")
    meta["compliance"]["tensors"]["y"]["shape"] = shape
    case = convert_case(
        write_case(tmp_path, make_unary_graph(tosa_type="FP32"), {"x.npy": X, RESULT_FILE: X}, meta=meta)
    )
    assert case.ruling is None and bool(case.expected_output_error) == is_incorrect


def test_model_depends_on_neither_inputs_nor_results(tmp_path):
    models = {
        convert_case(write_case(tmp_path, tree, files, expected_result_file=["expected.npy"])).model
        for tree in [make_unary_graph("REDUCE_MAX", "FP32", (1, 4), axis=0, nan_mode="IGNORE")]
        for x in (X.reshape(1, 4), np.full((1, 4), np.nan))
        for files in ({"x.npy": x, "expected.npy": x}, {"x.npy": x, "expected.npy": X})
    }
    assert len(models) == 1 and None not in models
