"""The inputs and the decoding steps of models with a key-value cache, and models of fused attention."""

import numpy as np
import pytest

from check.model.model_helpers import (
    check_case,
    disable_additional_sets,
    load_case,
    make_bug_injector,
    make_scale_rewrite,
    make_weights,
    parse_model,
)
from onnx_cases.model_analysis.indexed_model import load_indexed_model
from onnx_cases.model_analysis.inputs.decoder import find_decoder

# The interface that onnxruntime-genai's builder writes.
GENAI = """g (int64[batch, sequence] input_ids, int64[batch, total] attention_mask,
    float[batch, 1, past, 16] k0, float[batch, 1, past, 16] v0)
    => (float[batch, sequence, 32] y, float[batch, 1, total, 16] k1, float[batch, 1, total, 16] v1)
    <int64[1] one = {1}, int64 axis = {1}> {
    sums = ReduceSum(attention_mask, one) last = Sub(sums, one) seqlens = Cast<to = 6>(last)
    shape = Shape(attention_mask) length = Gather(shape, axis) total = Cast<to = 6>(length)
    qkv = Gather(words, input_ids)
    [attention] y, k1, v1 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (qkv, "", "", k0, v0, seqlens, total, cos, sin) }"""
# Optimum names the mask's length after a decoding step, whatever the number of new tokens.
EXPORTED = """g (int64[batch, sequence] input_ids, float[batch, 1, past, 64] "past_key_values.0.key",
    int64[batch, "past + 1"] attention_mask, int64[batch, sequence] position_ids)
    => (float[batch, 1, sequence, 64] y, float[batch, 1, "past + 1", 64] "present.0.key")
    <float one = {1}, float lowest = {-3.4e38}, int64[1] head = {1}, int64[2] axes = {1, 2}> {
    a = Gather(words, input_ids) b = Gather(positions, position_ids) h = Add(a, b) q = Unsqueeze(h, head)
    [cache] joined = Concat<axis = -2>("past_key_values.0.key", q) "present.0.key" = Identity(joined)
    keys = Transpose<perm = [0, 1, 3, 2]>(joined) scores = MatMul(q, keys)
    wide = Unsqueeze(attention_mask, axes) real = Cast<to = 1>(wide) off = Sub(one, real) bias = Mul(off, lowest)
    masked = Add(scores, bias) p = Softmax(masked) y = MatMul(p, joined) }"""


def load_genai(directory, **options):
    weights = {"words": make_weights(9, 64) * 3, "cos": make_weights(40, 8) * 3, "sin": make_weights(40, 8, seed=1) * 3}
    return load_case(parse_model(GENAI, **weights), directory, **options)


def load_exported(directory, **options):
    model = parse_model(EXPORTED, words=make_weights(9, 64), positions=make_weights(40, 64))
    return load_case(model, directory, **options)


@pytest.mark.parametrize(
    ("dims", "batch", "past", "new"),
    [
        ({}, 2, 0, 13),
        ({"past": 20}, 1, 20, 13),
        ({"past": 20, "sequence": 1}, 2, 20, 1),
        ({"total": 30}, 2, 0, 30),
        ({"total": 30, "past": 26}, 1, 26, 4),
        ({"total": 30, "sequence": 1, "batch": 3}, 3, 29, 1),
    ],
)
def test_the_lengths_are_consistent_with_each_other_and_with_dim(tmp_path, dims, batch, past, new):
    ids, mask, keys, values = load_genai(tmp_path, dims=dims).inputs.values()
    assert ids.shape == (batch, new) and keys.shape == values.shape == (batch, 1, past, 16)
    assert mask.tolist() == [[1] * (past + new)] * batch


def test_contradictory_lengths_are_reported(tmp_path):
    case = load_genai(tmp_path, dims={"total": 30, "past": 5, "sequence": 4})
    assert case.ruling.verdict == "invalid" and "the mask's length 30 must be" in case.ruling.detail


def test_positions_count_the_attended_tokens_across_steps(tmp_path):
    case = load_exported(tmp_path, dims={"past": 20})
    _, _, mask, positions = case.inputs.values()
    assert mask.shape == (2, 33) and mask[0].all() and not mask[1].all()
    assert positions[0].tolist() == list(range(20, 33))
    cache = np.ones((2, 1, 33, 64), np.float32)
    step = find_decoder(load_indexed_model(case)).make_next_step(case.inputs, {"present.0.key": cache}, case.inputs)
    assert step["input_ids"].shape == (2, 1) and step["past_key_values.0.key"] is cache
    assert step["attention_mask"].tolist() == [[*row, 1] for row in mask.tolist()]
    assert step["position_ids"].tolist() == [[33], [mask[1].sum()]]


def test_supplied_inputs_determine_the_others(tmp_path):
    np.savez(tmp_path / "x.npz", input_ids=[[1, 2, 3]], attention_mask=[[0, 1, 1, 1, 1]])
    inputs = load_exported(tmp_path, inputs=[tmp_path / "x.npz"]).inputs
    assert inputs["past_key_values.0.key"].shape == (1, 1, 2, 64) and inputs["position_ids"].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("load", [load_genai, load_exported])
