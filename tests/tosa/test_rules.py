"""Each operator's rules, especially those for which Arm's generator produces no test."""

import pytest

from onnx_cases.errors import UnconvertibleError
from onnx_cases.tosa import rules
from onnx_cases.tosa.versions import V0_40, V1_0, V1_1
from tosa.valid_graphs import EXAMPLE_KEYS, EXAMPLES, make_example, make_operator_graph

RANK_7_TENSOR = "FP32[1,1,1,1,1,1,2]"
RANK_5_SHAPE = "[1,1,1,2,3]"
FP16_NAN, FP16_ONE = [0, 126], [0, 60]


@pytest.mark.parametrize(("version", "op"), EXAMPLE_KEYS)
def test_valid_operator_is_accepted(version, op):
    assert rules.find_violation(make_example(version, op)) is None


@pytest.mark.parametrize("version", [V0_40, V1_0, V1_1])
def test_every_operator_has_an_example_or_is_unconvertible(version):
    tested_elsewhere = {"COND_IF", "WHILE_LOOP", "CONST", "CONST_SHAPE", "ASSERT_EQUAL_SHAPE"}
    tested_elsewhere |= set(EXAMPLES[V1_0]) if version == V1_1 else set()
    for op in set(version.schema.enums["Op"]) - set(EXAMPLES[version]) - tested_elsewhere:
        with pytest.raises(UnconvertibleError, match=op):
            rules.find_violation(make_operator_graph(version, op, "FP32[1] -> FP32[1]"))


@pytest.mark.parametrize(("version", "op"), [(V0_40, "ERF"), (V1_0, "FULLY_CONNECTED")])
def test_operator_of_the_other_version_is_unconvertible(version, op):
    with pytest.raises(UnconvertibleError, match=f"{op} is not an operator of TOSA"):
        rules.find_violation(make_operator_graph(version, op, "FP32[1] -> FP32[1]"))


