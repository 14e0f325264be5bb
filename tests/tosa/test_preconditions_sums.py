"""Partial sums, against a direct implementation of the specifications' loops."""

from itertools import accumulate

import numpy as np
import pytest

from onnx_cases.tosa.preconditions import find_violation, sample_valid_inputs, sums
from onnx_cases.tosa.versions import V0_40, V1_0
from tosa.valid_graphs import EXAMPLE_KEYS, make_example, make_operator_graph

OPS = "AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED MATMUL TRANSPOSE_CONV2D".split()


def list_terms(version, op, attributes, inputs, index):
    """List the terms of the output element at `index` in order, with the examples' zero points."""
    if op == "MATMUL":
        a, b = inputs["a"].astype(int) - 3, inputs["b"].astype(int) + 4
        return list((a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :])[index])
    n, *position, channel = index
    x = inputs["a"][n].astype(int) - 3
    w = inputs["b"].astype(int) + 4 if "b" in inputs else None
    bias = [int(inputs["c"][channel])] if "c" in inputs else []
    if op == "FULLY_CONNECTED":
        return [*x * w[channel], *bias]
    kernel = (
        attributes["kernel"] if op == "AVG_POOL2D" else w.shape[slice(2) if op == "DEPTHWISE_CONV2D" else slice(1, -1)]
    )
    pad, stride = (np.array(attributes.get("pad") or attributes["out_pad"])[::2], attributes["stride"])
    terms_by_source = {}
    for tap in np.ndindex(*kernel):
        if op == "TRANSPOSE_CONV2D":
            source = tuple((position - pad - tap) / stride)
        else:
            source = tuple(np.multiply(position, stride) - pad + tap)
        if source not in np.ndindex(x.shape[:-1]):
            continue
        source = tuple(map(int, source))
        if op == "AVG_POOL2D":
            terms_by_source[source] = [x[source][channel]]
        elif op == "DEPTHWISE_CONV2D":
            c, m = divmod(channel, w.shape[3])
            terms_by_source[source] = [x[source][c] * w[tap][c, m]]
        else:
            terms_by_source[source] = x[source] * w[channel][tap]
    if (version, op) == (V0_40, "TRANSPOSE_CONV2D"):
        return bias + [term for source in sorted(terms_by_source) for term in terms_by_source[source]]
    return [term for products in terms_by_source.values() for term in products] + bias


@pytest.mark.parametrize(("version", "op"), [pair for pair in EXAMPLE_KEYS if pair[1] in OPS])
@pytest.mark.parametrize("seed", "abcd")
def test_largest_partial_sum_is_found(version, op, seed, monkeypatch):
    graph = make_example(version, op)
    inputs, attributes = sample_valid_inputs(graph, seed), graph.main.operators[-1].attributes
    max_sums = {
        index: max(map(abs, accumulate(list_terms(version, op, attributes, inputs, index))), default=0)
        for index in np.ndindex(graph.main.tensors["y"].shape)
    }
    max_sum = max(max_sums.values())
    monkeypatch.setattr(sums, "_CHUNK_SIZE", 64)
    monkeypatch.setattr(sums, "get_type_range", lambda _: (-max_sum, max_sum))
    assert find_violation(graph, inputs) is None
    monkeypatch.setattr(sums, "get_type_range", lambda _: (1 - max_sum, max_sum - 1))
    reason = find_violation(graph, inputs)
    assert any(f"output{list(index)}" in reason for index in max_sums if max_sums[index] == max_sum)


@pytest.mark.parametrize(("count", "fits"), [(2**17 - 1, True), (2**17, False)])
def test_48_bit_accumulator(count, fits):
    operands = f"INT16[1,1,{count}]=-32768 INT16[1,{count},1]=-32768 INT16[1]=0 INT16[1]=0"
    reason = find_violation(make_operator_graph(V1_0, "MATMUL", f"{operands} -> INT48[1,1,1]"), {})
    assert reason is None if fits else reason.endswith(f"output[0, 0, 0] is {2**47}")
