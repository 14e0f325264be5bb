"""Reading and validation of ONNX files, with size limits and path traversal checks."""

import math
import os
from collections.abc import Container, Mapping

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper

from onnx_cases import dtypes, parsing
from onnx_cases.case import Case, ExpectedOutput, ModelFile
from onnx_cases.dtypes import Array, DType, Shape
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.graph import external_data, schemas, traversal
from onnx_cases.graph.printer import find_type_mismatch
from onnx_cases.graph.serialization import decode_tensor
from onnx_cases.limits import Limits

CHECKER_ERRORS = onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError


def parse_message[M: Message](message: M, path: str, limits: Limits, content: bytes | None = None) -> M:
    """Parse `content`, or else the file at `path`, into `message` and return it."""
    try:
        message.ParseFromString(parsing.read_bytes(path, limits) if content is None else content)
    except DecodeError:
        raise InvalidTestError(f"{path}: not an ONNX {type(message).__name__}, or truncated") from None
    return message


def to_array(tensor: TensorProto, path: str, limits: Limits) -> Array:
    """Validate and decode `tensor`, which was read from the file at `path`."""
    location, shape = f"{path}: {tensor.name!r}" if tensor.name else path, tensor.dims[:]
    check_size(tensor.data_type, shape, location, limits)
    if external_data.is_external(tensor):
        external_data.embed_data(tensor, path)
    try:
        return decode_tensor(tensor)
    except (TypeError, ValueError) as error:
        raise InvalidTestError(f"{location}: the data does not fit shape {shape}: {error}") from None


def check_size(elem_type: int, shape: list[int], location: str, limits: Limits) -> DType:
    """Return the dtype of `elem_type`. Raises InvalidTestError if it or `shape` is invalid."""
    dtype = _get_dtype(elem_type, location)
    limits.check_tensor(shape, dtype.itemsize, location)
    return dtype


def _get_dtype(elem_type: int, location: str) -> DType:
    try:
        return dtypes.from_onnx(elem_type)
    except KeyError:
        raise InvalidTestError(f"{location}: {elem_type} is not an ONNX element type") from None


def check_initializer(tensor: TensorProto, data: memoryview | None, path: str) -> None:
    """Validate the size of `data`, or of the external data of `tensor` if `data` is None.

    No size limit applies, because the data is never allocated.
    """
    location, shape = f"{path}: {tensor.name!r}", list(tensor.dims)
    is_fixed_size = _get_dtype(tensor.data_type, location).kind != "O" and min(shape, default=0) >= 0
    if not is_fixed_size or (data is not None and len(data) != external_data.count_bytes(tensor)):
        raise InvalidTestError(f"{location}: the data does not fit shape {shape[:40]}")
    if data is None:
        external_data.locate_data(tensor, path)


def read_model(path: str, limits: Limits, content: bytes | None = None) -> tuple[onnx.ModelProto, bytes]:
    """Return the model at `path` and its bytes. External data is embedded unless it is large."""
    content = parsing.read_bytes(path, limits) if content is None else content
    model = parse_message(onnx.ModelProto(), path, limits, content)
    check_interface(model, path, limits)
    external = list(filter(external_data.is_external, model.graph.initializer))
    for tensor in external:
        check_initializer(tensor, None, path)
    is_large = sum(map(external_data.count_bytes, external)) > external_data.LARGE_MODEL_BYTES
    external_names = {
        t.name for t in external if is_large and external_data.count_bytes(t) > external_data.SMALL_TENSOR_BYTES
    }
    is_modified = False
    for tensor in traversal.iter_tensors(model):
        if tensor.name not in external_names:
            is_modified |= external_data.is_external(tensor)
            # ONNX's checker does not detect data whose size does not match its shape.
            to_array(tensor, path, limits)
    return model, model.SerializeToString() if is_modified else content


def check_interface(model: onnx.ModelProto, path: str, limits: Limits) -> None:
    """Validate the names, types and sizes of the graph inputs and outputs of `model`."""
    if not model.HasField("graph"):
        raise InvalidTestError(f"{path}: holds no ONNX graph")
    graph = model.graph
    interface = graph.input[:] + graph.output[:]
    # Protobuf returns a string that is not UTF-8 as bytes.
    for name in (*(value.name for value in interface), *(node.op_type for node in graph.node[:])):
        if not isinstance(name, str):
            raise InvalidTestError(f"{path}: the name {name!r} is not UTF-8")
    initializer_names = {tensor.name for tensor in graph.initializer[:]}
    for value in interface:
        declared = value.type.tensor_type
        if declared.elem_type and value.name not in initializer_names:
            sizes = [max(size.dim_value, 0) for size in declared.shape.dim[:]]
            check_size(declared.elem_type, sizes, f"{path}: {value.name}", limits)


