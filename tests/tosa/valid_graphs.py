"""A small valid graph for each TOSA operator, and functions that build variants."""

import json

import numpy as np

from onnx_cases.limits import ConversionOptions, Limits
from onnx_cases.lowering.builder import Builder
from onnx_cases.tosa.graph import DTYPES, Block, Graph, Operator, Tensor
from onnx_cases.tosa.lower import lower_graph
from onnx_cases.tosa.versions import V0_40, V1_0, V1_1


def make_tensor(name, text):
    """Parse `text`: `INT8[2,3]` is a tensor, and `INT8[2]=[5,6]` or `INT8[2]=5` is a constant."""
    declared, _, values = text.partition("=")
    type_name, bracket, sizes = declared.partition("[")
    shape = tuple(json.loads(bracket + sizes))
    data = np.full(shape, json.loads(values)).astype(DTYPES[type_name]) if values else None
    return Tensor(name, type_name, shape, data)


def make_block(name, steps, outputs, **declared):
    """`steps` are (operator, inputs, outputs, attributes). Tensors with no source are inputs."""
    tensors = {key: make_tensor(key, text) for key, text in declared.items()}
    operators = [
        Operator("CONST_SHAPE" if t.type == "SHAPE" else "CONST", {}, [], [key])
        for key, t in tensors.items()
        if t.data is not None
    ]
    operators += [Operator(op, dict(a), ins.split(), outs.split()) for op, ins, outs, a in steps]
    produced = {key for operator in operators for key in operator.outputs}
    return Block(name, operators, tensors, [t for t in tensors if t not in produced], outputs.split())


def make_graph(version, main, *subgraphs):
    return Graph(version, main, {block.name: block for block in (main, *subgraphs)}, Limits())


def make_operator_graph(version, op, operands, **attributes):
    """Make a graph of `op`. `operands` is `inputs -> outputs`, named a, b, c... and y, z."""
    inputs, outputs = (
        dict(zip(names, side.split(), strict=False))
        for names, side in zip(("abcdefgh", "yz"), operands.split("->"), strict=True)
    )
    step = op, " ".join(inputs), " ".join(outputs), attributes
    return make_graph(version, make_block("main", [step], " ".join(outputs), **inputs, **outputs))


def make_model(graph, inputs):
    g = Builder(ConversionOptions())
    lower_graph(graph, g, inputs)
    return g.serialize_model(name="case", source="test")


def _make_examples(ops, operands, **attributes):
    return dict.fromkeys(ops.split(), (operands, attributes))


def _make_window(rank, **attributes):
    return {"pad": [0, 1] * rank, "stride": [2] * rank, "dilation": [1] * rank, **attributes}


def _format_dims(*values):
    return f"SHAPE[{len(values)}]=[{','.join(map(str, values))}]"


_POOL = {"kernel": [2, 3], "stride": [2, 1], "pad": [1, 0, 0, 2]}
_CONV2D = "INT8[1,4,6,2] INT8[3,3,3,2] INT32[3]"
_CONV3D = "INT8[1,2,4,6,2] INT8[3,1,3,3,2] INT32[3]"
_DEPTHWISE = "INT8[1,4,6,2] INT8[3,3,2,3] INT32[6]"
_TRANSPOSED = {"out_pad": [0, -1, 1, 0], "stride": [2, 1]}
_ZERO_POINTS = "INT8[1]=3 INT8[1]=-4"
_BITWISE_OPERANDS = "INT16[2,1] INT16[2,3] -> INT16[2,3]"

