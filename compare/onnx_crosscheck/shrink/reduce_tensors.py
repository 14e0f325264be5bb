"""Reduction of a failing model's tensor shapes, values and attributes.

Each reduction is heuristic. The reducer rejects a candidate that is invalid or does not fail.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from onnx_cases.dtypes import Array
from onnx_cases.graph.extraction import Sample, extract_validated
from onnx_cases.graph.schemas import find_schema
from onnx_cases.graph.serialization import get_declared_sizes
from onnx_cases.graph.traversal import copy_node, find_attribute, get_default_opset, get_subgraphs
from onnx_crosscheck.check.minimization import minimize_sequence
from onnx_crosscheck.shrink.reducer import Reducer

_MAX_CHUNK_COUNT = 8
_MAX_GROUP_COUNT = 40
_MAX_READABLE_SIZE = 8
# By operator, the index of the input that contains the output shape.
_SHAPE_INPUT_INDEX = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}
# By input index of RNN, GRU and LSTM, the axes that concatenate the gates' hidden states.
_HIDDEN_AXES = {1: [1], 2: [1, 2], 3: [1], 5: [2], 6: [2], 7: [1]}


def reduce_tensors(reducer: Reducer) -> None:
    """Reduce the shapes, optional operands and values of the failing model in `reducer`."""
    previous = None
    while reducer.failure.has_oracle_outputs and previous is not reducer.sample:
        previous = reducer.sample
        _keep_worst_element(reducer)
        _reduce_hidden_states(reducer)
        _reduce_axes(reducer)
        _drop_leading_axes(reducer)
        _drop_optional_operands(reducer)
    for name, array in reducer.sample.data.items():
        if reducer.failure.has_oracle_outputs and array.size > _MAX_READABLE_SIZE and array.dtype.kind != "O":
            _zero_elements(reducer, name, array)


def _rebuild_resized(previous: Sample, nodes: Iterable[NodeProto], data: Mapping[str, Array]) -> Sample | None:
    """Rebuild `previous` with `nodes` and `data`.

    Dynamic output shapes stay dynamic, since a static one would give the runtime the result of its
    shape inference.
    """
    sample = extract_validated(previous, nodes, previous.outputs, data, is_resized=True)
    if sample is None:
        return None
    model = ModelProto.FromString(sample.content)
    for previous_value, value in zip(previous.model.graph.output, model.graph.output, strict=True):
        if None in get_declared_sizes(previous_value.type.tensor_type):
            for size in value.type.tensor_type.shape.dim:
                size.Clear()
    return Sample(model, sample.inputs)


def _try_mapping_tensors(reducer: Reducer, transform: Callable[[Array], Array]) -> bool:
    previous = reducer.sample
    data = {name: transform(array) for name, array in previous.data.items()}
    return reducer.try_new_values(_rebuild_resized(previous, previous.nodes, data)) and reducer.sample is not previous


def _keep_worst_element(reducer: Reducer) -> None:
    """Keep only the elements that broadcast to the worst one, as in an element-wise graph."""
    worst_index = reducer.failure.worst_index or []

    def slice_element(array: Array) -> Array:
        index = [*[0] * array.ndim, *worst_index][len(worst_index) :]
        index_sizes = zip(index, array.shape, strict=True)
        return np.asarray(array[tuple(slice(i, i + 1) if n > 1 else slice(1) for i, n in index_sizes)])

    if worst_index:
        _try_mapping_tensors(reducer, slice_element)


def _drop_leading_axes(reducer: Reducer) -> None:
    while _try_mapping_tensors(reducer, lambda x: x[0] if x.ndim > 1 and len(x) == 1 else x):
        pass


def _drop_optional_operands(reducer: Reducer) -> None:
    """Remove the optional attributes and inputs that the failure does not need."""
    opset = get_default_opset(reducer.sample.model)
    for node in reducer.sample.nodes:
        if node.domain or not (schema := find_schema("", node.op_type, opset)):
            continue
        for name in [attribute.name for attribute in node.attribute]:
            if name in schema.attributes and not schema.attributes[name].is_required:
                _try_node_edit(reducer, node, functools.partial(_remove_attribute, name))
        # A subgraph has an input for each of the node's.
        for _ in () if get_subgraphs(node) else node.input[schema.min_input_count :]:
            if not _try_node_edit(reducer, node, lambda node_copy: node_copy.input.pop()):
                break


def _remove_attribute(name: str, node: NodeProto) -> None:
    node.attribute.remove(find_attribute(node, name))


def _try_node_edit(reducer: Reducer, node: NodeProto, edit: Callable[[NodeProto], object]) -> bool:
    previous = reducer.sample
    nodes = list(map(copy_node, previous.nodes))
    for node_copy in nodes:
        if node_copy.output == node.output:
            edit(node_copy)
    return reducer.try_new_values(_rebuild_resized(previous, nodes, {})) and reducer.sample is not previous


class _Dimension(NamedTuple):
    """A location in the model that stores a dimension's size."""

    kind: Literal["axis", "entry", "group", "kernel_shape"]
    owner: str
    """A tensor's name or, for an attribute, the first output of its node."""
    position: int