COMMON_VIOLATIONS = [
    ("ABS", {"y": "FP32[3,2]"}, "WrongOutputShape"),
    ("ABS", {"a": "INT8[2,3]", "y": "INT8[2,3]"}, "WrongInputType"),
    ("ABS", {"a": "FP32[0]", "y": "FP32[0]"}, "DimensionSmallerOne"),
    ("ADD", {"b": "FP32[1,3]"}, "WrongInputType"),
    ("ADD", {"b": "INT32[3]"}, "RankMismatch"),
    ("ADD", {"y": "INT32[2,1]"}, "DimensionMismatch"),
    ("EQUAL", {"y": "FP32[3]"}, "WrongOutputType"),
    ("SELECT", {"a": "INT8[2,1]"}, "WrongInputType"),
    ("CAST", {"y": "FP32[2]"}, "WrongOutputType"),
    ("CAST", {"y": "BOOL[2]"}, "WrongOutputType"),
    ("ARGMAX", {"axis": 2}, "AxisRankEqualsLength"),
    ("ARGMAX", {"axis": 3}, "AxisLargerRank"),
    ("ARGMAX", {"axis": -1}, "AxisSmallerZero"),
    ("ARGMAX", {"y": "INT32[2,1]"}, "ArgmaxOutputRankMismatch"),
    ("ARGMAX", {"y": "INT32[3]"}, "ArgmaxOutputShapeMismatch"),
    ("MAX_POOL2D", {"kernel": [2]}, "WrongArgumentLength"),
    ("MAX_POOL2D", {"pad": [2, 0, 0, 2]}, "PadLargerEqualKernel"),
    ("MAX_POOL2D", {"pad": [0, 0, 0, 2]}, "PoolingOutputShapeNonInteger"),
    ("MAX_POOL2D", {"y": "FP32[2,3,4,2]"}, "BatchMismatch"),
    ("AVG_POOL2D", {"y": "INT8[1,3,4,3]"}, "ChannelMismatch"),
    ("CONV2D", {"b": "INT8[3,3,3,1]"}, "ChannelMismatch"),
    ("CONV2D", {"c": "INT8[3]"}, "WrongBiasType"),
    ("CONV2D", {"c": "INT32[2]"}, "ConvBiasShapeMismatch"),
    ("CONV2D", {"stride": [0, 2]}, "StrideSmallerOne"),
    ("CONV3D", {"dilation": [1, 0, 1]}, "DilationSmallerOne"),
    ("CONV3D", {"y": "INT32[1,3,2,3,3]"}, "ConvOutputShapeMismatch"),
    ("DEPTHWISE_CONV2D", {"y": "INT32[1,2,3,3]"}, "ChannelMismatch"),
    ("TRANSPOSE_CONV2D", {"out_pad": [2, -3, 1, 0]}, "PadLargerEqualKernel"),
    ("MATMUL", {"b": "INT8[1,4,5]"}, "MatmulBatchShapeMismatch"),
    ("MATMUL", {"b": "INT8[2,3,5]"}, "MatmulInputShapeMismatch"),
    ("MATMUL", {"y": "INT32[2,5,3]"}, "MatmulOutputShapeMismatch"),
    ("REDUCE_SUM", {"y": "INT32[2,3]"}, "ShapeOfAxisNotOne"),
    ("REDUCE_SUM", {"y": "INT32[3,1]"}, "WrongOutputShape"),
    ("REDUCE_SUM", {"y": "INT32[2]"}, "RankMismatch"),
    ("CONCAT", {"b": "INT16[2,4]"}, "WrongInputType"),
    ("CONCAT", {"b": "INT8[3,4]"}, "ConcatInputDimMismatch"),
    ("CONCAT", {"y": "INT8[3,7]"}, "ConcatShapeSumMismatch"),
    ("RESHAPE", {"y": "INT8[4,3]"}, "ReshapeNewShapeOutputMismatch"),
    ("SLICE", {"a": "INT8[4,4]"}, "StartSizeOutsideBounds"),
    ("TILE", {"y": "INT8[4,6]"}, "TileMultiplesOutputShapeMismatch"),
    ("TRANSPOSE", {"perms": [1, 0]}, "WrongArgumentLength"),
    ("TRANSPOSE", {"perms": [2, 0, 0]}, "IndexUsedTwice"),
    ("GATHER", {"b": "INT32[1,4]"}, "BatchMismatch"),
    ("GATHER", {"y": "INT8[2,5,3]"}, "WrongOutputShape"),
    ("SCATTER", {"c": "INT8[2,4,2]"}, "InputDimensionMismatch"),
    ("RESIZE", {"mode": "NEAREST"}, "WrongOutputType"),
    ("RESIZE", {"mode": "UNKNOWN"}, "WrongAttributeValue"),
    ("RESIZE", {"a": "INT8[1,3,16384,2]", "y": "INT32[1,5,16384,2]"}, "MaxDimExceeded"),
    ("RESCALE", {"per_channel": False}, "WrongArgumentLength"),
]
VIOLATIONS_0_40 = [
    ("ARGMAX", {"a": f"FP32{RANK_5_SHAPE}", "y": "INT32[1,1,2,3]"}, "WrongRank"),
    ("CONV2D", {"c": "INT32[1]"}, "ConvBiasShapeMismatch"),
    ("CONV2D", {"input_zp": 128}, "AttributeOutOfRange"),
    ("CONV2D", {"b": "INT4[3,3,3,2]"}, "WeightZeroPointNotZero"),
    ("TRANSPOSE_CONV2D", {"output_shape": [1, 8, 9, 2]}, "ConvOutputShapeMismatch"),
    ("FULLY_CONNECTED", {"b": "INT8[3,5]"}, "ChannelMismatch"),
    ("CLAMP", {"max_int": 128}, "AttributeOutOfRange"),
    ("CLAMP", {"max_int": -6}, "MaxSmallerMin"),
    ("MUL", {"a": "INT8[3]", "b": "INT8[1]"}, "ShiftNotZero"),
    ("MUL", {"shift": 64}, "AttributeOutOfRange"),
    ("TABLE", {"table": [5] * 255}, "WrongTableSize"),
    ("TABLE", {"table": [200] * 256}, "AttributeOutOfRange"),
    ("PAD", {"pad_const_int": -129}, "AttributeOutOfRange"),
    ("RESHAPE", {"new_shape": [-1, -1]}, "ReshapeNewShapeOutputMismatch"),
    ("RESIZE", {"offset": [-3, 0]}, "OffsetSmallerMin"),
    ("RESIZE", {"border": [2, 0]}, "BorderLargerEqualMax"),
    ("RESIZE", {"scale": [2, 32, 1, 1]}, "ScaleDLargerMax"),
    ("RESCALE", {"y": "INT32[3,2]"}, "WrongOutputType"),
    ("RESCALE", {"scale32": False, "multiplier": [1, 32768]}, "AttributeOutOfRange"),
    ("RESCALE", {"a": "UINT16[3,2]", "y": "INT16[3,2]"}, "U16InputZeroPointNotValid"),
    ("IDENTITY", {"a": "INT48[2]", "y": "INT48[2]"}, "WrongInputType"),
]
VIOLATIONS_1_0 = [
    ("ABS", {"a": RANK_7_TENSOR, "y": RANK_7_TENSOR}, "WrongRank"),
    ("ADD", {"a": "INT32[1,1]"}, "DimensionMismatch"),
    ("ADD", {"a": "INT32[2,2]"}, "BroadcastShapesMismatch"),
    ("MAXIMUM", {"nan_mode": "UNKNOWN"}, "WrongAttributeValue"),
    ("CONV2D", {"acc_type": "INT48"}, "WrongAccumulatorType"),
    ("CONV2D", {"d": "INT8[]=3"}, "InputRank1WrongRank"),
    ("CONV2D", {"d": "INT32[1]=3"}, "WrongInputType"),
    ("AVG_POOL2D", {"acc_type": "FP32"}, "WrongAccumulatorType"),
    ("RFFT2D", {"a": "FP32[1,3,4]"}, "KernelNotPowerOfTwo"),
    ("RFFT2D", {"z": "FP32[1,2,4]"}, "FFTOutputShapeMismatch"),
    ("CLAMP", {"min_val": []}, "WrongArgumentLength"),
    ("CLAMP", {"a": "FP16[3]", "y": "FP16[3]", "min_val": FP16_NAN, "max_val": FP16_ONE}, "ClampBoundNaN"),
    ("TABLE", {"b": "INT16[256]=0"}, "WrongTableSize"),
    ("PAD", {"b": "INT32[2]=[1,2]"}, "WrongInputType"),
    ("PAD", {"b": "SHAPE[2]=[-1,4]"}, "PadSmallerZero"),
    ("PAD", {"b": "SHAPE[2]"}, "ShapeAsGraphInput"),
    ("RESHAPE", {"b": "SHAPE[2]=[3,-1]"}, "ReshapeNewShapeOutputMismatch"),
    ("RESCALE", {"scale32": False}, "WrongInputType"),
    ("RESCALE", {"rounding_mode": "UNKNOWN"}, "WrongAttributeValue"),
    ("RESCALE", {"output_unsigned": True}, "RescaleInputUnsignedOutputUnsigned"),
    ("RESCALE", {"e": "INT32[1]=0", "y": "INT32[3,2]"}, "RescaleI32OutputInputUnsigned"),
    ("RESCALE", {"a": "INT16[3,2]", "d": "INT16[1]=5"}, "U16InputZeroPointNotValid"),
]


