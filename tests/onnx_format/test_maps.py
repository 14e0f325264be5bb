"""Test directories whose data is a MapProto or a sequence of them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_crosscheck
from check.model.model_helpers import check_case, parse_model

VECTORIZER = "g (map({}, float) x) => (float[{}] y) {{ y = ai.onnx.ml.DictVectorizer<{}>(x) }}"
ZIPMAP = "g (float[2, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 4]>(x) }"


def load_test(directory, graph, input_message, output_message):
    model = parse_model(graph)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    (directory / "test_data_set_0").mkdir()
    onnx.save(model, directory / "model.onnx")
    for kind, message in ("input", input_message), ("output", output_message):
        (directory / f"test_data_set_0/{kind}_0.pb").write_bytes(message.SerializeToString())
    (case,) = onnx_crosscheck.load(directory)
    return case


def make_map(entries):
    key_type = onnx.TensorProto.STRING if isinstance(next(iter(entries)), bytes) else onnx.TensorProto.INT64
    values = numpy_helper.from_list([np.array(value, np.float32) for value in entries.values()])
    return onnx.helper.make_map("", key_type, list(entries), values)


@pytest.mark.parametrize(
    ("graph", "entries", "expected"),
    [
        (VECTORIZER.format("int64", "1, 3", "int64_vocabulary = [5, 6, 7]"), {7: 0.1, 5: 2}, [[2, 0, 0.1]]),
        (VECTORIZER.format("string", "2", 'string_vocabulary = ["a", "b"]'), {b"b": 3}, [0, 3]),
    ],
)
def test_a_map_input_is_read(tmp_path, graph, entries, expected):
    case = load_test(tmp_path, graph, make_map(entries), numpy_helper.from_array(np.float32(expected)))
    assert check_case(case).verdict == "pass"


@pytest.mark.parametrize(
    ("last_map", "verdict"), [({4: 4, 7: 3}, "pass"), ({4: 3, 7: 4}, "mismatch"), ({5: 4, 7: 3}, "mismatch")]
)
def test_a_sequence_of_maps_is_compared(tmp_path, last_map, verdict):
    expected = onnx.helper.make_sequence("y", onnx.SequenceProto.MAP, [make_map({7: 1, 4: 2}), make_map(last_map)])
    case = load_test(tmp_path, ZIPMAP, numpy_helper.from_array(np.float32([[1, 2], [3, 4]])), expected)
    assert check_case(case).verdict == verdict


@pytest.mark.parametrize("defect", ["extra key", "duplicate key", "vector value", "invalid UTF-8"])
def test_a_malformed_map_is_invalid(tmp_path, defect):
    message = make_map({b"a": 1, b"b": [2, 3] if defect == "vector value" else 2})
    message.string_keys[1:] = {"extra key": [b"b", b"c"], "duplicate key": [b"a"], "invalid UTF-8": [b"\xff"]}.get(
        defect, [b"b"]
    )
    graph = VECTORIZER.format("string", "1, 2", 'string_vocabulary = ["a", "b"]')
    case = load_test(tmp_path, graph, message, numpy_helper.from_array(np.float32([[1, 2]])))
    assert case.ruling.verdict == "invalid" and "input_0.pb" in case.ruling.detail