def _find_dimensions(sample: Sample) -> dict[_Dimension, int]:
    sizes: dict[_Dimension, int] = {}
    for name, array in sample.data.items():
        sizes |= {_Dimension("axis", name, i - array.ndim): n for i, n in enumerate(array.shape)}
    for node in sample.nodes:
        position = _SHAPE_INPUT_INDEX.get(node.op_type, len(node.input))
        for name in sample.data.keys() & node.input[position : position + 1]:
            entries = sample.data[name].reshape(-1).tolist()
            sizes.pop(_Dimension("axis", name, -1), None)
            sizes |= {_Dimension("entry", name, i - len(entries)): n for i, n in enumerate(entries)}
        for attribute in node.attribute:
            if attribute.name == "group":
                sizes[_Dimension("group", node.output[0], 0)] = attribute.i
            elif attribute.name == "kernel_shape" and "Conv" in node.op_type:
                for i, n in enumerate(attribute.ints, -len(attribute.ints)):
                    sizes[_Dimension("kernel_shape", node.output[0], i)] = n
    return {dimension: size for dimension, size in sizes.items() if size > 1}


def _propose_groups(sample: Sample) -> Iterator[tuple[_Dimension, ...]]:
    """Yield candidate groups of dimensions that must be resized together to keep `sample` valid."""
    by_size = defaultdict(list)
    for dimension, size in _find_dimensions(sample).items():
        by_size[size].append(dimension)
    for _, dimensions in sorted(by_size.items(), reverse=True):
        positions = dict.fromkeys(dimension.position for dimension in dimensions)
        aligned = (tuple(p for p in dimensions if p.position == position) for position in positions)
        small_groups = (group for n in (1, 2, 3, 4) for group in itertools.combinations(dimensions, n))
        candidates = itertools.chain(aligned, [tuple(dimensions)], itertools.islice(small_groups, _MAX_GROUP_COUNT))
        yield from (g for g in dict.fromkeys(candidates) if any(p.kind in ("axis", "entry") for p in g))


def _reduce_axes(reducer: Reducer) -> None:
    for group in _propose_groups(reducer.sample):
        previous = reducer.sample
        sizes = _find_dimensions(previous)
        lengths = {sizes.get(dimension, 1) for dimension in group}
        if len(lengths) == 1 and (size := lengths.pop()) > 1:
            _reduce_axis(reducer, size, functools.partial(_try_resize, reducer, previous, group))


def _try_resize(reducer: Reducer, previous: Sample, group: Sequence[_Dimension], indices: Sequence[int]) -> bool:
    data = dict(previous.data)
    nodes = {node.output[0]: copy_node(node) for node in previous.nodes}
    for kind, owner, position in group:
        if kind == "axis":
            data[owner] = data[owner].take(indices, position)
        elif kind == "entry":
            data[owner] = data[owner].copy()
            data[owner][position] = len(indices)
        else:
            attribute = find_attribute(nodes[owner], kind)
            if kind == "group":
                attribute.i = len(indices)
            else:
                attribute.ints[position] = len(indices)
    return reducer.try_new_values(_rebuild_resized(previous, nodes.values(), data))


def _reduce_hidden_states(reducer: Reducer) -> None:
    for node in reducer.sample.nodes:
        size = next((a.i for a in node.attribute if a.name == "hidden_size"), 1)
        if size > 1 and node.op_type in ("RNN", "GRU", "LSTM"):
            try_indices = functools.partial(_try_hidden_indices, reducer, reducer.sample, node, size)
            _reduce_axis(reducer, size, try_indices)


def _try_hidden_indices(reducer: Reducer, previous: Sample, node: NodeProto, size: int, indices: Sequence[int]) -> bool:
    data, node_copy = dict(previous.data), copy_node(node)
    for input_index, name in enumerate(node.input):
        for axis in _HIDDEN_AXES.get(input_index, ()) if name in data else ():
            gates = range(0, data[name].shape[axis] - size + 1, size)
            data[name] = data[name].take([gate + i for gate in gates for i in indices], axis)
    find_attribute(node_copy, "hidden_size").i = len(indices)
    nodes = [node_copy if other.output == node.output else other for other in previous.nodes]
    return reducer.try_new_values(_rebuild_resized(previous, nodes, data))


def _reduce_axis(reducer: Reducer, size: int, is_sufficient: Callable[[Sequence[int]], bool]) -> None:
    """Minimise the indices of an axis of length `size`, trying the worst element's first."""
    failure = reducer.failure
    shape = failure.difference.expected_shape if failure.difference else []
    hints = [i for i, n in zip(failure.worst_index or [], shape, strict=False) if n == size]
    if not any(is_sufficient([index]) for index in dict.fromkeys(hints or [0])):
        minimize_sequence(range(size), is_sufficient, _MAX_CHUNK_COUNT)


def _zero_elements(reducer: Reducer, name: str, array: Array) -> None:
    """Zero the elements of the tensor `name` that the failure does not need."""
    previous, flat = reducer.sample, array.reshape(-1)

    def is_sufficient(indices: Sequence[int]) -> bool:
        values = np.zeros_like(flat)
        values[indices] = flat[indices]
        data = {name: values.reshape(array.shape)}
        return reducer.try_new_values(extract_validated(previous, previous.nodes, previous.outputs, data))

    if not is_sufficient([]):
        minimize_sequence(np.flatnonzero(flat != 0).tolist(), is_sufficient, _MAX_CHUNK_COUNT)
