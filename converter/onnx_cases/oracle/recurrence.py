"""Tolerance intervals for the state of a recurrence.

Interval arithmetic ignores error cancellation, so in a trained network the width grows tenfold with
each step. Here intervals bound only each step's local error. Its propagation is measured: the
recurrence is rerun several times, with every step perturbed up or down by its full error bound.
"""

import math
from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from onnx_cases.dtypes import Array, Shape
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE, make_flags, merge_flags

type State = Sequence[FloatInterval]
type StepFunction = Callable[[State, State], State]
"""Maps a state and one step's inputs to the next state. It must accept extra leading axes."""

_RUN_COUNT = 8
_SAFETY_FACTOR = 3
# A perturbed run has diverged, as in a chaotic network, if it deviates by this relative error.
_DIVERGENCE_THRESHOLD = 0.25


def unroll_recurrence(step: StepFunction, initial: State, inputs: State) -> list[FloatInterval]:
    """Apply `step` from the state `initial` to `inputs`, and return the state after each step.

    Axis 0 is time in `inputs`, and the batch in a state.
    """
    exact = _compute_states(step, initial, inputs)
    if not initial[0].tracks_bounds or not exact[0].size:
        return [component.with_arrays(values) for component, values in zip(initial, exact, strict=True)]
    previous = [
        component[None].concatenate([component.with_arrays(values[:-1])])
        for component, values in zip(initial, exact, strict=True)
    ]
    local_states = step(previous, inputs)
    errors = [zero_nonfinite(component.get_radius()) for component in local_states]
    deviations = _measure_deviations(step, initial, inputs, exact, errors)
    row_flags = _compute_divergence_flags(local_states, deviations)
    return [
        component.widen_absolute(_SAFETY_FACTOR * zero_nonfinite(deviation)).add_flags(
            _expand_flags(row_flags, component.rank)
        )
        for component, deviation in zip(local_states, deviations, strict=True)
    ]


def _make_untracked(template: FloatInterval, values: Array) -> FloatInterval:
    return FloatInterval(template.dtype, values, tracks_bounds=False)


def _compute_states(step: StepFunction, initial: State, inputs: State) -> list[Array]:
    step_count = inputs[0].shape[0]
    check_size((step_count, *initial[0].shape), initial[0].dtype)
    history = [np.empty((step_count, *component.shape)) for component in initial]
    state: State = [_make_untracked(component, component.value) for component in initial]
    for t in range(step_count):
        check_deadline()
        state = step(state, [_make_untracked(x, x.value[t]) for x in inputs])
        for values, component in zip(history, state, strict=True):
            values[t] = component.value
    return history


def _measure_deviations(
    step: StepFunction, initial: State, inputs: State, exact: list[Array], errors: list[Array]
) -> list[Array]:
    """Return each element's largest deviation, among the perturbed runs, due to earlier steps."""
    random = Random(0)
    constant_signs = [_sample_signs(random, component.shape) for component in initial]
    deviations = [np.zeros_like(values) for values in exact]
    state: State = [_make_untracked(p, np.broadcast_to(p.value, (_RUN_COUNT, *p.shape))) for p in initial]
    for t in range(len(exact[0])):
        check_deadline()
        state = step(state, [_make_untracked(x, x.value[t]) for x in inputs])
        perturbed = []
        for i, component in enumerate(state):
            is_same = (component.value == exact[i][t]) | np.isnan(exact[i][t])
            deviations[i][t] = np.where(is_same, 0, np.abs(component.value - exact[i][t])).max(0)
            # Half of the runs keep a constant sign, like the error of an approximated function.
            signs = _sample_signs(random, initial[i].shape)
            signs[::2] = constant_signs[i][::2]
            perturbed.append(_make_untracked(component, component.value + signs * errors[i][t]))
        state = perturbed
    return deviations


def _sample_signs(random: Random, shape: Shape) -> Array:
    """Return a sign for each perturbed run and element. The second half negates the first."""
    half_shape = (_RUN_COUNT // 2, *shape)
    signs = (np.frombuffer(random.randbytes(math.prod(half_shape)), np.uint8) & 1) * 2.0 - 1
    return np.concatenate([signs, -signs]).reshape(_RUN_COUNT, *shape)


def _compute_divergence_flags(local_states: State, deviations: list[Array]) -> Array | None:
    """Return flags by step and batch entry. A flag that is set persists in all later steps."""
    component_flags = []
    for component, deviation in zip(local_states, deviations, strict=True):
        scale = zero_nonfinite(component.value, np.abs).max(-1, keepdims=True, initial=1)
        is_unbounded = np.isinf(component.get_radius()) | ~(deviation < _DIVERGENCE_THRESHOLD * scale)
        if (flags := merge_flags(component.undefined_flags, make_flags(is_unbounded, UNSTABLE))) is not None:
            component_flags.append(np.bitwise_or.reduce(flags, tuple(range(2, flags.ndim))))
    row_flags = merge_flags(*component_flags)
    return None if row_flags is None else np.bitwise_or.accumulate(row_flags)


def _expand_flags(row_flags: Array | None, rank: int) -> Array | None:
    return None if row_flags is None else row_flags.reshape(*row_flags.shape, *[1] * (rank - 2))