def set_case_metadata(case: Case, model: onnx.ModelProto, path: str) -> None:
    """Set the operators, the dtype and the weight-dependent fields of `case` from `model`."""
    graph = model.graph
    case.operators = list(dict.fromkeys(n.op_type for n in graph.node if n.op_type != "Constant"))
    types = (value.type.tensor_type.elem_type for value in (*graph.input, *graph.output))
    if elem_type := next(filter(None, types), None):
        case.dtype = dtypes.get_name(dtypes.from_onnx(elem_type))
    set_weight_metadata(case, model, path)
    if not graph.output:
        raise InvalidTestError(f"{path}: the model has no output")


def set_weight_metadata(case: Case, model: onnx.ModelProto, path: str) -> None:
    """Set `case.is_full_model` and `case.file` from the initializers of `model`."""
    graph = model.graph
    has_weights = any(math.prod(tensor.dims) > external_data.SMALL_TENSOR_BYTES for tensor in graph.initializer)
    case.is_full_model = has_weights and len(graph.node) > 1
    if any(map(external_data.is_external, graph.initializer)):
        case.file = ModelFile(os.path.abspath(path), None)


def get_declared_outputs(model: onnx.ModelProto) -> list[ExpectedOutput]:
    """Return the outputs that `model` declares, without expected values."""
    outputs = []
    for value in model.graph.output:
        if not (elem_type := value.type.tensor_type.elem_type):
            raise UnconvertibleError(f"the output {value.name!r} is not a tensor")
        outputs.append(ExpectedOutput(value.name, dtypes.from_onnx(elem_type), get_declared_shape(value, -1), None))
    return outputs


def get_declared_shape(value: onnx.ValueInfoProto, dynamic_size: int) -> Shape:
    """Return the declared shape of `value`, with `dynamic_size` for each dynamic dimension."""
    return tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else dynamic_size
        for size in value.type.tensor_type.shape.dim
    )


def serialize_without_weights(model: onnx.ModelProto, path: str, stripped_names: Container[str] = ()) -> bytes:
    """Serialize `model` for the checker, with external and `stripped_names` weights as inputs."""
    model_copy = onnx.ModelProto()
    model_copy.CopyFrom(model)
    graph, declared = model_copy.graph, {value.name for value in model_copy.graph.input}
    del graph.initializer[:]
    for tensor in model.graph.initializer:
        if external_data.is_external(tensor) and external_data.count_bytes(tensor) <= external_data.SMALL_TENSOR_BYTES:
            graph.initializer.append(tensor)
            external_data.embed_data(graph.initializer[-1], path)
        elif not (external_data.is_external(tensor) or tensor.name in stripped_names):
            graph.initializer.append(tensor)
        elif tensor.name not in declared:
            value = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(value)
    return model_copy.SerializeToString()


def get_checker_error(model: bytes) -> str | None:
    """Return the error message of ONNX's checker for `model`, or None if it is valid."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except CHECKER_ERRORS as error:
        if any(op_type in str(error) for op_type in schemas.CONTRIB_IN_DEFAULT_DOMAIN) and (
            relocated := _move_contrib_nodes(model)
        ):
            return get_checker_error(relocated)
        # ONNX's inference fails inside the expansion of some of its own operators, such as
        # MeanVarianceNormalization with default axes. The model itself is valid.
        if str(error).count("Inference error(s)") < 2:
            return str(error)
    return None


def _move_contrib_nodes(content: bytes) -> bytes | None:
    """Return the model with ONNX Runtime's operators moved out of the default domain, or None if it has none."""
    model = onnx.load_from_string(content)
    nodes = [n for n in traversal.iter_nodes(model.graph) if not n.domain and schemas.is_contrib("", n.op_type)]
    for node in nodes:
        node.domain = schemas.CONTRIB_DOMAIN
    model.opset_import.add(domain=schemas.CONTRIB_DOMAIN, version=1)
    return model.SerializeToString() if nodes else None


def check_model(model: bytes, path: str, has_external_data: bool = False) -> None:
    """Raise InvalidTestError if ONNX's checker rejects `model`, which was read from `path`."""
    if checker_error := get_checker_error(
        serialize_without_weights(onnx.load_from_string(model), path) if has_external_data else model
    ):
        raise InvalidTestError(f"{path}: ONNX's checker rejects the model: {checker_error}")


def get_required_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the graph inputs of `model` that have no initializer."""
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in initializer_names]


def check_inputs(model: onnx.ModelProto, inputs: Mapping[str, Array], directory: str) -> None:
    """Raise InvalidTestError unless `inputs` match the declared inputs of `model`."""
    for declared in get_required_inputs(model):
        if declared.name not in inputs:
            raise InvalidTestError(f"{directory}: no data for the input {declared.name!r}")
        if mismatch := find_type_mismatch(declared, inputs[declared.name]):
            raise InvalidTestError(f"{directory}: {mismatch}")