@pytest.mark.parametrize(
    ("version", "op", "changes", "rule"),
    [(V0_40, *row) for row in COMMON_VIOLATIONS + VIOLATIONS_0_40]
    + [(V1_0, *row) for row in COMMON_VIOLATIONS + VIOLATIONS_1_0],
)
def test_violated_rule_is_named(version, op, changes, rule):
    assert rules.find_violation(make_example(version, op, **changes)).rule == rule


@pytest.mark.parametrize(
    ("version", "op", "changes"),
    [
        (V0_40, "ADD", {"a": "INT32[1,1]"}),
        (V0_40, "REVERSE", {"a": f"INT8{RANK_5_SHAPE}", "y": f"INT8{RANK_5_SHAPE}"}),
        (V0_40, "CONV2D", {"b": "INT4[3,3,3,2]=-7", "weight_zp": 0}),
        (V1_0, "ARGMAX", {"a": f"FP32{RANK_5_SHAPE}", "y": "INT32[1,1,2,3]"}),
        (V1_0, "ARGMAX", {"a": "INT8[2,3]", "nan_mode": "UNKNOWN"}),
        (V1_0, "CONV2D", {"c": "INT32[1]"}),
        (V1_0, "CONV2D", {"a": "INT8[1,2,2,2]", "stride": [9000, 9000], "y": "INT32[1,1,1,3]"}),
        (V1_0, "NEGATE", {"a": "FP32[]", "b": "FP32[1]=-0.0", "c": "FP32[1]", "y": "FP32[]"}),
        (V1_0, "RESCALE", {"a": "INT16[3,2]", "d": "INT16[1]=-32768"}),
        (V1_0, "RESHAPE", {"a": "INT8[1,1]", "b": "SHAPE[0]=[]", "y": "INT8[]"}),
    ],
)
def test_valid_edge_cases_are_accepted(version, op, changes):
    assert rules.find_violation(make_example(version, op, **changes)) is None


def test_detail_gives_the_operator_and_the_values():
    violation = rules.find_violation(make_example(V1_0, "CONV2D", y="INT32[1,2,4,3]"))
    assert violation.detail == "CONV2D: output has shape [1, 2, 4, 3], not [1, 2, 3, 3]"
