"""Every mutation of a valid graph is either rejected or lowered to a valid model."""

import copy
import random

import numpy as np
import onnx
import pytest

from onnx_cases.tosa import block_scaling, preconditions, rules
from onnx_cases.tosa.graph import DTYPES
from tosa.valid_graphs import EXAMPLE_KEYS, make_example, make_model


def mutate_numbers(values, rng):
    values = list(values)
    index = rng.randrange(len(values) + 1)
    values[index : index + rng.choice([0, 1, 1, 1])] = rng.choice([[], *([n] for n in range(-1, 5))])
    return values


def mutate_graph(graph, rng):
    operator = graph.main.operators[-1]
    tensor = rng.choice(list(graph.main.tensors.values()))
    kind = rng.choice(["shape", "every shape", "type", "every type", "values", "attribute"])
    targets = [t for t in graph.main.tensors.values() if kind.startswith("every") or t is tensor]
    if kind.endswith("shape"):
        old, new = tensor.shape, tuple(mutate_numbers(tensor.shape, rng))
        for target in targets:
            target.shape = new if target.shape == old else target.shape
    elif kind.endswith("type"):
        old, new = tensor.type, rng.choice(list(DTYPES))
        for target in targets:
            target.type = new if target.type == old else target.type
    elif kind == "values" and tensor.data is not None and tensor.data.size:
        tensor.data = tensor.data.copy()
        tensor.data.flat[rng.randrange(tensor.data.size)] = rng.randrange(-1, 5)
    elif operator.attributes:
        name, value = rng.choice(list(operator.attributes.items()))
        if isinstance(value, list):
            value = mutate_numbers(value, rng)
            operator.attributes[name] = [n & 255 for n in value] if "_val" in name else value
        elif isinstance(value, int):
            operator.attributes[name] = type(value)(rng.randrange(-1, 4))
    for target in graph.main.tensors.values():
        if target.data is not None:
            shape = [max(size, 0) for size in target.shape]
            target.data = np.resize(target.data.astype(np.float64), shape).astype(DTYPES[target.type])


@pytest.mark.parametrize(("version", "op"), EXAMPLE_KEYS)
def test_mutant_is_rejected_or_lowers(version, op):
    rng, rejected_count = random.Random(f"{version}{op}"), 0
    for _ in range(40):
        graph = copy.deepcopy(make_example(version, op))
        for _ in range(rng.choice([1, 1, 2])):
            mutate_graph(graph, rng)
        if rules.find_violation(graph):
            rejected_count += 1
            continue
        graph = block_scaling.split_block_scaled(graph)
        inputs = preconditions.sample_valid_inputs(graph, op)
        if not preconditions.find_violation(graph, inputs):
            onnx.checker.check_model(make_model(graph, inputs), full_check=True)
    assert rejected_count


@pytest.mark.parametrize(("version", "op"), EXAMPLE_KEYS)
def test_every_output_dimension_and_type_is_checked(version, op):
    graph = make_example(version, op)
    for name in graph.main.outputs:
        output = graph.main.tensors[name]
        shape, type_name = output.shape, output.type
        for axis in range(len(shape) + 1):
            output.shape = (*shape[:axis], 11, *shape[axis + 1 :])
            assert rules.find_violation(graph), output
        output.shape = shape
        output.type = "UINT16"
        assert rules.find_violation(graph).rule in ("WrongOutputType", "WrongOutputShapeType")
        output.type = type_name
