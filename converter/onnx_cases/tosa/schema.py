"""TOSA's serialization format, by version. Fields and enumerations are in their binary order."""

from dataclasses import dataclass

type Fields = dict[str, str]
"""A table's field names and types. A type is a scalar, a table, an enumeration or `[type]`."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The enumerations and tables of one version of the format."""

    enums: dict[str, list[str]]
    tables: dict[str, Fields]
    attribute_tables: dict[str, str]
    """The attribute table of each operator that has attributes."""


def _parse_tables(**tables: str) -> dict[str, Fields]:
    """Parse `tables`, whose fields are written `name:type`, or just `name` for an int32."""
    return {
        table: {name: kind or "int" for name, _, kind in (f.partition(":") for f in text.split())}
        for table, text in tables.items()
    }


def _parse_attribute_tables(**tables: str) -> dict[str, Fields]:
    return {f"{name}Attribute": fields for name, fields in _parse_tables(**tables).items()}


_COMMON_TABLES = _parse_tables(Version="_major _minor _patch _draft:bool")
_OPERATOR = "op:Op attribute_type:Attribute attribute:union inputs:[string] outputs:[string]"
_BLOCK = "name:string operators:[Operator] tensors:[Tensor] inputs:[string] outputs:[string]"
_TENSOR = "name:string shape:[int] type:DType data:[ubyte]"
_RESIZE_MODES = ["UNKNOWN", "NEAREST", "BILINEAR"]
_BINARY = """ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
    LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB
    TABLE"""
_LAST_OPS = """REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE
    TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP"""

_OPS_0_40 = f"""UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED MATMUL
    MAX_POOL2D TRANSPOSE_CONV2D CLAMP RESERVED SIGMOID TANH {_BINARY} ABS BITWISE_NOT CEIL CLZ EXP
    FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ANY
    REDUCE_ALL {_LAST_OPS}""".split()

_ATTRIBUTES_0_40 = _parse_attribute_tables(
    Pool="pad:[int] kernel:[int] stride:[int] input_zp output_zp",
    Conv="pad:[int] stride:[int] dilation:[int] input_zp weight_zp",
    TransposeConv="out_pad:[int] stride:[int] output_shape:[int] input_zp weight_zp",
    Pad="padding:[int] pad_const_int pad_const_fp:float",
    Axis="axis",
    Reshape="new_shape:[int]",
    Slice="start:[int] size:[int]",
    Tile="multiples:[int]",
    Resize="scale:[short] offset:[short] border:[short] mode:ResizeMode",
    Clamp="min_int max_int min_fp:float max_fp:float",
    Rescale="input_zp output_zp multiplier:[int] shift:[int] scale32:bool double_round:bool per_channel:bool",
    Mul="shift",
    ArithmeticRightShift="round:bool",
    CondIf="then_branch:string else_branch:string",
    WhileLoop="cond_branch:string body_branch:string",
    Transpose="perms:[int]",
    Table="table:[short]",
    MatMul="a_zp b_zp",
    FullyConnected="input_zp weight_zp",
    Negate="input1_zp output_zp",
)

OPS_1_0 = f"""UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D
    RFFT2D TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH {_BINARY} ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR
    LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL
    REDUCE_ANY {_LAST_OPS} VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE""".split()
TYPES_1_0 = "BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2".split()

# The operators and types that 1.1 adds.
OPS_1_1 = """MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE
    ADD_SHAPE SUB_SHAPE MUL_SHAPE SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE
    MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED
    MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED ROW_GATHER
    MATMUL_T ARGMIN""".split()
TYPES_1_1 = "FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0 INT64 MXINT8".split()
BLOCK_SCALED = {f"BS32_{t}": t for t in "FP4E2M1 FP6E2M3 FP6E3M2 FP8E4M3 FP8E5M2 MXINT8".split()}
"""Internal names of the types with an FP8UE8M0 scale per 32 values, with their element types."""
BLOCK_SIZES = {"UNKNOWN": 0, "BLOCK_SIZE_1": 1, "BLOCK_SIZE_32": 32, "BLOCK_SHAPE_32": 32}
"""The enumerations whose members are sizes. They are read as those numbers."""

