"""Patterns for the rewrites that apply to any operator, instantiated for each operator."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import FLOAT16, FLOAT32, DType
from onnx_cases.generate.op_generator import list_supported_versions
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.generate.operand import Value
from onnx_cases.generate.pattern import NUMERIC_TYPES, PATTERNS, Pattern, PatternDefinition
from onnx_cases.generate.patterns import quantization
from onnx_cases.generate.sampler import Condition, require
from onnx_cases.graph.schemas import ValueType, get_schema

# These operators have no tensor operand, or are unsuitable for a chain of nodes.
_EXCLUDED_PREFIXES = (
    "Constant", "Sequence", "SplitToSequence", "ConcatFromSequence", "Optional", "Random",
    "Bernoulli", "Multinomial", "String", "Regex", "TfIdf", "ImageDecoder",
)  # fmt: skip
_DEPRECATED = ("Scatter", "Upsample")
_WITHOUT_OPERAND = (
    "BlackmanWindow", "HammingWindow", "HannWindow", "If", "MelWeightMatrix", "Range",
)  # fmt: skip
CHAINED_OPS = (
    "ArgMax Concat CumSum Expand Gather Pad ReduceL2 ReduceMax ReduceMean ReduceSum Resize Slice "
    "Softmax Split Squeeze Tile Transpose Unsqueeze MaxPool AveragePool Clip LeakyRelu Pow Add Mul"
).split()
_SHAPE_ARITHMETIC = (
    "Abs Add Cast Concat Div Equal Expand Gather Max Mod Mul ReduceProd Reshape Size Slice Split Sub Unsqueeze Where"
).split()
_FREQUENTLY_REWRITTEN = {*CHAINED_OPS, "Conv", "Gemm", "MatMul", "Reshape", "Sigmoid", "Where", "Relu"}
_MAX_OPSET = 22
"""Few runtimes and no optimisers support operators that were added after this opset."""


def _build_transposed(op_type: str, p: Pattern) -> Sequence[Value]:
    perms: dict[int, list[int]] = {}

    def get_perm(rank: int) -> list[int]:
        axes = list(range(rank))
        channels_first = axes[:1] + axes[-1:] + axes[1:-1] if rank > 2 else axes[::-1]
        return perms.setdefault(rank, p.pick(channels_first, p.permute(axes)))

    def transpose_input(index: int, x: Value) -> Value:
        if x.rank < 2 or x.data is None or (index and p.draw_bool(0.6 if x.is_constant else 0.2)):
            return x
        perm = p.mutate(get_perm(x.rank), p.permute(range(x.rank)))
        source = p.g.make_value(x.data.transpose(np.argsort(perm)), p_constant=x.is_constant)
        return p("Transpose", source, perm=perm)

    def transpose_output(y: Value) -> Value:
        if y.rank < 2 or p.draw_bool(0.15):
            return y
        inverse = np.argsort(get_perm(y.rank)).tolist()
        return p("Transpose", y, perm=p.mutate(inverse, get_perm(y.rank), None))

    results = list(map(transpose_output, p.draw_outputs(op_type, transform=transpose_input)))
    require(perms)
    return results


def _build_quantized(op_type: str, p: Pattern) -> Sequence[Value]:
    base_params = quantization.draw_params(p)
    is_shared = p.draw_bool()

    def quantize_input(index: int, x: Value) -> Value:
        if x.dtype != p.dtype or (index and (x.rank == 0 or op_type == "Resize" or p.should_mutate())):
            return x
        params = (
            quantization.mutate_params(p, base_params) if is_shared else quantization.draw_params(p, base_params.dtype)
        )
        params = params if index else p.mutate(base_params, quantization.draw_params_for(p, x))
        return params.fake_quantize(p, x) if p.draw_bool(0.25) else params.draw_dequantized(p, x.shape, x.is_constant)

    def quantize_output(y: Value) -> Value:
        if y.dtype != p.dtype:
            return y
        params = (
            quantization.mutate_params(p, base_params)
            if is_shared
            else quantization.calibrate_params(p, y, base_params)
        )
        return params.fake_quantize(p, y) if p.draw_bool() else params.quantize(p, y)

    return list(map(quantize_output, p.draw_outputs(op_type, transform=quantize_input)))


def _build_between_casts(op_type: str, p: Pattern) -> Sequence[Value]:
    other_dtype = p.pick(FLOAT16, FLOAT16, FLOAT32, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64)

    def cast_input(index: int, x: Value) -> Value:
        if x.dtype != p.dtype or (index and p.draw_bool(0.3)):
            return x
        return p("Cast", p.input(shape=x.shape, dtype=other_dtype), to=p.dtype)

    return [p("Cast", y, to=p.mutate(other_dtype, y.dtype)) for y in p.draw_outputs(op_type, None, cast_input)]


def _build_constant_folded(op_type: str, p: Pattern) -> Sequence[Value]:
    """Use only constant operands, since constant folding may not use the runtime's kernels."""

    def make_constant(index: int, x: Value) -> Value:
        return x if x.data is None else p.g.make_value(x.data)

    results = p.draw_outputs(op_type, transform=make_constant)
    others = (p.g.draw_tensor(y.dtype, (1,), p_constant=0) for y in results)
    return [
        p.g.add_helper("Concat", p.g.add_helper("Reshape", y, p.g.make_value([-1], dtypes.INT64)), other, axis=0)
        for y, other in zip(results, others, strict=True)
    ]