_COMMON_EXAMPLES = {
    **_make_examples("ABS CEIL EXP FLOOR IDENTITY LOG RECIPROCAL", "FP32[2,3] -> FP32[2,3]"),
    **_make_examples("RSQRT SIGMOID TANH", "FP32[2,3] -> FP32[2,3]"),
    **_make_examples("BITWISE_NOT CLZ", "INT32[4] -> INT32[4]"),
    **_make_examples("LOGICAL_NOT", "BOOL[] -> BOOL[]"),
    **_make_examples("ADD INTDIV SUB", "INT32[2,1] INT32[1,3] -> INT32[2,3]"),
    **_make_examples("BITWISE_AND BITWISE_OR BITWISE_XOR LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT", _BITWISE_OPERANDS),
    **_make_examples("ARITHMETIC_RIGHT_SHIFT", _BITWISE_OPERANDS, round=True),
    **_make_examples("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", "BOOL[3] BOOL[1] -> BOOL[3]"),
    **_make_examples("POW", "FP32[3] FP32[3] -> FP32[3]"),
    **_make_examples("EQUAL GREATER GREATER_EQUAL", "FP32[3] FP32[1] -> BOOL[3]"),
    **_make_examples("SELECT", "BOOL[2,1] INT8[1,3] INT8[2,3] -> INT8[2,3]"),
    **_make_examples("REDUCE_ALL REDUCE_ANY", "BOOL[2,3] -> BOOL[2,1]", axis=1),
    **_make_examples("REDUCE_PRODUCT", "FP32[2,3] -> FP32[1,3]", axis=0),
    **_make_examples("REDUCE_SUM", "INT32[2,3] -> INT32[2,1]", axis=1),
    **_make_examples("CONCAT", "INT8[2,3] INT8[2,4] -> INT8[2,7]", axis=1),
    **_make_examples("REVERSE", "INT8[2,3] -> INT8[2,3]", axis=1),
    **_make_examples("TRANSPOSE", "INT8[2,3,4] -> INT8[4,2,3]", perms=[2, 0, 1]),
    **_make_examples("GATHER", "INT8[2,5,3] INT32[2,4] -> INT8[2,4,3]"),
    **_make_examples("SCATTER", "INT8[2,5,3] INT32[2,4] INT8[2,4,3] -> INT8[2,5,3]"),
    **_make_examples("CAST", "FP32[2] -> INT16[2]"),
}
_WITH_NAN_MODE = {
    **_make_examples("ARGMAX", "FP32[2,3] -> INT32[2]", axis=1),
    **_make_examples("MAX_POOL2D", "FP32[1,5,4,2] -> FP32[1,3,4,2]", **_POOL),
    **_make_examples("MAXIMUM MINIMUM", "FP32[3] FP32[1] -> FP32[3]"),
    **_make_examples("REDUCE_MAX REDUCE_MIN", "FP32[2,3] -> FP32[1,3]", axis=0),
}
_CONV_ZERO_POINTS = {"input_zp": 3, "weight_zp": -4}
_RESCALE = {"scale32": True, "per_channel": True}

