"""Models whose work depends on their input shapes, so that a runtime caches or plans something between runs."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx

from onnx_cases import dtypes
from onnx_cases.case import Case
from onnx_cases.dtypes import FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8, DType, Shape
from onnx_cases.generate import values
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.input_sequences import compute_input_set, set_input_sets
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sequence_sampler import make_sequence_family
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.graph.schemas import get_latest_opset

_OPSETS = (13, 14, 17, 18, 19, 21)
_FLOAT_TYPES = (FLOAT32, FLOAT32, FLOAT32, FLOAT16)
_MOVED_TYPES = (*_FLOAT_TYPES, UINT8, INT32, INT64)
_DYNAMIC_SIZES, _FEATURE_SIZES = (2, 3, 4, 5, 6, 7, 9, 12), (4, 8, 16, 32)


class ModelBuilder:
    """Adds the nodes of one model in `dtype` to `g`. Calling it adds a node, with integers as int64 constants."""

    def __init__(self, g: GraphGenerator, dtype: DType) -> None:
        self.g, self.dtype = g, dtype

    def __call__(self, op_type: str, *operands: Value | int | list[int] | None, **attributes: object) -> Value:
        inputs = (self.g.make_value(x, INT64) if isinstance(x, int | list) else x for x in operands)
        return self.g.add_op(op_type, *inputs, **attributes)

    def draw_sizes(self, count: int, allow_empty: bool = False) -> Shape:
        """Draw `count` sizes that change between the input sets."""
        return self.g.make_variable(tuple(self.g.permute(_DYNAMIC_SIZES)[:count]), allow_empty)

    def draw_input(self, *shape: int, dtype: DType | None = None) -> Value:
        return self.g.draw_tensor(dtype or self.dtype, shape, p_constant=0)

    def draw_weights(self, *shape: int, dtype: DType | None = None) -> Value:
        return self.g.draw_tensor(dtype or self.dtype, shape, p_constant=1)

    def get_size(self, x: Value, axis: int) -> Value:
        """Return the size of `axis` of `x` as a vector, in one of the forms that exporters write."""
        shape, variant = self("Shape", x), self.g.draw_int(0, 2)
        if variant == 0:
            return self("Unsqueeze", self("Gather", shape, axis), [0])
        return self("Gather", shape, [axis]) if variant == 1 else self("Slice", shape, [axis], [axis + 1])

    def concat_sizes(self, *sizes: Value | int) -> Value:
        return self("Concat", *([size] if isinstance(size, int) else size for size in sizes), axis=0)


type ModelFunction = Callable[[ModelBuilder], Value | Sequence[Value]]
_MODELS: dict[str, tuple[ModelFunction, int, Sequence[DType]]] = {}


def _register_model(
    name: str, case_count: int, types: Sequence[DType] = _FLOAT_TYPES
) -> Callable[[ModelFunction], ModelFunction]:
    def register(function: ModelFunction) -> ModelFunction:
        _MODELS[name] = function, case_count, types
        return function

    return register


def list_families() -> Iterator[CaseFamily]:
    """Yield a case family for each model."""
    for name, (function, case_count, types) in _MODELS.items():
        family = CaseFamily(name, case_count, True, functools.partial(_build_model, function, types), _OPSETS)
        yield make_sequence_family(family, case_count)
    yield CaseFamily("key-value cache", 60, True, functools.partial(_build_decoder, False), _OPSETS)
    if opsets := [opset for opset in (23, 24) if opset <= get_latest_opset()]:
        yield CaseFamily("key-value cache of Attention", 40, True, functools.partial(_build_decoder, True), opsets)


def _build_model(function: ModelFunction, types: Sequence[DType], g: GraphGenerator) -> Sequence[Value]:
    outputs = function(ModelBuilder(g, g.pick_from(types)))
    return [outputs] if isinstance(outputs, Value) else outputs


@_register_model("merged and restored axes", 60, _MOVED_TYPES)
def _build_merged_axes(b: ModelBuilder) -> Value:
    static_sizes = b.g.pick([], [], [1], [1, 2], [1, 3])
    x = b.draw_input(*static_sizes, *b.draw_sizes(2 if static_sizes else b.g.pick(2, 3)))
    area = b("Mul", b.get_size(x, x.rank - 2), b.get_size(x, x.rank - 1))
    kept_sizes: Sequence[Value | int] = static_sizes or [b.get_size(x, axis) for axis in range(x.rank - 2)]
    merged = b("Reshape", x, b.concat_sizes(*kept_sizes, area if b.g.draw_bool(0.7) else -1))
    if dtypes.is_float(b.dtype) and b.g.draw_bool():
        merged = b(b.g.pick("Softmax", "Neg", "Relu"), merged)
    return b("Reshape", merged, b("Shape", x))


@_register_model("split heads", 30)
def _build_split_heads(b: ModelBuilder) -> Value:
    head_count, head_size = b.g.pick(1, 3, 4), b.g.pick(4, 8)
    x = b.draw_input(*b.draw_sizes(2), head_count * head_size)
    projected = b("MatMul", x, b.draw_weights(x.shape[2], x.shape[2]))
    sizes = [b.get_size(x, axis) if b.g.draw_bool() else 0 for axis in (0, 1)]
    heads = b("Transpose", b("Reshape", projected, b.concat_sizes(*sizes, head_count, head_size)), perm=[0, 2, 1, 3])
    return b("MatMul", heads, b("Transpose", heads, perm=[0, 1, 3, 2]))


@_register_model("causal mask from a shape", 30)
def _build_causal_mask(b: ModelBuilder) -> Value:
    batch_size, length = b.draw_sizes(2, allow_empty=True)
    scores = b.draw_input(batch_size, length, length)
    positions = b("Range", 0, b("Squeeze", b.get_size(scores, 1)), 1)
    is_visible = b("LessOrEqual", positions, b("Unsqueeze", positions, [1]))
    if b.g.draw_bool():
        is_visible = b("Expand", is_visible, b("Shape", scores))
    return b("Where", is_visible, scores, b.g.make_value(-100, b.dtype))


@_register_model("tensor built from a shape", 50, _MOVED_TYPES)
def _build_from_shape(b: ModelBuilder) -> Value:
    x, variant = b.draw_input(*b.draw_sizes(2, allow_empty=True)), b.g.draw_int(0, 4)
    if variant == 0:
        return b("Concat", x, b("ConstantOfShape", b("Shape", x), value=np.array([3], b.dtype)), axis=b.g.pick(0, 1))
    if variant == 1:
        return b("Expand", b.draw_weights(4), b("Concat", b("Shape", x), [1], axis=0))
    if variant == 2:
        return b("Tile", b.draw_weights(1, 4), b("Shape", x))
    if variant == 3:
        middle = b("Div", b.get_size(x, 1), [2])
        return b("Concat", b("Slice", x, middle, [2**31 - 1], [1]), b("Slice", x, [0], middle, [1]), axis=1)
    return b("Pad", x, b.concat_sizes(0, 0, 0, b("Sub", [4], b("Mod", b.get_size(x, 1), [4]))))


@_register_model("resize to the shape of another input", 20)
def _build_resize(b: ModelBuilder) -> Value:
    height, width, *target_sizes = b.draw_sizes(4)
    x, target = b.draw_input(1, 4, height, width), b.draw_input(1, 4, *target_sizes)
    return b("Add", b("Resize", x, None, None, b("Shape", target), mode="linear"), target)


@_register_model("data-dependent shape", 30)
def _build_selection(b: ModelBuilder) -> Value:
    x = b.draw_input(*b.draw_sizes(2, allow_empty=True))
    is_positive = b("Greater", x, b.g.make_value(0, b.dtype))
    if b.g.draw_bool():
        return b("Neg", b("Compress", x, b("Reshape", is_positive, [-1])))
    return b("Neg", b("Gather", b("Reshape", x, [-1]), b("NonZero", b("Reshape", is_positive, [-1]))))


@_register_model("dense layers with constant weights", 50)
def _build_dense_layers(b: ModelBuilder) -> Value:
    y = x = b.draw_input(*b.draw_sizes(b.g.pick(1, 2), allow_empty=True), b.g.pick_from(_FEATURE_SIZES))
    for size in b.g.pick_from(_FEATURE_SIZES), x.shape[-1]:
        if x.rank == 2 and b.g.draw_bool():
            y = b("Gemm", y, b.draw_weights(size, y.shape[-1]), b.draw_weights(size), transB=1)
        else:
            y = b("Add", b("MatMul", y, b.draw_weights(y.shape[-1], size)), b.draw_weights(size))
        y = b("Relu", y)
    return b("Add", y, x)


@_register_model("convolutions with constant weights", 50)
def _build_convolutions(b: ModelBuilder) -> Value:
    batch_size, *image_sizes = b.draw_sizes(3)
    y = b.draw_input(b.g.pick(1, batch_size), b.g.pick(3, 4, 8), *image_sizes)
    for _ in range(2):
        channels, width, stride = b.g.pick(4, 8, 16), b.g.pick(1, 3, 3), b.g.pick(1, 1, 2)
        group = y.shape[1] if b.g.draw_bool(0.2) else 1
        weights = b.draw_weights(group if group > 1 else channels, y.shape[1] // group, width, width)
        padding: dict[str, object] = {"pads": [width // 2] * 4} if b.g.draw_bool() else {"auto_pad": "SAME_UPPER"}
        y = b("Conv", y, weights, b.draw_weights(weights.shape[0]), group=group, strides=[stride] * 2, **padding)
        y = b("Relu", y)
    return b("GlobalAveragePool", y) if b.g.draw_bool(0.3) else y


@_register_model("integer layer with constant weights", 20)
def _build_integer_layer(b: ModelBuilder) -> Value:
    x = b.draw_input(*b.draw_sizes(2), b.g.pick_from(_FEATURE_SIZES), dtype=UINT8)
    zero_point = b.draw_input(dtype=UINT8)
    # With larger weights, a sum of two products would saturate the 16-bit accumulator of some processors.
    weights = b.g.draw_tensor(INT8, (x.shape[2], b.g.pick_from(_FEATURE_SIZES)), -64, 63, p_constant=1)
    return b("MatMulInteger", x, weights, zero_point)


@_register_model("embedding and recurrent layer", 30, [FLOAT32])
def _build_recurrent_layer(b: ModelBuilder) -> Sequence[Value]:
    tokens = b.g.draw_tensor(INT64, b.draw_sizes(2), 0, 31, p_constant=0)
    op_type, gate_count = b.g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    x = b("Gather", b.draw_weights(32, 8), tokens)
    weights = (b.g.draw_tensor(b.dtype, (1, gate_count * 4, size), -0.5, 0.5, p_constant=1) for size in (8, 4))
    return b.g.add_multi_output_op(op_type, x, *weights, hidden_size=4, outputs=2)


@_register_model("loop over a dynamic axis", 40)
def _build_loop(b: ModelBuilder) -> Sequence[Value]:
    g, x = b.g, b.draw_input(*b.draw_sizes(2))
    initial_state, is_growing = b("Slice", x, [0], [1]), g.draw_bool()

    def build_body(iteration: Value, condition: Value, state: Value) -> list[Value]:
        row = b("Gather", x, b("Unsqueeze", iteration, [0]))
        new_state = b("Concat", row, state, axis=0) if is_growing else b("Sub", row, state)
        return [b("Identity", condition), new_state, b("Neg", row)]

    body = g.build_subgraph([g.make_value(0, INT64), g.make_value(True), initial_state], build_body, with_sizes=False)
    trip_count = b("Squeeze", b.get_size(x, 0))
    return g.add_multi_output_op("Loop", trip_count, g.make_value(True), initial_state, body=body, outputs=2)


@_register_model("scan with constant weights", 20, [FLOAT32])
def _build_scan(b: ModelBuilder) -> Sequence[Value]:
    g, (length, batch_size) = b.g, b.draw_sizes(2)
    x, initial_state = b.draw_input(length, batch_size, 4), b.draw_input(batch_size, 4)

    def build_body(state: Value, item: Value) -> list[Value]:
        new_state = b("Sub", b("MatMul", item, b.draw_weights(4, 4)), state)
        return [new_state, b("Relu", new_state)]

    body = g.build_subgraph([initial_state, initial_state], build_body, with_sizes=False)
    return g.add_multi_output_op("Scan", initial_state, x, body=body, num_scan_inputs=1, outputs=2)


@_register_model("branch on a shape", 30)
def _build_branch(b: ModelBuilder) -> Value:
    g, x = b.g, b.draw_input(*b.draw_sizes(2, allow_empty=True))
    condition = b("Less", b.get_size(x, 0), b.get_size(x, 1))
    then_branch = g.build_subgraph([], lambda: [b("Neg", b("Transpose", x))], with_sizes=False)
    else_branch = g.build_subgraph([], lambda: [b("Concat", x, b("Abs", x), axis=1)], with_sizes=False)
    return b("Relu", b("If", condition, then_branch=then_branch, else_branch=else_branch))


def _build_decoder(is_fused: bool, g: GraphGenerator) -> Sequence[Value]:
    """Build one attention layer whose outputs are the result and the keys and values of all tokens so far."""
    b, g.distribution, g.dynamic_axis_count = ModelBuilder(g, g.pick_from(_FLOAT_TYPES)), "ordinary", 0
    batch_size, head_count, head_size = g.pick(1, 1, 2), g.pick(1, 2, 4), g.pick(4, 8, 16)
    query, key, value = (
        g.draw_tensor(b.dtype, (batch_size, head_count, 3, head_size), -1, 1, p_constant=0) for _ in range(3)
    )
    past_key, past_value = (b.draw_input(batch_size, head_count, 0, head_size) for _ in range(2))
    g.extend_case = functools.partial(_draw_decoding_steps, g, [past_key.name, past_value.name])
    if is_fused:
        return g.add_multi_output_op("Attention", query, key, value, None, past_key, past_value, outputs=3)
    keys, all_values = b("Concat", past_key, key, axis=2), b("Concat", past_value, value, axis=2)
    weights = b("Softmax", b("MatMul", query, b("Transpose", keys, perm=[0, 1, 3, 2])), axis=-1)
    return [b("MatMul", weights, all_values), keys, all_values]


def _draw_decoding_steps(g: GraphGenerator, cache_names: Sequence[str], case: Case) -> None:
    """Extend `case` with steps that each take the previous step's cache, and then with a second prompt."""
    model, input_sets = onnx.ModelProto.FromString(case.model or b""), list(case.input_sets)
    batch_size, head_count, _, head_size = case.inputs[cache_names[0]].shape
    # A new prompt has an empty cache.
    steps = [(False, 1)] * g.draw_int(3, 8) + [(False, g.pick(1, 2, 4))]
    steps += [(True, g.pick(2, 3, 9)), (False, 1), (False, 1)]
    for is_new_prompt, token_count in steps:
        batch_size = g.pick(batch_size, 3) if is_new_prompt else batch_size
        shape = batch_size, head_count, token_count, head_size
        inputs = {name: values.draw_array(g, x.dtype, shape, "ordinary", -1, 1) for name, x in case.inputs.items()}
        for name, present in zip(cache_names, input_sets[-1].outputs[1:], strict=True):
            assert present.values is not None
            inputs[name] = inputs[name][:, :, :0] if is_new_prompt else present.values
        input_sets.append(compute_input_set(model, inputs))
    set_input_sets(case, model, input_sets)
