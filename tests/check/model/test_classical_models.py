"""Standalone models of ai.onnx.ml: their synthesized inputs, and outputs that are maps or sequences."""

import subprocess
import sys

import numpy as np
import pytest

from check.model.model_helpers import (
    check_case,
    disable_additional_sets,
    load_case,
    make_attribute_rewrite,
    make_bug_injector,
    make_scale_rewrite,
    parse_model,
)
from onnx_crosscheck.shrink import shrink

PIPELINE = """g (float[?, 1] age, string[?, 1] city) => (seq(map(string, float)) y) <int64[2] shape = {-1, 2}> {
    scaled = ai.onnx.ml.Scaler<offset = [5000.0], scale = [0.5]>(age)
    encoded = ai.onnx.ml.OneHotEncoder<cats_strings = ["Lima", "Oslo"], zeros = 0>(city)
    flags = Reshape(encoded, shape)
    features = Concat<axis = 1>(flags, scaled)
    scores = ai.onnx.ml.TreeEnsembleRegressor<
        n_targets = 2, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [2, 0, 0],
        nodes_values = [8.0, 0.0, 0.0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 1],
        target_weights = [0.75, 0.25]>(features)
    y = ai.onnx.ml.ZipMap<classlabels_strings = ["yes", "no"]>(scores) }"""
TEXT = """g (string[?] text) => (float[?, 2] y) {
    tokens = com.microsoft.Tokenizer<mark = 0, mincharnum = 1, pad_value = "#", tokenexp = "[a-z]+">(text)
    y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 0,
        ngram_counts = [0, 1], ngram_indexes = [0, 1], pool_strings = ["goal", "own", "goal"]>(tokens) }"""
DICTIONARY = """g (map(string, float) x) => (float[1, 3] y) {
    row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(x) y = Neg(row) }"""


def load_graph(graph, directory, **options):
    model = parse_model(graph)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return load_case(model, directory, **options)


def test_inputs_come_from_the_thresholds_and_categories_of_the_model(tmp_path):
    case = load_graph(PIPELINE, tmp_path)
    assert set(case.inputs["city"].flat) == {"Lima", "Oslo"}
    assert 0.3 < np.mean(case.inputs["age"] > 5016) < 0.7
    row = check_case(case)
    assert (row.verdict, row.coverage) == ("agree", 1)


@pytest.mark.parametrize(
    ("rewrite", "node"),
    [
        (make_attribute_rewrite("TreeEnsembleRegressor", nodes_modes=["BRANCH_LT", "LEAF", "LEAF"]), "scores"),
        (make_scale_rewrite(1.02, "Scaler"), "scaled"),
        (make_attribute_rewrite("ZipMap", classlabels_strings=["no", "yes"]), "y"),
        (make_attribute_rewrite("ZipMap", classlabels_strings=["yes", "No"]), "y"),
    ],
)
def test_a_bug_in_a_pipeline_is_localized(tmp_path, rewrite, node):
    row = check_case(load_graph(PIPELINE, tmp_path), inject=make_bug_injector(rewrite))
    assert (row.verdict, row.node) == ("mismatch", node)


def test_text_is_drawn_from_the_vocabulary(tmp_path):
    case = load_graph(TEXT, tmp_path)
    assert any("own goal" in text for text in case.inputs["text"])
    assert check_case(disable_additional_sets(case)).verdict == "agree"


def test_a_map_input_is_synthesized_or_supplied(tmp_path):
    np.savez(tmp_path / "x.npz", x=[["c", "1.5"], ["a", "2"]])
    inject = make_bug_injector(make_attribute_rewrite("DictVectorizer", string_vocabulary=["c", "a", "b"]))
    for options in {}, {"inputs": tmp_path / "x.npz"}:
        case = disable_additional_sets(load_graph(DICTIONARY, tmp_path, **options))
        assert (check_case(case).verdict, check_case(case, inject=inject).node) == ("agree", "row")
    np.savez(tmp_path / "x.npz", x=[["c", "one"]])
    assert load_graph(DICTIONARY, tmp_path, inputs=tmp_path / "x.npz").ruling.verdict == "invalid"


@pytest.mark.parametrize("inject", [None, make_bug_injector(make_attribute_rewrite("SplitToSequence", axis=1))])
def test_a_sequence_output_is_compared(tmp_path, inject):
    graph = "g (float[3, 3] x) => (seq(float) y) <int64[2] sizes = {1, 2}> { y = SplitToSequence(x, sizes) }"
    row = check_case(disable_additional_sets(load_graph(graph, tmp_path)), inject=inject)
    assert row.verdict == ("mismatch" if inject else "agree")


def test_supplied_inputs_are_not_advised_again(tmp_path):
    graph = "g (float[4] x, float[4] z) => (float[4] y) { s = Sub(z, z) y = Mul(x, s) }"
    assert "--inputs" in check_case(load_graph(graph, tmp_path)).detail
    for names, suffix in ("x", "add 'z' to the supplied inputs"), ("xz", "constant or empty"):
        np.savez(tmp_path / "x.npz", **dict.fromkeys(names, np.ones(4)))
        assert check_case(load_graph(graph, tmp_path, inputs=tmp_path / "x.npz")).detail.endswith(suffix)


def test_the_reproducer_of_a_bug_with_maps_runs(tmp_path, monkeypatch):
    (tmp_path / "reversing_backend.py").write_text(
        "import onnxruntime.backend\n"
        "class Session:\n"
        "    def __init__(self, model): self.session = onnxruntime.InferenceSession(model.SerializeToString())\n"
        "    def run(self, inputs):\n"
        "        outputs = self.session.run(None, {x.name: v for x, v in zip(self.session.get_inputs(), inputs)})\n"
        "        reverse = lambda item: dict(zip(item, reversed(item.values())))\n"
        "        return [list(map(reverse, y)) if isinstance(y, list) else y for y in outputs]\n"
        "def prepare(model, device): return Session(model)\n"
    )
    monkeypatch.chdir(tmp_path)
    graph = "g (float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(x) }"
    load_graph(graph, tmp_path)
    shrink(tmp_path / "model.onnx", None, "backend:module=reversing_backend", tmp_path / "bug")
    process = subprocess.run([sys.executable, tmp_path / "bug/repro.py"], capture_output=True, text=True, check=False)
    assert process.returncode == 1 and "in 'y'" in process.stderr
