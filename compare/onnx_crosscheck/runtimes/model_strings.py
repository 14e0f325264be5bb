"""Read and replace the strings of a serialized model, where the onnx package is not installed.

Field numbers are those of onnx.proto, which never change.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator

from onnx_crosscheck.runtimes.ort.protobuf_encoding import encode_message


class StringRole(enum.Enum):
    """The purpose of a string in a model."""

    NAME = enum.auto()
    """A node, tensor, graph or dimension name. Consistent renaming preserves semantics."""
    VALUE = enum.auto()
    """An operator, a domain, an attribute, an element of a string tensor, or documentation."""
    PATH = enum.auto()
    """The location of external data."""


_NAME, _VALUE = StringRole.NAME, StringRole.VALUE
# By message type and field number: the role of a string, or the type of a nested message.
_FIELDS: dict[str, dict[int, StringRole | str]] = {
    "model": {
        2: _VALUE, 3: _VALUE, 4: _VALUE, 6: _VALUE, 7: "graph", 8: "opset", 14: "metadata",
        25: "function",
    },
    "opset": {1: _VALUE},
    "metadata": {1: _VALUE, 2: _VALUE},
    "graph": {
        1: "node", 2: _NAME, 5: "tensor", 10: _VALUE, 11: "value_info", 12: "value_info",
        13: "value_info", 15: "sparse_tensor", 16: "metadata",
    },
    "function": {
        1: _VALUE, 4: _NAME, 5: _NAME, 6: _VALUE, 7: "node", 8: _VALUE, 9: "opset", 10: _VALUE,
        11: "attribute", 12: "value_info", 13: _VALUE, 14: "metadata",
    },
    "node": {
        1: _NAME, 2: _NAME, 3: _NAME, 4: _VALUE, 5: "attribute", 6: _VALUE, 7: _VALUE, 8: _VALUE,
        9: "metadata",
    },
    "attribute": {
        1: _VALUE, 4: _VALUE, 5: "tensor", 6: "graph", 9: _VALUE, 10: "tensor", 11: "graph",
        13: _VALUE, 14: "type", 15: "type", 21: _VALUE, 22: "sparse_tensor", 23: "sparse_tensor",
    },
    "tensor": {6: _VALUE, 8: _NAME, 12: _VALUE, 13: "external_data", 16: "metadata"},
    "external_data": {2: StringRole.PATH},
    "sparse_tensor": {1: "tensor", 2: "tensor"},
    "value_info": {1: _NAME, 2: "type", 3: _VALUE, 4: "metadata"},
    "type": {
        1: "tensor_type", 4: "container", 5: "map", 6: _VALUE, 8: "tensor_type", 9: "container",
    },
    "container": {1: "type"},
    "map": {2: "type"},
    "tensor_type": {2: "shape"},
    "shape": {1: "dimension"},
    "dimension": {2: _NAME, 3: _VALUE},
}  # fmt: skip
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def find_strings(data: memoryview, message_type: str = "model") -> Iterator[tuple[StringRole, bytes]]:
    """Yield each string in `data` with its role. Raises ValueError for malformed protobuf."""
    for content, _, payload, _ in _parse_fields(data, message_type):
        if isinstance(content, StringRole):
            yield content, bytes(payload)
        elif content:
            yield from find_strings(payload, content)


def replace_strings(
    data: memoryview, replace: Callable[[StringRole, bytes], bytes], message_type: str = "model"
) -> bytes:
    """Return the message `data` with each string replaced by `replace(role, string)`."""
    parts: list[bytes | memoryview] = []
    for content, number, payload, field in _parse_fields(data, message_type):
        if isinstance(content, StringRole):
            parts.append(encode_message((number, replace(content, bytes(payload)))))
        elif content:
            parts.append(encode_message((number, replace_strings(payload, replace, content))))
        else:
            parts.append(field)
    return b"".join(parts)


def _parse_fields(
    data: memoryview, message_type: str
) -> Iterator[tuple[StringRole | str | None, int, memoryview, memoryview]]:
    """Yield each field's entry in `_FIELDS`, its number, its payload and its complete encoding."""
    end = 0
    while end < len(data):
        start = end
        tag, offset = _read_varint(data, start)
        number, wire_type, content = tag >> 3, tag & 7, None
        if wire_type == _LENGTH_DELIMITED:
            size, offset = _read_varint(data, offset)
            end, content = offset + size, _FIELDS[message_type].get(number)
        elif wire_type == _VARINT:
            end = _read_varint(data, offset)[1]
        elif wire_type in _FIXED_SIZES:
            end = offset + _FIXED_SIZES[wire_type]
        else:
            raise ValueError(f"field {number} has the unknown wire type {wire_type}")
        if end > len(data):
            raise ValueError(f"field {number} is truncated")
        yield content, number, data[offset:end], data[start:end]


def _read_varint(data: memoryview, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` in `data`, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"the varint at offset {offset} is truncated")
