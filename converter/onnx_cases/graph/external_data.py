"""Zero-copy access to a model's weights, in the serialized model or in external data files."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto, external_data_helper, numpy_helper

from onnx_cases import dtypes, parsing
from onnx_cases.dtypes import Array
from onnx_cases.errors import InvalidTestError
from onnx_cases.graph import traversal

SMALL_TENSOR_BYTES = 1 << 10
"""A tensor of at most this size may be a shape, whose values ONNX's shape inference needs."""
LARGE_MODEL_BYTES = 1 << 22
"""A model above this size is passed to runtimes by its path."""
DATA_FILE_NAME = "weights.bin"
_PAGE_SIZE = 4096
_FIXED_WIDTHS = {1: 8, 5: 4}
_VARINT, _LENGTH_DELIMITED = 0, 2


def parse_without_weights(content: bytes | memoryview) -> tuple[ModelProto, dict[str, memoryview]]:
    """Parse `content`. Return the model without large initializer data, and views of that data."""
    if len(content) <= SMALL_TENSOR_BYTES:
        return ModelProto.FromString(bytes(content)), {}
    model, data = ModelProto(), {}
    for graph in _merge_except(model, memoryview(content), ModelProto.GRAPH_FIELD_NUMBER):
        model.graph.SetInParent()
        for tensor_bytes in _merge_except(model.graph, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor = model.graph.initializer.add()
            if len(tensor_bytes) <= SMALL_TENSOR_BYTES:
                tensor.MergeFromString(bytes(tensor_bytes))
                continue
            for raw_data in list(_merge_except(tensor, tensor_bytes, TensorProto.RAW_DATA_FIELD_NUMBER)):
                data[tensor.name] = raw_data
    return model, data


def _merge_except(message: Message, view: memoryview, field_number: int) -> Iterator[memoryview]:
    """Parse `view` into `message`, except for field `field_number`, whose payloads are yielded."""
    merged_end = offset = 0
    while offset < len(view):
        start = offset
        tag, offset = _read_varint(view, offset)
        if tag & 7 == _VARINT:
            _, offset = _read_varint(view, offset)
        elif tag & 7 in _FIXED_WIDTHS:
            offset += _FIXED_WIDTHS[tag & 7]
        else:
            length, offset = _read_varint(view, offset)
            offset += length
            if tag == field_number << 3 | _LENGTH_DELIMITED and offset <= len(view):
                message.MergeFromString(bytes(view[merged_end:start]))
                yield view[offset - length : offset]
                merged_end = offset
    message.MergeFromString(bytes(view[merged_end:]))


def _read_varint(view: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(view[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, offset + i + 1
    raise DecodeError


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def count_bytes(tensor: TensorProto) -> int:
    """Return the size in bytes of the raw data of `tensor`."""
    return -(-math.prod(tensor.dims) * dtypes.get_bit_width(dtypes.from_onnx(tensor.data_type)) // 8)


def locate_data(tensor: TensorProto, path: str) -> tuple[str, int]:
    """Return the file and the offset of the external data of `tensor`, for the model at `path`."""
    prefix = f"{path}: the external data of {tensor.name!r}"
    try:
        info = external_data_helper.ExternalDataInfo(tensor)
        file = _resolve_location(path, info.location)
        offset, size = info.offset or 0, count_bytes(tensor)
        if not os.path.isfile(file):
            raise InvalidTestError(f"{prefix}: {info.location!r} is missing, or is not a regular file")
        if info.length not in (None, size) or not 0 <= offset <= os.path.getsize(file) - size:
            raise InvalidTestError(f"{prefix}: {info.location!r} does not hold its {size:,} bytes")
    except ValueError as error:
        raise InvalidTestError(f"{prefix}: {error}") from None
    return file, offset


def _resolve_location(path: str, location: str) -> str:
    directory = os.path.dirname(path) or "."
    # In a model hub's cache, the model and its data are both links into the same directory.
    if os.path.islink(path) and location == os.path.basename(location) and "\0" not in location:
        target = os.path.realpath(os.path.join(directory, location))
        if os.path.dirname(target) == os.path.dirname(os.path.realpath(path)):
            return target
    return parsing.resolve_contained_path(directory, location)


def map_data(tensor: TensorProto, path: str) -> memoryview:
    """Memory-map the external data of `tensor`, for the model at `path`."""
    file, offset = locate_data(tensor, path)
    size = count_bytes(tensor)
    return np.memmap(file, np.uint8, "r", offset, (size,)).data if size else memoryview(b"")


def embed_data(tensor: TensorProto, path: str) -> None:
    """Copy the external data of `tensor` into its `raw_data`, for the model at `path`."""
    tensor.raw_data = bytes(map_data(tensor, path))
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def save_data(content: bytes, path: str, directory: str) -> bytes:
    """Copy the external data of the model at `path` to `directory`. Return the updated model."""
    model = ModelProto.FromString(content)
    if not (external := list(filter(is_external, traversal.iter_tensors(model)))):
        return content
    with open(os.path.join(directory, DATA_FILE_NAME), "wb") as file:
        for tensor in external:
            offset = file.seek(-file.tell() % _PAGE_SIZE, os.SEEK_CUR)
            entries = {"location": DATA_FILE_NAME, "offset": offset, "length": file.write(map_data(tensor, path))}
            del tensor.external_data[:]
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
    return model.SerializeToString()


class Weights(Mapping[str, Array]):
    """The constants of a graph by name. Lookups do not copy the data."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._sources: dict[str, Array | tuple[TensorProto, memoryview | None]] = {}

    def add(self, name: str, array: Array) -> None:
        self._sources[name] = array

    def add_initializer(self, tensor: TensorProto, data: memoryview | None) -> None:
        """Add the initializer `tensor`, whose raw `data` is None if it is external."""
        self._sources[tensor.name] = tensor, data

    def select_external(self, names: Iterable[str]) -> dict[str, TensorProto]:
        """Return the external tensors among `names` that are too large to embed in a model."""
        sources = (x for name in names if isinstance(x := self._sources[name], tuple))
        external = {t.name: t for t, data in sources if data is None and count_bytes(t) > SMALL_TENSOR_BYTES}
        return external if sum(map(count_bytes, external.values())) > LARGE_MODEL_BYTES else {}

    def __getitem__(self, name: str) -> Array:
        if not isinstance(source := self._sources[name], tuple):
            return source
        tensor, data = source
        data = map_data(tensor, self._path) if data is None else data
        dtype = dtypes.from_onnx(tensor.data_type)
        if dtypes.get_bit_width(dtype) >= 8:
            return np.frombuffer(data, dtype).reshape(tensor.dims)
        packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(data))
        return numpy_helper.to_array(packed)

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
