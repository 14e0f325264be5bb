"""An in-memory TOSA graph, independent of the version and the encoding of its file."""

import os
from dataclasses import dataclass
from typing import Any

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.limits import Limits
from onnx_cases.tosa.schema import BLOCK_SCALED, OPS_1_1
from onnx_cases.tosa.versions import Version

# The numpy dtype that stores each TOSA type.
DTYPES: dict[str, DType] = {
    "BOOL": dtypes.BOOL,
    "INT4": dtypes.INT4,
    "INT8": dtypes.INT8,
    "UINT8": dtypes.UINT8,
    "INT16": dtypes.INT16,
    "UINT16": dtypes.UINT16,
    "INT32": dtypes.INT32,
    "INT48": dtypes.INT64,
    "INT64": dtypes.INT64,
    "SHAPE": dtypes.INT64,
    "MXINT8": dtypes.INT8,
    "FP4E2M1": dtypes.FLOAT4E2M1,
    "FP6E2M3": dtypes.FLOAT6E2M3,
    "FP6E3M2": dtypes.FLOAT6E3M2,
    "FP8UE8M0": dtypes.FLOAT8E8M0,
    "FP8E4M3": dtypes.FLOAT8E4M3,
    "FP8E5M2": dtypes.FLOAT8E5M2,
    "BF16": dtypes.BFLOAT16,
    "FP16": dtypes.FLOAT16,
    "FP32": dtypes.FLOAT32,
}
DTYPES |= {name: DTYPES[values] for name, values in BLOCK_SCALED.items()}

BLOCK_SIZE = 32
"""The number of values along the last axis that share one scale."""
MXINT8_ONE = 64
"""The int8 bit pattern of 1.0 in MXINT8, which is stored as int8 because ONNX lacks it."""

# The operators that become constants of the model, not nodes.
CONSTANT_OPS = frozenset({"CONST", "CONST_SHAPE"})
SHAPE_OPS = frozenset({"DIM", *(op for op in OPS_1_1 if op.endswith("_SHAPE"))})
VARIABLE_OPS = frozenset({"VARIABLE", "VARIABLE_READ", "VARIABLE_WRITE"})


@dataclass(slots=True)
class Tensor:
    """A tensor or, with type SHAPE, a 1.0 shape value, whose `shape` is (rank,).

    `data` is set for the output of a CONST or CONST_SHAPE, and for a variable's initial value.
    `rules.find_violation` sets it for computed shapes. In a negative test `shape` is arbitrary, and
    may have negative dimensions.
    """

    name: str
    type: str
    shape: Shape
    data: Array | None = None
    scale_data: Array | None = None
    variable: bool = False

    def list_parts(self) -> list[Tensor]:
        """Return [self] or, if block-scaled, its values and scales, named as in Arm's files."""
        if self.type not in BLOCK_SCALED:
            return [self]
        shape = (*self.shape[:-1], self.shape[-1] // BLOCK_SIZE)
        return [
            Tensor(self.name, BLOCK_SCALED[self.type], self.shape, self.data),
            Tensor(f"{self.name}_scale", "FP8UE8M0", shape, self.scale_data),
        ]

    def list_part_files(self, file: str) -> list[tuple[Tensor, str]]:
        """Return each part with its file name. The scales of `file` x.npy are in x_scale.npy."""
        stem, extension = os.path.splitext(file)
        return list(zip(self.list_parts(), (file, f"{stem}_scale{extension}"), strict=False))


@dataclass(slots=True)
class Operator:
    """An operator. `attributes` has the fields of its version's schema, with defaults applied.

    Enumerations are their names, and a field of bytes (CLAMP's `min_val` in 1.0) is a list of
    ints. `inputs` and `outputs` may name tensors that do not exist.
    """

    op: str
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]


@dataclass(slots=True)
class Block:
    """A basic block: the main graph, or a subgraph of a control flow operator."""

    name: str
    operators: list[Operator]
    tensors: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]


@dataclass(slots=True)
class Graph:
    """A graph. `blocks` is keyed by the subgraph names that COND_IF and WHILE_LOOP use."""

    version: Version
    main: Block
    blocks: dict[str, Block]
    limits: Limits
    """The limits used to read the graph. They also bound the cost of validating it."""
    state_outputs: tuple[str, ...] = ()
    """The last outputs of `main`, which are the final values of its variables."""