def _build_shape_query(op_type: str, p: Pattern) -> Sequence[Value]:
    """Apply Shape, which an optimiser folds to an inferred shape that may be incorrect."""
    return [p("Shape", y) for y in p.draw_outputs(op_type)]


def _build_shape_arithmetic(op_type: str, p: Pattern) -> Sequence[Value]:
    """Apply the operator to a shape, which an optimiser evaluates symbolically and not with its kernel."""
    p.enable_conditions([Condition.DYNAMIC_DIMENSIONS] if p.draw_bool() else [])
    x = p.input(2, 5, dtype=FLOAT32)
    return p.draw_outputs(op_type, p("Shape", x, start=p.mutate(None, 1, -2), end=p.mutate(None, -1)))


def _build_duplicates(op_type: str, p: Pattern) -> Sequence[Value]:
    """Add two nodes with the same operands, which may be merged only if their attributes match."""
    operands: dict[int, Value] = {}

    def share_operand(index: int, x: Value) -> Value:
        first = operands.setdefault(index, x)
        return first if (first.dtype, first.shape) == (x.dtype, x.shape) and not p.should_mutate() else x

    first = p.draw_outputs(op_type, transform=share_operand)
    x = p.pick_from([x for x in operands.values() if x.dtype == p.dtype][:1])
    return [*first, *p.draw_outputs(op_type, x, share_operand)]


def build_chain(op_type: str, p: Pattern) -> Sequence[Value]:
    """Add two nodes of `op_type` in sequence."""
    return p.draw_outputs(op_type, p.draw_output(op_type))


def define_operator_patterns(
    name: str,
    build: Callable[[str, Pattern], Sequence[Value]],
    cases: int,
    op_types: Iterable[str],
    types: Sequence[DType] = NUMERIC_TYPES,
) -> dict[str, PatternDefinition]:
    """Return a pattern of `build` for each of `op_types`. The operator replaces {} in `name`."""
    definitions = {}
    for op_type in op_types:
        since = max(list_supported_versions("")[op_type][0], 13)
        schema = get_schema("", op_type, max(since, 19))
        valid_types = [dtype for dtype in types if ValueType(dtype) in schema.main_types]
        if valid_types and since <= _MAX_OPSET:
            case_count = cases * (6 if op_type in _FREQUENTLY_REWRITTEN else 1)
            function = functools.partial(build, op_type)
            definitions[name.format(op_type)] = PatternDefinition(function, case_count, valid_types, since, name, False)
    return definitions


_ALL_OPERATORS = [
    name for name in load_generators() if not name.startswith(_EXCLUDED_PREFIXES) and name not in _DEPRECATED
]
OPS_WITH_OPERAND = [name for name in _ALL_OPERATORS if name not in _WITHOUT_OPERAND]
PATTERNS.update(define_operator_patterns("{} between transposes", _build_transposed, 16, OPS_WITH_OPERAND))
# The output shape of these two depends on rounding, so no output could be verified.
QUANTIZABLE_OPS = [name for name in OPS_WITH_OPERAND if name not in ("NonMaxSuppression", "Unique")]
PATTERNS.update(
    define_operator_patterns("{} quantised", _build_quantized, 20, QUANTIZABLE_OPS, quantization.QUANTIZABLE_TYPES)
)
PATTERNS.update(define_operator_patterns("{} between casts", _build_between_casts, 5, OPS_WITH_OPERAND))
PATTERNS.update(define_operator_patterns("{} folded", _build_constant_folded, 10, _ALL_OPERATORS))
PATTERNS.update(define_operator_patterns("{} measured", _build_shape_query, 6, _ALL_OPERATORS))
PATTERNS.update(define_operator_patterns("{} beside its twin", _build_duplicates, 4, OPS_WITH_OPERAND))
PATTERNS.update(define_operator_patterns("{} twice", build_chain, 12, CHAINED_OPS))
PATTERNS.update(
    define_operator_patterns("{} of a shape", _build_shape_arithmetic, 5, _SHAPE_ARITHMETIC, [dtypes.INT64])
)
