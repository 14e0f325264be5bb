"""A value in a generated graph."""

from dataclasses import dataclass

from onnx import TypeProto, helper

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.generate.sampler import require
from onnx_cases.graph.builder import Operand
from onnx_cases.graph.serialization import make_tensor_type
from onnx_cases.oracle import values as oracle
from onnx_cases.oracle.interval import IntervalTensor


@dataclass(slots=True, eq=False)
class Value(Operand):
    """A tensor, sequence or optional, with the `content` that the oracle computed for it."""

    name: str
    dtype: DType
    """The element type, also for a sequence or an optional."""
    content: oracle.Value
    data: Array | None = None
    """Set for an input or a constant. It is added to the model when a node first consumes it."""
    is_constant: bool = False
    is_optional: bool = False

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.content, IntervalTensor) and not self.is_optional

    @property
    def interval(self) -> IntervalTensor:
        require(isinstance(self.content, IntervalTensor))
        return self.content  # type: ignore[return-value]

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.interval.shape

    @property
    def type_name(self) -> str:
        """In ONNX's notation, such as `seq(tensor(float))`."""
        name = dtypes.get_schema_name(self.dtype)
        name = f"seq({name})" if isinstance(self.content, list) else name
        return f"optional({name})" if self.is_optional else name

    def make_type_proto(self, with_sizes: bool) -> TypeProto:
        """Return the value's type. Without `with_sizes`, its dimensions are dynamic."""
        if isinstance(self.content, IntervalTensor):
            type_proto = make_tensor_type(self.dtype, self.shape if with_sizes else (None,) * self.rank)
        else:
            type_proto = make_tensor_type(self.dtype, None)
            if isinstance(self.content, list):
                type_proto = helper.make_sequence_type_proto(type_proto)
        return helper.make_optional_type_proto(type_proto) if self.is_optional else type_proto
