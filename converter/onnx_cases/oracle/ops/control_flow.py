"""If, Loop and Scan."""

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ValueInfoProto

from onnx_cases import dtypes
from onnx_cases.graph import traversal
from onnx_cases.graph.serialization import is_static
from onnx_cases.oracle.budget import check_deadline, check_size
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.interval import UNSPECIFIED, IntervalTensor
from onnx_cases.oracle.ops import RANDOM_OPERATORS
from onnx_cases.oracle.registry import Ints, Scope, op, require_exact_value
from onnx_cases.oracle.values import UnknownValue, Value, make_interval, make_zero, select_tensors

# A Loop with a known trip count is abandoned after _TIMED_TRIPS iterations, if the remaining ones
# would exceed the timeout even at _MAX_SPEEDUP times the best speed so far.
_TIMED_TRIPS = 1000
_MAX_SPEEDUP = 10


@op("If")
def if_(condition: bool, *, then_branch: GraphProto, else_branch: GraphProto, scope: Scope) -> tuple[Value, ...]:
    return tuple(scope.run(then_branch if condition else else_branch, []))


@op("Loop")
def loop(
    max_trip_count: int | None = None,
    condition: IntervalTensor | None = None,
    *carried: Value,
    body: GraphProto,
    scope: Scope,
    outputs: int,
) -> tuple[Value, ...]:
    """If `condition` is omitted, the condition output of `body` is ignored."""
    state, steps = list(carried), list[Sequence[Value]]()
    min_trip_seconds = math.inf
    keep_going: Value = condition or make_interval(np.array(True), tracks_bounds=scope.tracks_bounds)
    for trip in itertools.count():
        if condition and isinstance(keep_going, UnknownValue):
            return (keep_going,) * outputs
        if (max_trip_count is not None and trip >= max_trip_count) or (
            condition and isinstance(keep_going, IntervalTensor) and not require_exact_value(keep_going).item()
        ):
            break
        if trip == _TIMED_TRIPS and not (condition and _may_stop_early(body)):
            remaining_trips = math.inf if max_trip_count is None else max_trip_count - trip
            check_deadline(remaining_trips * min_trip_seconds / _MAX_SPEEDUP)
        start_time = time.perf_counter()
        keep_going, *results = scope.run(
            body, [make_interval(np.array(trip), tracks_bounds=scope.tracks_bounds), keep_going, *state]
        )
        min_trip_seconds = min(min_trip_seconds, time.perf_counter() - start_time)
        state = results[: len(state)]
        _append_scan_outputs(steps, results[len(state) :])
    value_info = body.output[1 + len(state) :]
    return *state, *(_stack_outputs([step[i] for step in steps], value, scope) for i, value in enumerate(value_info))


def _may_stop_early(body: GraphProto) -> bool:
    """Return whether the condition of `body` depends on the iteration or on carried values."""
    varying_names = [value.name for index, value in enumerate(body.input) if index != 1]
    has_random_node = any(node.op_type in RANDOM_OPERATORS for node in traversal.iter_nodes(body))
    return has_random_node or body.output[0].name in traversal.find_dependent_names(body.node, varying_names)


def _append_scan_outputs(steps: list[Sequence[Value]], outputs: Sequence[Value]) -> None:
    for output in outputs:
        if isinstance(output, IntervalTensor):
            check_size((len(steps) + 1, *output.shape), output.dtype)
    if outputs:
        steps.append(outputs)


def _stack_outputs(items: Sequence[Value], value_info: ValueInfoProto, scope: Scope, axis: int = 0) -> Value:
    for item in items:
        if isinstance(item, UnknownValue):
            return item
    if intervals := select_tensors(items):
        return intervals[0].merge_elements(intervals[1:], lambda *arrays: np.stack(arrays, axis))
    tensor = value_info.type.tensor_type
    if not (tensor.elem_type and (is_static(tensor) or not scope.tracks_bounds)):
        return UnknownValue("a scan output of zero iterations has an unspecified shape", UNSPECIFIED)
    empty = np.zeros([0, *(n.dim_value for n in tensor.shape.dim)], dtypes.from_onnx(tensor.elem_type))
    return make_interval(np.moveaxis(empty, 0, axis))


def _to_iteration_major(x: IntervalTensor, axis: int, is_backward: int) -> IntervalTensor:
    return x.move_axis(axis, 0)[:: -1 if is_backward else 1]


@op("Scan", since=9)
def scan(
    *inputs: IntervalTensor,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
    scope: Scope,
) -> tuple[Value, ...]:
    state: list[Value] = list(inputs[:-num_scan_inputs])
    zeros = [0] * max(num_scan_inputs, len(body.output))
    scanned = [
        _to_iteration_major(x, axis, is_reversed)
        for x, axis, is_reversed in zip(
            inputs[len(state) :], scan_input_axes or zeros, scan_input_directions or zeros, strict=False
        )
    ]
    if len({x.shape[0] for x in scanned}) > 1:
        raise UndefinedBehaviorError("the scanned axes differ in length")
    steps: list[Sequence[Value]] = []
    for i in range(scanned[0].shape[0]):
        results = scope.run(body, [*state, *(x[i] for x in scanned)])
        state = results[: len(state)]
        _append_scan_outputs(steps, results[len(state) :])
    output_layouts = zip(
        body.output[len(state) :], scan_output_axes or zeros, scan_output_directions or zeros, strict=False
    )
    return *state, *(
        _stack_outputs([step[i] for step in steps[:: -1 if is_reversed else 1]], value_info, scope, axis)
        for i, (value_info, axis, is_reversed) in enumerate(output_layouts)
    )


@op("Scan")
def scan_v8(
    sequence_lens: Ints | None,
    *inputs: IntervalTensor,
    body: GraphProto,
    num_scan_inputs: int,
    directions: Ints | None = None,
    scope: Scope,
) -> tuple[Value, ...]:
    """Version 8 has a leading batch axis. Elements past a sequence's length are unspecified."""
    state_count, (batch, max_length) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    rows = []
    for i, length in enumerate(sequence_lens or [max_length] * batch):
        batch_inputs = (x[i] if position < state_count else x[i, :length] for position, x in enumerate(inputs))
        results = scan(
            *batch_inputs, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, scope=scope
        )
        rows.append([*results[:state_count], *(_pad_to_length(x, max_length) for x in results[state_count:])])
    return tuple(
        _stack_outputs([row[i] for row in rows], value_info, scope) for i, value_info in enumerate(body.output)
    )


def _pad_to_length(x: Value, length: int) -> Value:
    if not isinstance(x, IntervalTensor):
        return x
    padding = make_zero(x).expand([length - x.shape[0], *x.shape[1:]]).mark_undefined(True)
    return x.concatenate([padding])