def test_a_prefill_is_followed_by_decoding_steps(tmp_path, load):
    row = check_case(load(tmp_path))
    assert (row.verdict, row.coverage) == ("agree", 1)
    for index, line in enumerate(row.inputs[1:4], 1):
        assert f"decode step {index}: input_ids int64 [2, 1]" in line and f"[2, 1, {12 + index}, " in line


def test_a_bug_in_reading_the_cache_is_found_in_the_first_step(tmp_path):
    def swap_caches(node):
        node.input[3:5] = node.input[4], node.input[3]
        return [node]

    row = check_case(load_genai(tmp_path), inject=make_bug_injector(swap_caches, ["attention"]))
    assert (row.verdict, row.node) == ("mismatch", "attention") and "decode step 1" in row.detail


def test_padding_in_a_supplied_prompt_does_not_hide_an_error(tmp_path):
    np.savez(tmp_path / "x.npz", input_ids=[[1, 2, 3, 4]] * 2, attention_mask=[[1, 1, 1, 1], [1, 1, 0, 0]])
    case = load_genai(tmp_path, inputs=[tmp_path / "x.npz"])
    assert check_case(case).verdict == "agree"
    row = check_case(case, inject=make_bug_injector(make_scale_rewrite(1.02, "GroupQueryAttention")))
    assert (row.verdict, row.node) == ("mismatch", "attention")


@pytest.mark.parametrize("capacity", ["32", "max_length"])
def test_the_past_length_of_a_buffer_leaves_room_for_the_step(tmp_path, capacity):
    cache = f"float[batch, 2, {capacity}, 4]"
    graph = f"""g (float[batch, 1, 8] x, {cache} k0, {cache} v0, int32[1] past_sequence_length)
        => (float[batch, 1, 8] y, {cache} k1, {cache} v1) {{ q = Tanh(x)
        y, k1, v1 = com.microsoft.MultiHeadAttention<num_heads = 2>(q, x, x, "", "", "", k0, v0, past_sequence_length)
        }}"""
    case = load_case(parse_model(graph), tmp_path)
    assert case.inputs["k0"].shape[2] == 32 and case.inputs["past_sequence_length"].tolist() == [31]
    assert check_case(case).verdict == "agree"


def test_a_merged_decoder_takes_its_cache_branch_only_with_a_past(tmp_path):
    graph = """g (float[batch, sequence, 4] x, float[2, batch, 2, past, 2] past_0, bool[1] use_cache_branch)
        => (float[batch, sequence, 4] y, float[2, batch, 2, total, 2] present_0) {
        y, present_0 = If(use_cache_branch) <
            then_branch = t () => (float[a, b, 4] y1, float[2, a, 2, c, 2] p1) {
                y1, p1 = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b, "", past_0) },
            else_branch = e () => (float[a, b, 4] y2, float[2, a, 2, c, 2] p2) {
                y2, p2 = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b) }> }"""
    row = check_case(load_case(parse_model(graph, w=make_weights(4, 12), b=make_weights(12)), tmp_path))
    assert row.verdict == "agree" and "branch" not in row.detail
    assert row.inputs[0].endswith("[2, 2, 2, 0, 2]; use_cache_branch bool [1] from 0 to 0")
    assert "[2, 2, 2, 13, 2]" in row.inputs[1] and row.inputs[1].endswith("from 1 to 1")


ENCODER = """g (T[batch, time, 96] x, int32[batch, time] keep) => (T[batch, time, 96] y) {
    [first] h = com.microsoft.Attention<num_heads = 3>(x, w, b, keep)
    [second] y = com.microsoft.MultiHeadAttention<num_heads = 3>(h, x, x, b, keep) }"""
EXPERTS = """g (T[tokens, 96] x) => (T[tokens, 96] y) {
    logits = MatMul(x, router)
    [first] y = com.microsoft.MoE<k = 2, activation_type = "silu">(x, logits, experts, "", experts) }"""


@pytest.mark.parametrize(("dtype", "factor"), [("float", 1.02), ("float16", 1.25)])
@pytest.mark.parametrize(("graph", "op_type"), [(ENCODER, "Attention"), (EXPERTS, "MoE")], ids=["attention", "experts"])
def test_a_scale_error_in_a_fused_operator_is_a_mismatch(tmp_path, graph, op_type, dtype, factor):
    weights = {"w": make_weights(96, 288), "b": make_weights(288), "router": make_weights(96, 4)}
    weights["experts"] = make_weights(96, 4, 96).swapaxes(0, 1)
    weights = {name: array.astype(np.float32 if dtype == "float" else np.float16) for name, array in weights.items()}
    case = disable_additional_sets(load_case(parse_model(graph.replace("T[", f"{dtype}["), **weights), tmp_path))
    row = check_case(case)
    assert (row.verdict, row.coverage) == ("agree", 1)
    row = check_case(case, inject=make_bug_injector(make_scale_rewrite(factor, op_type)))
    assert (row.verdict, row.node) == ("mismatch", "first")
