"""The main operators of a quantised decoder, on a prompt and then on decode steps in one session."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from onnx_cases import dtypes
from onnx_cases.case import Case
from onnx_cases.dtypes import FLOAT16, FLOAT32, INT32, UINT8, Array, DType
from onnx_cases.generate import quantized, values
from onnx_cases.generate.graph_generator import GraphGenerator
from onnx_cases.generate.input_sequences import append_input_sets, compute_input_set, set_input_sets
from onnx_cases.generate.op_generator import Node
from onnx_cases.generate.operand import Value
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.graph.schemas import CONTRIB_DOMAIN, ValueType, join_name

_OPSET = 19
_SMALL_CASES, _LARGE_CASES = 24, 4
# (K, N), of which the large ones are from shipped decoders or have their depth.
_SMALL_LAYERS = (32, 8), (64, 64), (96, 33), (256, 128)
_LARGE_LAYERS = (576, 1536), (1536, 576), (896, 1152), (4096, 256), (11008, 64), (64, 16001)
# (query heads, key-value heads, head size)
_SMALL_HEADS = (1, 1, 16), (2, 1, 32), (4, 2, 16), (3, 3, 48)
_LARGE_HEADS = (9, 3, 64), (14, 2, 64), (4, 1, 128)
_MAX_TERMS = 24


def list_families() -> Iterator[CaseFamily]:
    """Yield a family of small cases and one of large cases, for each operator and type."""
    for op_type, build in ("MatMulNBits", _build_matmul), ("GroupQueryAttention", _build_attention):
        for dtype in FLOAT32, FLOAT16:
            for is_large in False, True:
                name, type_name = join_name(CONTRIB_DOMAIN, op_type), dtypes.get_name(dtype)
                # The kernel of a case is its name up to the first " #".
                yield CaseFamily(
                    f"{name}-1 {type_name} #{'large ' * is_large}session", _LARGE_CASES if is_large else _SMALL_CASES,
                    False, functools.partial(build, name, dtype, is_large), [_OPSET], op_type, type_name,
                )  # fmt: skip


def _make_node(g: GraphGenerator, name: str, dtype: DType) -> Node:
    g.opsets[CONTRIB_DOMAIN], g.distribution, g.dynamic_axis_count = 1, "ordinary", 0
    return Node(g, name, ValueType(dtype))


def _draw_array(n: Node, *shape: int) -> Array:
    return values.draw_array(n, n.dtype, shape, "ordinary", -1, 1)


def _build_matmul(name: str, dtype: DType, is_large: bool, g: GraphGenerator) -> Sequence[Value]:
    """Build a layer with constant weights. The row count selects its kernel and the size of its workspace."""
    n = _make_node(g, name, dtype)
    depth, feature_count = n.pick_from(_LARGE_LAYERS if is_large else _SMALL_LAYERS)
    bits, block_size = n.pick(4, 4, 4, 8, 2), n.pick(16, 32, 32, 64, 128)
    block_count = -(-depth // block_size)

    def draw_rows(row_count: int) -> Array:
        # The worst-case error of a long sum would hide an incorrect weight, so most terms are zero.
        x = _draw_array(n, 1, row_count, depth)
        return x * (values.draw_uniform(n, x.size).reshape(x.shape) * depth < _MAX_TERMS)

    def draw_codes(*shape: int) -> Value:
        return g.make_value(values.draw_indices(n, math.prod(shape), 256).reshape(shape), UINT8, 1)

    x = g.make_value(draw_rows(n.pick(1, 7, 33)), p_constant=0)
    row_counts = n.permute([1, n.pick(65, 130)] if is_large else [1, 1, 2, 17, 130])
    g.extend_case = lambda case: append_input_sets(case, [{x.name: draw_rows(count)} for count in row_counts])
    return n(
        x, draw_codes(feature_count, block_count, block_size * bits // 8),
        quantized.draw_scale(g, 1 / 2**bits, [feature_count, block_count], dtype, 1),
        n.draw_optional(draw_codes(feature_count, -(-block_count * bits // 8))),
        K=depth, N=feature_count, bits=bits, block_size=block_size, accuracy_level=n.pick(None, 1, 4),
    )  # fmt: skip


def _build_attention(name: str, dtype: DType, is_large: bool, g: GraphGenerator) -> Sequence[Value]:
    """Build a layer whose steps each take the previous step's cache, until a second prompt resets it."""
    n = _make_node(g, name, dtype)
    heads, kv_heads, size = n.pick_from(_LARGE_HEADS if is_large else _SMALL_HEADS)
    # A large case resumes from a long past, since the oracle's cost is quadratic in a prompt.
    past_count = n.pick(510, 1022, 2046) if is_large else 0
    step_count = 3 if is_large else n.draw_int(3, 6)
    steps = [(False, 1)] * step_count + [(False, n.pick(1, 2, 5)), (True, n.pick(2, 9)), (False, 1)]

    def draw_step(token_count: int, past_key: Array, past_value: Array) -> list[Array]:
        total = past_key.shape[2] + token_count
        projections = (_draw_array(n, 1, token_count, count * size) for count in (heads, kv_heads, kv_heads))
        return [*projections, past_key, past_value, np.array([total - 1], INT32), np.array(total, INT32)]

    def append_steps(case: Case) -> None:
        model, input_sets = onnx.ModelProto.FromString(case.model or b""), list(case.input_sets)
        for is_new_prompt, token_count in steps:
            caches = [output.values for output in input_sets[-1].outputs[1:] if output.values is not None]
            arrays = draw_step(token_count, *(cache[:, :, :0] if is_new_prompt else cache for cache in caches))
            inputs = {x.name: array for x, array in zip(operands, arrays, strict=True)}
            input_sets.append(compute_input_set(model, {key: inputs[key] for key in case.inputs}))
        set_input_sets(case, model, input_sets)

    past = (_draw_array(n, 1, kv_heads, past_count, size) for _ in range(2))
    first_step = draw_step(1 if is_large else n.pick(1, 3, 14, 30), *past)
    operands, g.extend_case = [g.make_value(array, p_constant=0) for array in first_step], append_steps
    has_rotation = n.draw_bool()
    rotary_caches = [
        g.make_value(_draw_array(n, past_count + 64, size // 2), p_constant=1) for _ in range(2 * has_rotation)
    ]
    return n(
        *operands, *rotary_caches, num_heads=heads, kv_num_heads=kv_heads, do_rotary=int(has_rotation),
        local_window_size=n.pick(None, None, 300 if is_large else 4), outputs=3,
    )  # fmt: skip
