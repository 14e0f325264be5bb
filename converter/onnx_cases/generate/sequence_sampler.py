"""Draws a sequence of input sets for any generated case.

The case's generator runs again on the same random choices, with other shapes, other data or a few other choices. If
it builds the same model, its inputs are one more set. So every set satisfies the generator's own constraints, which
the oracle alone does not check.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnx_cases.case import Case, InputSet
from onnx_cases.dtypes import Shape
from onnx_cases.generate import values
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.input_sequences import set_input_sets
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import RecordedRandom, Sampler, SampleRejectedError, require
from onnx_cases.generate.suite import CaseFamily, is_informative
from onnx_cases.graph import traversal
from onnx_cases.oracle.errors import SizeLimitError

_MAX_ATTEMPTS = 3
_MUTATION_ATTEMPTS_PER_VARIANT = 10
_MAX_ELEMENTS = 20_000
# The probability of keeping a sample in which only the values change. Some operators have no other.
_STATIC_SAMPLE_PROBABILITY = 0.3


class _Variant(NamedTuple):
    """An input set, and the arguments of RecordedRandom that produce its shapes."""

    input_set: InputSet
    choices: Sequence[float]
    shape_overrides: Mapping[int, Shape]


def make_sequence_family(family: CaseFamily, weight: float) -> CaseFamily:
    """Return `family` with `weight` cases, each of which runs a sequence of input sets in one session."""
    return family._replace(weight=weight, build=functools.partial(_build_with_sequence, family))


def _build_with_sequence(family: CaseFamily, g: GraphGenerator) -> Sequence[Value]:
    # Extreme values and large tensors are the subject of other suites.
    g.distribution, g.is_large, g.dynamic_axis_count = g.pick_from(values.WELL_CONDITIONED), False, 0
    g.input_sampler = sampler = Sampler(g.random)
    g.random = recording = RecordedRandom(sampler.random, sampler.random.random())
    g.extend_case = lambda case: _SequenceSampler(family, g, recording, case).draw_sequence()
    return family.build(g)


class _SequenceSampler(Sampler):
    """Draws further input sets for `case`, which `g` has built from `family` with the choices in `recording`."""

    def __init__(self, family: CaseFamily, g: GraphGenerator, recording: RecordedRandom, case: Case) -> None:
        super().__init__(g.input_sampler.random)
        self._family, self._g, self._recording, self._case = family, g, recording, case
        self._model = _load_without_sizes(case)
        self._first = _Variant(case.input_sets[0], recording.recorded_choices, {})
        self._control_names = case.inputs.keys() - g.drawn_names
        """The inputs that the generator computes, such as indices and pads."""

    def draw_sequence(self) -> None:
        """Replace the input set of the case with a sequence."""
        require(self._case.inputs and is_informative(self._g, self._case))
        changes = [self._grow_shape, self._reduce_shape, *[self._empty_shape] * self.draw_bool(0.5)]
        variants = [variant for change in changes if (variant := self._try_shape_change(change))]
        if self._control_names or not variants:
            variants += self._draw_mutations(1 if variants else 2)
        # A cache that is keyed by the element count fails on this set, or on the return from it.
        variants = list(filter(None, [*self.permute(variants), self._try_shape_change(self._rearrange_shape)]))
        require(variants or self.draw_bool(_STATIC_SAMPLE_PROBABILITY))
        first = self._first
        input_sets = [first.input_set, self._redraw_values(first)]
        input_sets += [*(variant.input_set for variant in variants), self._redraw_values(first)]
        if variants:
            earlier = self.pick_from(variants)
            input_sets.append(earlier.input_set if self.draw_bool(0.3) else self._redraw_values(earlier))
            # A runtime plans for the shapes of its first run, so any shape may be first.
            input_sets[:0] = [self.pick_from(variants).input_set] * self.draw_bool(0.3)
        set_input_sets(self._case, self._model, input_sets)

    def _rebuild_case(self, choices: Sequence[float], shapes: Mapping[int, Shape], array_seed: float) -> _Variant:
        """Build the case again. Raises SampleRejectedError unless the model is the same."""
        g = GraphGenerator(self.random, self._g.opset, self._g.distribution, False, self._g.scope.is_fusable)
        g.random, g.dynamic_axis_count = RecordedRandom(self.random, array_seed, choices, shapes), 0
        g.input_sampler, case = self, Case("", "", "", "")
        try:
            g.finalize_case(self._family.build(g), case, min(self._family.opsets))
        except SizeLimitError:
            raise SampleRejectedError from None
        require(_load_without_sizes(case) == self._model and is_informative(g, case))
        return _Variant(case.input_sets[0], choices, shapes)

    def _redraw_values(self, variant: _Variant) -> InputSet:
        """Return new values in the shapes of `variant`, or its own values if no others are valid."""
        # A new seed also changes the data that a generator computes, unless the model contains some of it.
        for array_seed in [self.random.random()] * bool(self._control_names) + [
            self._recording.array_seed
        ] * _MAX_ATTEMPTS:
            with contextlib.suppress(SampleRejectedError):
                input_set = self._rebuild_case(variant.choices, variant.shape_overrides, array_seed).input_set
                require(_get_shapes(input_set) == _get_shapes(variant.input_set))
                return input_set
        return variant.input_set

    def _try_shape_change(self, change: Callable[[list[int]], None]) -> _Variant | None:
        """Return a variant in which `change` has modified the sizes of one drawn shape."""
        for _ in range(_MAX_ATTEMPTS):
            with contextlib.suppress(SampleRejectedError):
                index, shape = self.pick_from([item for item in enumerate(self._recording.shapes) if item[1]])
                change(sizes := list(shape))
                require(tuple(sizes) != shape and math.prod(sizes) <= _MAX_ELEMENTS)
                variant = self._rebuild_case(self._first.choices, {index: tuple(sizes)}, self._recording.array_seed)
                require(_get_shapes(variant.input_set) != _get_shapes(self._first.input_set))
                return variant
        return None

    def _draw_axes(self, sizes: Sequence[int]) -> list[int]:
        axes = range(len(sizes))
        return self.draw_subset(axes) if self.draw_bool(0.4) else [self.pick_from(axes)]

    def _grow_shape(self, sizes: list[int]) -> None:
        for axis in self._draw_axes(sizes):
            sizes[axis] = sizes[axis] * self.pick(1, 2, 2, 3, 4, 16) + self.pick(0, 1, 3)

    def _reduce_shape(self, sizes: list[int]) -> None:
        for axis in self._draw_axes(sizes):
            sizes[axis] = max(self.pick(1, sizes[axis] // 2, sizes[axis] - 1), min(sizes[axis], 1))

    def _empty_shape(self, sizes: list[int]) -> None:
        sizes[self.draw_int(0, len(sizes) - 1)] = 0

    def _rearrange_shape(self, sizes: list[int]) -> None:
        """Change two axes, usually the last two, and keep the element count."""
        require(len(sizes) > 1)
        first, second = self.permute(range(len(sizes))[-2:] if self.draw_bool() else range(len(sizes)))[:2]
        if (divisor := self.draw_divisor(sizes[first])) > 1 and self.draw_bool(0.3):
            sizes[first], sizes[second] = sizes[first] // divisor, sizes[second] * divisor
        else:
            sizes[first], sizes[second] = sizes[second], sizes[first]

    def _draw_mutations(self, max_count: int) -> list[_Variant]:
        """Return variants in which one other choice changes a shape or a control input, such as pads."""
        variants: list[_Variant] = []
        indices = self.permute(range(len(self._first.choices)))
        for _ in range(_MUTATION_ATTEMPTS_PER_VARIANT * max_count):
            if not indices or len(variants) == max_count:
                break
            choices = list(self._first.choices)
            choices[index := indices.pop()] = self.random.random()
            with contextlib.suppress(SampleRejectedError):
                variant = self._rebuild_case(choices, {}, self._recording.array_seed)
                require(all(self._is_different(variant, other) for other in (self._first, *variants)))
                variants.append(variant)
                indices.append(index)
        return variants

    def _is_different(self, first: _Variant, second: _Variant) -> bool:
        """Return whether `first` and `second` differ in more than the values of their drawn tensors."""
        first_inputs, second_inputs = first.input_set.inputs, second.input_set.inputs
        return _get_shapes(first.input_set) != _get_shapes(second.input_set) or not all(
            np.array_equal(first_inputs[name], second_inputs[name]) for name in self._control_names
        )


def _get_shapes(input_set: InputSet) -> list[Shape]:
    return [array.shape for array in input_set.inputs.values()]


def _load_without_sizes(case: Case) -> onnx.ModelProto:
    """Return the model of `case`, in which every graph declares ranks and no sizes."""
    model = onnx.ModelProto.FromString(case.model or b"")
    for graph in traversal.iter_graphs(model.graph):
        for value in *graph.input, *graph.output, *graph.value_info:
            for dimension in value.type.tensor_type.shape.dim:
                dimension.Clear()
    return model