EXAMPLES = {
    V0_40: {
        **_COMMON_EXAMPLES,
        **_WITH_NAN_MODE,
        **_make_examples("MAX_POOL2D", "FP32[1,5,4,2] -> FP32[1,3,4,2]", **_POOL, input_zp=0, output_zp=0),
        **_make_examples("AVG_POOL2D", "INT8[1,5,4,2] -> INT8[1,3,4,2]", **_POOL, input_zp=3, output_zp=1),
        **_make_examples("CONV2D", f"{_CONV2D} -> INT32[1,2,3,3]", **_make_window(2, **_CONV_ZERO_POINTS)),
        **_make_examples("CONV3D", f"{_CONV3D} -> INT32[1,2,2,3,3]", **_make_window(3, **_CONV_ZERO_POINTS)),
        **_make_examples("DEPTHWISE_CONV2D", f"{_DEPTHWISE} -> INT32[1,2,3,6]", **_make_window(2, **_CONV_ZERO_POINTS)),
        "TRANSPOSE_CONV2D": (
            f"{_CONV2D} -> INT32[1,8,9,3]",
            {**_TRANSPOSED, **_CONV_ZERO_POINTS, "output_shape": [1, 8, 9, 3]},
        ),
        **_make_examples("FULLY_CONNECTED", "INT8[2,4] INT8[3,4] INT32[3] -> INT32[2,3]", **_CONV_ZERO_POINTS),
        **_make_examples("MATMUL", "INT8[2,3,4] INT8[2,4,5] -> INT32[2,3,5]", a_zp=3, b_zp=-4),
        **_make_examples("CLAMP", "INT8[3] -> INT8[3]", min_int=-5, max_int=7, min_fp=0.0, max_fp=0.0),
        **_make_examples("MUL", "INT32[3] INT32[1] -> INT32[3]", shift=2),
        **_make_examples("NEGATE", "INT8[3] -> INT8[3]", input1_zp=3, output_zp=-4),
        **_make_examples("TABLE", "INT8[3] -> INT8[3]", table=[5] * 256),
        **_make_examples("PAD", "INT8[2] -> INT8[5]", padding=[1, 2], pad_const_int=7, pad_const_fp=0.0),
        **_make_examples("RESHAPE", "INT8[2,6] -> INT8[3,4]", new_shape=[3, -1]),
        **_make_examples("SLICE", "INT8[4,5] -> INT8[2,3]", start=[1, 2], size=[2, 3]),
        **_make_examples("TILE", "INT8[2,3] -> INT8[4,3]", multiples=[2, 1]),
        "RESIZE": (
            "INT8[1,3,4,2] -> INT32[1,5,4,2]",
            {"scale": [2, 1, 1, 1], "offset": [0, 0], "border": [0, 0], "mode": "BILINEAR"},
        ),
        "RESCALE": (
            "UINT8[3,2] -> INT8[3,2]",
            {"input_zp": 200, "output_zp": -4, "multiplier": [5, 9], "shift": [4, 30]}
            | {**_RESCALE, "double_round": False},
        ),
    },
    V1_0: {
        **_COMMON_EXAMPLES,
        **{op: (text, a | {"nan_mode": "IGNORE"}) for op, (text, a) in _WITH_NAN_MODE.items()},
        **_make_examples("COS ERF SIN", "FP16[2] -> FP16[2]"),
        "AVG_POOL2D": (f"INT8[1,5,4,2] {_ZERO_POINTS} -> INT8[1,3,4,2]", {**_POOL, "acc_type": "INT32"}),
        **{
            op: (f"{inputs} {_ZERO_POINTS} -> INT32{output}", {**attributes, "acc_type": "INT32", "local_bound": False})
            for op, inputs, output, attributes in (
                ("CONV2D", _CONV2D, "[1,2,3,3]", _make_window(2)),
                ("CONV3D", _CONV3D, "[1,2,2,3,3]", _make_window(3)),
                ("DEPTHWISE_CONV2D", _DEPTHWISE, "[1,2,3,6]", _make_window(2)),
                ("TRANSPOSE_CONV2D", _CONV2D, "[1,8,9,3]", _TRANSPOSED),
            )
        },
        **_make_examples("MATMUL", f"INT8[2,3,4] INT8[2,4,5] {_ZERO_POINTS} -> INT32[2,3,5]"),
        "FFT2D": ("FP32[1,2,4] FP32[1,2,4] -> FP32[1,2,4] FP32[1,2,4]", {"inverse": False, "local_bound": False}),
        **_make_examples("RFFT2D", "FP32[1,2,4] -> FP32[1,2,3] FP32[1,2,3]", local_bound=False),
        **_make_examples("CLAMP", "INT8[3] -> INT8[3]", min_val=[251], max_val=[7], nan_mode="PROPAGATE"),
        **_make_examples("MUL", "INT32[3] INT32[1] INT8[1]=2 -> INT32[3]"),
        **_make_examples("NEGATE", f"INT8[3] {_ZERO_POINTS} -> INT8[3]"),
        **_make_examples("TABLE", "INT16[3] INT16[513]=5 -> INT32[3]"),
        **_make_examples("PAD", f"INT8[2] {_format_dims(1, 2)} INT8[1]=7 -> INT8[5]"),
        **_make_examples("RESHAPE", f"INT8[2,6] {_format_dims(3, 4)} -> INT8[3,4]"),
        **_make_examples("SLICE", f"INT8[4,5] {_format_dims(1, 2)} {_format_dims(2, 3)} -> INT8[2,3]"),
        **_make_examples("TILE", f"INT8[2,3] {_format_dims(2, 1)} -> INT8[4,3]"),
        "RESIZE": (
            f"INT8[1,3,4,2] {_format_dims(2, 1, 1, 1)} {_format_dims(0, 0)} {_format_dims(0, 0)} -> INT32[1,5,4,2]",
            {"mode": "BILINEAR"},
        ),
        "RESCALE": (
            "INT8[3,2] INT32[2]=[5,9] INT8[2]=[4,30] INT8[1]=-56 INT8[1]=-4 -> INT8[3,2]",
            {"input_unsigned": True, "output_unsigned": False, "rounding_mode": "SINGLE_ROUND"} | _RESCALE,
        ),
    },
}
_WINDOW = f"{_format_dims(2, 3)} {_format_dims(2, 1)} {_format_dims(1, 0, 0, 2)}"
_BINARY_SHAPE_OPS = " ".join(f"{op}_SHAPE" for op in "ADD SUB MUL MAX MIN MOD DIV_CEIL DIV_FLOOR".split())
_FP4, _FP6, _MXINT8 = "BS32_FP4E2M1", "BS32_FP6E3M2", "BS32_MXINT8"
_BLOCK_ATTRS = {"block_size": 32}
# Only the additions of 1.1: new operators, and new forms of existing ones.
EXAMPLES[V1_1] = {
    **_make_examples("ARGMIN", "INT64[2,3] -> INT64[2]", axis=1, nan_mode="PROPAGATE"),
    **_make_examples("CLZ", "INT64[3] -> INT64[3]"),
    **_make_examples("MATMUL", f"INT8[2,1,3,4] INT8[5,4,2] {_ZERO_POINTS} -> INT32[2,5,3,2]"),
    **_make_examples("MATMUL_T", f"{_MXINT8}[2,3,32] BF16[4,32] FP32[1]=0 BF16[1]=0 -> BF16[2,3,4]"),
    **_make_examples("CAST", f"FP16[2,64] -> {_FP6}[2,64]", input_unsigned=False),
    **_make_examples("CONCAT", f"{_FP4}[2,32] {_FP4}[2,64] -> {_FP4}[2,96]", axis=1),
    **_make_examples("RESHAPE", f"{_FP6}[2,32] {_format_dims(64)} -> {_FP6}[64]"),
    **_make_examples("SLICE", f"{_FP4}[2,96] {_format_dims(1, 32)} {_format_dims(1, 64)} -> {_FP4}[1,64]"),
    **_make_examples("TRANSPOSE", f"{_FP6}[2,3,32] -> {_FP6}[3,2,32]", perms=[1, 0, 2]),
    **_make_examples("ROW_GATHER", f"{_FP6}[2,5,32] INT64[2,3] INT32[1]=2 -> {_FP6}[2,6,32]"),
    **_make_examples(_BINARY_SHAPE_OPS, f"{_format_dims(7, 4)} {_format_dims(2, 4)} -> SHAPE[2]"),
    **_make_examples("EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE", f"{_format_dims(1, 5, 8)} -> SHAPE[3]"),
    **_make_examples("CONCAT_SHAPE", f"{_format_dims(7, 4)} {_format_dims(2)} -> SHAPE[3]"),
    **_make_examples("SLICE_SHAPE", f"{_format_dims(7, 4, 2)} INT32[1]=1 INT32[1]=2 -> SHAPE[2]"),
    **_make_examples("DIM", f"{_FP6}[3,32] -> SHAPE[1]", axis=0),
    "AVG_POOL2D_ADAPTIVE": (f"INT8[1,5,4,2] {_ZERO_POINTS} {_WINDOW} -> INT8[1,3,4,2]", {"acc_type": "INT32"}),
    "MAX_POOL2D_ADAPTIVE": (f"FP32[1,5,4,2] {_WINDOW} -> FP32[1,3,4,2]", {"nan_mode": "IGNORE"}),
    "CAST_FROM_BLOCK_SCALED": ("MXINT8[2,64] FP8UE8M0[2,2] -> BF16[2,64]", _BLOCK_ATTRS),
    "CAST_TO_BLOCK_SCALED": ("FP32[2,64] -> FP4E2M1[2,64] FP8UE8M0[2,2]", _BLOCK_ATTRS),
    "MATMUL_T_BLOCK_SCALED": (
        "FP6E2M3[2,3,64] FP8UE8M0[2,3,2] FP6E2M3[1,4,64] FP8UE8M0[1,4,2] -> FP32[2,3,4]",
        _BLOCK_ATTRS,
    ),
    "CONV2D_BLOCK_SCALED": (
        "FP4E2M1[1,3,3,32] FP8UE8M0[1,3,3,1] FP4E2M1[2,2,2,32] FP8UE8M0[2,2,2,1] FP32[2] "
        f"{_format_dims(0, 1, 0, 0)} {_format_dims(1, 1)} {_format_dims(1, 2)} -> FP32[1,3,1,2]",
        _BLOCK_ATTRS,
    ),
    "RESHAPE_BLOCK_SCALED": (
        f"FP6E2M3[2,32] FP8UE8M0[2,1] {_format_dims(1, 64)} -> FP6E2M3[1,64] FP8UE8M0[1,2]",
        _BLOCK_ATTRS,
    ),
    "ROW_GATHER_BLOCK_SCALED": (
        "MXINT8[1,4,32] FP8UE8M0[1,4,1] INT32[1,3] INT32[1]=2 -> MXINT8[1,6,32] FP8UE8M0[1,6,1]",
        _BLOCK_ATTRS,
    ),
}
EXAMPLE_KEYS = [(version, op) for version, examples in EXAMPLES.items() for op in examples]


