"""Models of ONNX Runtime's fused and quantised operators are verified by the oracle."""

import numpy as np
import pytest

from check.model.model_helpers import (
    check_case,
    disable_additional_sets,
    load_case,
    make_attribute_rewrite,
    make_bug_injector,
    make_scale_rewrite,
    make_weights,
    parse_model,
)

DECODER = """g (int64[2, 7] ids) => (float[2, 7, 64] y) {
    x = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, table_scales)
    norm = SimplifiedLayerNormalization(x, gamma)
    up = com.microsoft.MatMulNBits<K=64, N=64, block_size=32, accuracy_level=LEVEL>(norm, w, scales)
    gelu = com.microsoft.BiasGelu(up, gamma)
    y = com.microsoft.SkipLayerNormalization<epsilon=1e-9>(gelu, x, gamma) }"""


def load_decoder(directory, accuracy_level=0):
    rng = np.random.default_rng(0)
    weights = {"table": rng.integers(256, size=(3, 32), dtype=np.uint8), "table_scales": make_weights(3, 2)}
    weights |= {"w": rng.integers(256, size=(64, 2, 16), dtype=np.uint8), "scales": make_weights(64, 2) / 4}
    model = parse_model(DECODER.replace("LEVEL", str(accuracy_level)), gamma=1 + make_weights(64), **weights)
    return disable_additional_sets(load_case(model, directory))


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_a_4_bit_model_is_fully_covered(tmp_path, accuracy_level):
    case = load_decoder(tmp_path, accuracy_level)
    assert set(case.inputs["ids"].flat) == {0, 1, 2}
    row = check_case(case)
    assert (row.verdict, row.coverage) == ("agree", 1)
    assert "checker rejects" not in " ".join(row.notes)


@pytest.mark.parametrize(
    ("accuracy_level", "rewrite", "node"),
    [
        (0, make_scale_rewrite(1.001, "GatherBlockQuantized"), "x"),
        (0, make_scale_rewrite(1.001, "SimplifiedLayerNormalization"), "norm"),
        (0, make_scale_rewrite(1.001, "BiasGelu"), "gelu"),
        (0, make_attribute_rewrite("MatMulNBits", accuracy_level=4), "up"),
        (4, make_scale_rewrite(1.02, "MatMulNBits"), "up"),
        (0, make_attribute_rewrite("SkipLayerNormalization", epsilon=1e-6), "y"),
    ],
)
def test_a_small_error_is_found_at_its_node(tmp_path, accuracy_level, rewrite, node):
    row = check_case(load_decoder(tmp_path, accuracy_level), inject=make_bug_injector(rewrite))
    assert (row.verdict, row.node) == ("mismatch", node)


def test_a_qlinear_model_is_verified_to_one_step(tmp_path):
    graph = """g (float[4, 16] x) => (float[4, 16] y) {
        q = QuantizeLinear(x, scale, zero)
        product = com.microsoft.QGemm(q, scale, zero, w, w_scale, zero, "", scale, zero)
        total = com.microsoft.QLinearAdd(product, scale, zero, q, scale, zero, scale, zero)
        y = DequantizeLinear(total, scale, zero) }"""
    weights = {"scale": np.float32(0.05), "w_scale": np.float32(0.003), "zero": np.uint8(128)}
    w = np.random.default_rng(0).integers(256, size=(16, 16), dtype=np.uint8)
    case = disable_additional_sets(load_case(parse_model(graph, w=w, **weights), tmp_path))
    assert (check_case(case).verdict, check_case(case).coverage) == ("agree", 1)

    def shift_zero_point(model):
        for node in model.graph.node:
            if node.op_type == "QLinearAdd":
                model.graph.initializer.add(name="shifted", data_type=2, int32_data=[129])
                node.input[7] = "shifted"

    row = check_case(case, inject=shift_zero_point)
    assert (row.verdict, row.node) == ("mismatch", "total")


def test_a_dequantized_mask_at_the_limit_of_its_type_is_verified(tmp_path):
    graph = """g (float[8] x) => (float[8] y, float mask) {
        mask = DequantizeLinear(code, scale, zero) y = Tanh(x) }"""
    weights = {"code": np.int8(-128), "scale": np.float32(1.3344406e36), "zero": np.int8(127)}
    assert check_case(disable_additional_sets(load_case(parse_model(graph, **weights), tmp_path))).verdict == "agree"
