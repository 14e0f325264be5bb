"""Bind a TOSA operator's operands and attributes to the parameters of its lowering."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnx_cases.dtypes import Array
from onnx_cases.errors import UnconvertibleError
from onnx_cases.lowering.builder import Builder, Value
from onnx_cases.lowering.registry import Function, Lowering, Registry
from onnx_cases.tosa.graph import DTYPES, Tensor


class TosaLowering(Lowering):
    """A lowering whose keywords are attributes. `out` and `out_shape` describe output 0."""

    @functools.cached_property
    def attributes(self) -> list[str]:
        """The names of the keywords."""
        return [p.name for p in self.parameters if p.kind is p.KEYWORD_ONLY]

    def apply(
        self, g: Builder, operands: Sequence[Value], attributes: dict[str, Any], out: Tensor | None
    ) -> Sequence[Value]:
        if out and "out" in self.attributes:
            attributes = attributes | {"out": DTYPES[out.type]}
        if out and "out_shape" in self.attributes:
            attributes = attributes | {"out_shape": out.shape}
        return self.call(g, *operands, **attributes)


LOWERINGS = Registry(TosaLowering, "TOSA operator {} has no ONNX lowering")
lowering = LOWERINGS.register


def map_to_onnx(ops: str, **renamed: str) -> None:
    """Register `ops` and `renamed` as one ONNX node each. In `ops`, BITWISE_OR is BitwiseOr."""

    def make_lowering(op_type: str) -> Function:
        return lambda g, *operands: g.op(op_type, *operands)

    for op in *ops.split(), *renamed:
        lowering(op)(make_lowering(renamed.get(op) or op.title().replace("_", "")))


def propagates_nan(x: Value, nan_mode: str) -> bool:
    """Return whether `nan_mode` propagates NaN in `x`. The mode has no effect on integers."""
    return x.is_float and nan_mode == "PROPAGATE"


@dataclass(slots=True, eq=False)
class ComputedShape(Value):
    """A shape that the model computes, with `static_data` for operators that need a constant."""

    static_data: Array | None = None


def get_dims(shape: Value) -> list[int]:
    """Return the conversion-time values of the operand `shape`."""
    data = shape.static_data if isinstance(shape, ComputedShape) else shape.data
    if data is None:
        raise UnconvertibleError("a shape that depends on an input has no static ONNX form")
    return [int(number) for number in data]