def make_example(version, op, **changes):
    """Return the example of `op`, with `changes` to its operands (a to h, y, z) or attributes."""
    operands, attributes = EXAMPLES[version][op]
    tokens = operands.split()
    arrow = tokens.index("->")
    for name in [name for name in changes if len(name) == 1]:
        index = "abcdefgh".index(name) if name < "y" else arrow + 1 + "yz".index(name)
        tokens[index] = changes.pop(name)
    return make_operator_graph(version, op, " ".join(tokens), **attributes | changes)


def make_countdown(version=V1_0):
    """while n > 0: total += step; n -= 1"""
    state = {"n": "INT32[]", "step": "INT32[2]", "total": "INT32[2]"}
    key = "graph" if version == V1_0 else "branch"
    loop = "WHILE_LOOP", "n step total", "m same sum", {f"cond_{key}": "c", f"body_{key}": "b"}
    results = {"m": "INT32[]", "sum": "INT32[2]"}
    condition = "GREATER", "n zero", "more", {}
    steps = [("SUB", "n one", "m", {}), ("ADD", "total step", "sum", {})]
    return make_graph(
        version,
        make_block("main", [loop], "sum", **state, **results, same="INT32[2]"),
        make_block("c", [condition], "more", **state, zero="INT32[]=0", more="BOOL[]"),
        make_block("b", steps, "m step sum", **state, **results, one="INT32[]=1"),
    )


def make_conditional(version=V1_0):
    """a / b if flag else a + b"""
    operands = {"a": "INT32[2]", "b": "INT32[2]", "y": "INT32[2]"}
    key = "graph" if version == V1_0 else "branch"
    step = "COND_IF", "flag a b", "y", {f"then_{key}": "then", f"else_{key}": "else"}
    return make_graph(
        version,
        make_block("main", [step], "y", flag="BOOL[]", **operands),
        make_block("then", [("INTDIV", "a b", "y", {})], "y", **operands),
        make_block("else", [("ADD", "a b", "y", {})], "y", **operands),
    )