_NAN_MODE = "nan_mode:NanMode"
_CONVOLUTION = "pad:[int] stride:[int] dilation:[int] local_bound:bool acc_type:DType"
_FIELDS_1 = _parse_tables(
    ARGMAX=f"axis {_NAN_MODE}",
    AVG_POOL2D="kernel:[int] stride:[int] pad:[int] acc_type:DType",
    CONV2D=_CONVOLUTION,
    CONV3D=_CONVOLUTION,
    DEPTHWISE_CONV2D=_CONVOLUTION,
    FFT2D="inverse:bool local_bound:bool",
    MAX_POOL2D=f"kernel:[int] stride:[int] pad:[int] {_NAN_MODE}",
    RFFT2D="local_bound:bool",
    TRANSPOSE_CONV2D="out_pad:[int] stride:[int] local_bound:bool acc_type:DType",
    CLAMP=f"min_val:[ubyte] max_val:[ubyte] {_NAN_MODE}",
    ARITHMETIC_RIGHT_SHIFT="round:bool",
    MAXIMUM=_NAN_MODE,
    MINIMUM=_NAN_MODE,
    REDUCE_ALL="axis",
    REDUCE_ANY="axis",
    REDUCE_MAX=f"axis {_NAN_MODE}",
    REDUCE_MIN=f"axis {_NAN_MODE}",
    REDUCE_PRODUCT="axis",
    REDUCE_SUM="axis",
    CONCAT="axis",
    REVERSE="axis",
    TRANSPOSE="perms:[int]",
    RESIZE="mode:ResizeMode",
    CAST="input_unsigned:bool",
    RESCALE="scale32:bool rounding_mode:RoundingMode per_channel:bool input_unsigned:bool output_unsigned:bool",
    COND_IF="then_graph:string else_graph:string",
    WHILE_LOOP="cond_graph:string body_graph:string",
    ARGMIN=f"axis {_NAN_MODE}",
    AVG_POOL2D_ADAPTIVE="acc_type:DType",
    MAX_POOL2D_ADAPTIVE=_NAN_MODE,
    DIM="axis",
    ASSERT_EQUAL_SHAPE="allow_broadcast:bool",
    **{op: "block_size:uint" for op in OPS_1_1 if op.endswith("BLOCK_SCALED")},
)


def normalize_name(name: str) -> str:
    """Normalise an operator or attribute table `name` to a common key, such as `avgpool2d`."""
    return name.removesuffix("Attribute").replace("_", "").lower()


V0_40 = Schema(
    {
        "DType": "UNKNOWN BOOL UINT8 INT4 INT8 INT16 INT32 INT48 FLOAT UINT16".split(),
        "ResizeMode": _RESIZE_MODES,
        "Op": _OPS_0_40,
        "Attribute": ["NONE", *_ATTRIBUTES_0_40],
    },
    _COMMON_TABLES
    | _ATTRIBUTES_0_40
    | _parse_tables(Graph="version:Version blocks:[Block]", Block=_BLOCK, Operator=_OPERATOR, Tensor=_TENSOR),
    {op: table for op in _OPS_0_40 for table in _ATTRIBUTES_0_40 if normalize_name(op) == normalize_name(table)}
    | dict.fromkeys(["AVG_POOL2D", "MAX_POOL2D"], "PoolAttribute")
    | dict.fromkeys(["CONV2D", "CONV3D", "DEPTHWISE_CONV2D"], "ConvAttribute")
    | dict.fromkeys(["ARGMAX", "CONCAT", "REVERSE"], "AxisAttribute")
    | {op: "AxisAttribute" for op in _OPS_0_40 if op.startswith("REDUCE_")}
    | {"TRANSPOSE_CONV2D": "TransposeConvAttribute"},
)

# Every 1.x shares one layout. Each operator has a table of its own, at its own index in the union.
V1 = Schema(
    {
        "DType": ["UNKNOWN", *TYPES_1_0, *TYPES_1_1],
        "ResizeMode": _RESIZE_MODES,
        "NanMode": ["UNKNOWN", "PROPAGATE", "IGNORE"],
        "RoundingMode": ["UNKNOWN", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"],
        "Op": OPS_1_0 + OPS_1_1,
        "Attribute": ["NONE", *OPS_1_0[1:], *OPS_1_1],
    },
    _COMMON_TABLES
    | _FIELDS_1
    | _parse_tables(
        Graph="version:Version regions:[Region]",
        Region="name:string blocks:[Block]",
        Block=f"{_BLOCK} shapes:[Shape]",
        Operator=_OPERATOR,
        Tensor=f"{_TENSOR} variable:bool is_unranked:bool variable_name:string offset:ulong "
        "size:ulong scale_type:DType scale_data:[ubyte] block_shape:uint",
        Shape="name:string rank:uint data:[ubyte]",
    ),
    {op: op for op in _FIELDS_1},
)
