"""The inputs of a decoder with a key-value cache, whose lengths, mask and positions depend on each other."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import traversal
from onnx_cases.model_analysis.indexed_model import IndexedModel
from onnx_cases.model_analysis.inputs import values
from onnx_cases.model_analysis.inputs.dimensions import Dimensions, Sizes, get_declared_dimensions
from onnx_cases.model_analysis.op_categories import get_attribute

Inputs = dict[str, Array]
# By operator: the index of each past operand, and that of the output which extends it.
_CACHE_SLOTS = {
    "GroupQueryAttention": {3: 1, 4: 2},
    "MultiHeadAttention": {6: 1, 7: 2},
    "Attention": {4: 1, 5: 2},
    "QAttention": {8: 1},
}
_CROSS_ATTENTION = re.compile("encoder|cross", re.I)
# The kinds of control input, by the names that exporters give them.
_CONTROL_NAMES = {
    "mask": re.compile("mask", re.I),
    "positions": re.compile("position_ids|cache_position|^positions?$", re.I),
    "past length": re.compile("past_(seq(uence)?_)?len", re.I),
    "total length": re.compile("total_(seq(uence)?_)?len", re.I),
    "last position": re.compile("seqlens_k", re.I),
    "has past": re.compile("use_cache", re.I),
}
# The same by the operands that a model's input can be directly.
_CONTROL_SLOTS = {
    ("GroupQueryAttention", 5): "last position",
    ("GroupQueryAttention", 6): "total length",
    ("GroupQueryAttention", 9): "positions",
}
_ADDITIVE_MASK_VALUE = -10_000
_DEFAULT_CAPACITY = 32


class _Cache(NamedTuple):
    output: str
    axis: int
    """The time axis."""


class Decoder(NamedTuple):
    """The interface of a model that takes `tokens` [batch, time, ...] and extends `caches`."""

    indexed_model: IndexedModel
    tokens: str
    caches: dict[str, _Cache]
    """By input name."""
    controls: dict[str, str]
    """By input name, a key of `_CONTROL_NAMES`."""
    has_group_query_attention: bool
    """That operator leaves padded rows unspecified, and accepts a later prompt only in a batch of one."""

    def _get_dimensions(self, name: str) -> list[int | str]:
        return get_declared_dimensions(self.indexed_model.inputs[name], {})

    @property
    def _masks(self) -> list[str]:
        return [name for name, kind in self.controls.items() if kind == "mask"]

    @property
    def _is_buffer(self) -> bool:
        """Whether a cache has a fixed capacity, of which a control input says how much is in use."""
        name, (output, axis) = next(iter(self.caches.items()))
        declared = next(value for value in self.indexed_model.proto.graph.output if value.name == output)
        size, output_shape = self._get_dimensions(name)[axis], declared.type.tensor_type.shape.dim[axis : axis + 1]
        keeps_size = any(size in (dimension.dim_value, dimension.dim_param) for dimension in output_shape)
        return keeps_size and (isinstance(size, int) or "past length" in self.controls.values())

    def choose_initial_sizes(self, dimensions: Dimensions) -> Sizes:
        """Return the sizes of a prefill, unless `dimensions` fixes a past. Also fix the sizes that those imply."""
        sizes, new_dimension = dimensions.get_initial_sizes(), self._get_dimensions(self.tokens)[1]
        past_dimensions = [self._get_dimensions(name)[cache.axis] for name, cache in self.caches.items()]
        # Exporters may give the past or the total length the name of another dimension.
        past_names = {size for size in past_dimensions if isinstance(size, str)} - {new_dimension}
        if self._is_buffer:
            return sizes | {name: _DEFAULT_CAPACITY for name in past_names if name in dimensions.dynamic_names}
        if not past_names:
            return sizes
        total_dimensions = {self._get_dimensions(name)[-1] for name in self._masks} - {new_dimension, *past_names}
        new, past, total = map(dimensions.find_fixed_size, ([new_dimension], past_names, total_dimensions))
        if total is not None:
            new = total - (past or 0) if new is None else new
            past = total - new if past is None else past
            if new < 1 or past < 0 or past + new != total:
                raise InvalidTestError(
                    f"the mask's length {total} must be the past length ({past}) plus at least one new token ({new})"
                )
            dimensions.fix_sizes({new_dimension: new} if isinstance(new_dimension, str) else {})
        if past is not None:
            dimensions.fix_sizes(dict.fromkeys(past_names, past))
        # A model that takes only one token is never run without a past.
        default_past = sizes[min(past_names)] if new_dimension == 1 and past is None else past or 0
        sizes = dimensions.get_initial_sizes() | dict.fromkeys(past_names, default_past)
        if self.has_group_query_attention and default_past and new != 1:
            sizes |= {name: 1 for name in dimensions.dynamic_names if dimensions.is_batch(name)}
        return sizes

    def add_control_inputs(self, inputs: Inputs, seed: int = 0, is_attended: Array | None = None) -> Inputs:
        """Return `inputs` with each control input that it lacks.

        `is_attended` [batch, total length] is by default the mask in `inputs`, or else is sampled with `seed`.
        """
        (batch_size, new), (name, cache) = inputs[self.tokens].shape[:2], next(iter(self.caches.items()))
        if is_attended is None:
            is_attended = self._find_mask(inputs)
        if is_attended is None:
            static_lengths = (size for mask in self._masks if isinstance(size := self._get_dimensions(mask)[-1], int))
            past = inputs[name].shape[cache.axis]
            if self._is_buffer:
                # Unused rows are unspecified, so a single token fills the buffer.
                past = past - 1 if new == 1 else 0
            shape = batch_size, next(static_lengths, past + new)
            has_padding = any(len(self._get_dimensions(mask)) == 2 for mask in self._masks)
            is_attended = np.ones(shape, np.bool_)
            if has_padding and not self.has_group_query_attention:
                is_attended = values.sample_mask(values.make_rng(seed, 0, "", values.ORDINARY), shape)
        missing_names = [name for name in self.controls if name not in inputs]
        return inputs | {name: self._make_control(name, is_attended, new) for name in missing_names}

    def _find_mask(self, inputs: Inputs) -> Array | None:
        return next((inputs[name] != 0 for name in self._masks if name in inputs and inputs[name].ndim == 2), None)

    def _make_control(self, name: str, is_attended: Array, new: int) -> Array:
        (batch_size, total), kind, declared = is_attended.shape, self.controls[name], self._get_dimensions(name)
        dtype = dtypes.from_onnx(self.indexed_model.inputs[name].type.tensor_type.elem_type)
        if kind == "mask" and len(declared) > 2:
            is_causal = np.tri(new, total, total - new, np.bool_)
            array = np.where(is_causal, 0, _ADDITIVE_MASK_VALUE) if dtypes.is_float(dtype) else is_causal
            sizes = [batch_size, *[1] * (len(declared) - 3), new, total]
        elif kind == "mask":
            array, sizes = is_attended, [batch_size, total]
        elif kind == "positions" and len(declared) > 1:
            array = np.maximum(is_attended.cumsum(1) - 1, 0)[:, total - new :]
            sizes = [*[1] * (len(declared) - 2), batch_size, new]
            array = array[:1] if declared[-2] == 1 else array
        elif kind == "positions":
            array, sizes = np.arange(total - new, total).reshape([new][: len(declared)]), [new][: len(declared)]
        elif kind == "last position":
            array = (is_attended.sum(1) - 1).reshape(-1, *[1] * (len(declared) - 1))
            sizes = list(array.shape)
        else:
            array = np.asarray({"past length": total - new, "total length": total, "has past": total > new}[kind])
            sizes = [batch_size if isinstance(size, str) and "batch" in size else 1 for size in declared]
        shape = [size if isinstance(size, int) else default for size, default in zip(declared, sizes, strict=False)]
        return np.broadcast_to(array, shape).astype(dtype)

    def make_next_step(self, inputs: Inputs, outputs: Mapping[str, Array], prompt: Inputs) -> Inputs | None:
        """Return the decoding step after `inputs`, whose past is in `outputs`. None if a static size prevents one.

        The step's tokens are taken from `prompt`.
        """
        growing_sizes = [self._get_dimensions(name)[cache.axis] for name, cache in self.caches.items()]
        growing_sizes += [self._get_dimensions(name)[-1] for name in self._masks]
        if self._is_buffer or any(isinstance(size, int) for size in growing_sizes):
            return None
        if not outputs.keys() >= {cache.output for cache in self.caches.values()}:
            return None
        step = {name: array for name, array in inputs.items() if name not in self.controls}
        step |= {name: outputs[cache.output] for name, cache in self.caches.items()}
        name, cache = next(iter(self.caches.items()))
        time_dimension, past = self._get_dimensions(self.tokens)[1], step[name].shape[cache.axis]
        for name in step.keys() - self.caches.keys() if isinstance(time_dimension, str) else ():
            if self._get_dimensions(name)[1:2] == [time_dimension] and not _CROSS_ATTENTION.search(name):
                step[name] = prompt[name].take([past], 1, mode="wrap")
        batch_size, new = step[self.tokens].shape[:2]
        is_attended = np.ones((batch_size, past + new), np.bool_)
        if (earlier_mask := self._find_mask(inputs)) is not None:
            if earlier_mask.shape != (batch_size, past):
                return None
            is_attended[:, :past] = earlier_mask
        step = self.add_control_inputs(step, is_attended=is_attended)
        return {name: step[name] for name in inputs}


def find_decoder(indexed_model: IndexedModel) -> Decoder | None:
    """Return the decoder interface of `indexed_model`, or None if it has no cache that it returns extended."""
    if not all(value.type.tensor_type.HasField("shape") for value in indexed_model.inputs.values()):
        return None
    shapes = {name: get_declared_dimensions(value, {}) for name, value in indexed_model.inputs.items()}
    caches = {
        name: _Cache(output, _find_time_axis(shapes[name]) if axis is None else axis % len(shapes[name]))
        for name, output, axis in _pair_caches(indexed_model)
        if name in shapes and len(shapes[name]) > 2 and output in indexed_model.outputs
        if not _CROSS_ATTENTION.search(name)
    }
    if not caches:
        return None
    nodes = list(traversal.iter_nodes(indexed_model.proto.graph))
    other_names = [name for name in shapes if name not in caches and not _CROSS_ATTENTION.search(name)]
    controls = {name: kind for name in other_names for kind, pattern in _CONTROL_NAMES.items() if pattern.search(name)}
    controls = {name: kind for name, kind in controls.items() if kind != "mask" or len(shapes[name]) > 1}
    for node in nodes:
        for index, name in enumerate(node.input):
            if name in other_names and (kind := _CONTROL_SLOTS.get((node.op_type, index))):
                controls[name] = kind
    candidates = [name for name in other_names if name not in controls and len(shapes[name]) in (2, 3)]
    tokens = max(candidates, key=lambda name: bool(re.search("input_ids|inputs_embeds", name)), default=None)
    has_group_query_attention = any(node.op_type == "GroupQueryAttention" for node in nodes)
    return Decoder(indexed_model, tokens, caches, controls, has_group_query_attention) if tokens else None


def _pair_caches(indexed_model: IndexedModel) -> Iterator[tuple[str, str, int | None]]:
    """Yield each value that may be a past, the one that extends it, and its time axis if a node states that."""

    def strip_tense(name: str) -> str:
        return re.sub(r"past|present|key_values|[\W_]", "", name.lower())

    present_names = {strip_tense(name): name for name in indexed_model.outputs if "present" in name.lower()}
    for name in indexed_model.inputs:
        if "past" in name.lower() and strip_tense(name) in present_names:
            yield name, present_names[strip_tense(name)], None
    for node in indexed_model.nodes:
        if node.op_type == "Concat" and len(node.input) == 2 and re.search("past|cache", node.input[0], re.I):
            yield node.input[0], node.output[0], get_attribute(node, "axis")
        for input_index, output_index in _CACHE_SLOTS.get(node.op_type, {}).items():
            if input_index < len(node.input) and output_index < len(node.output):
                yield node.input[input_index], node.output[output_index], -2


def _find_time_axis(shape: list[int | str]) -> int:
    """Return the axis that is named as a length, or else the last dynamic one after the batch."""

    def rank_axis(axis: int) -> tuple[bool, bool, bool]:
        is_dynamic = isinstance(size := shape[axis], str)
        is_named = is_dynamic and ":" not in str(size) and bool(re.search("past|seq", str(size), re.I))
        return is_named, is_dynamic, axis == len(shape) - 2

    return max(reversed(range(1 + (len(shape) == 5), len(shape))), key=rank_axis)
