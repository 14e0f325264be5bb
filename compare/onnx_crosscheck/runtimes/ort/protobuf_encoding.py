"""Serialize the two small models that the adapter needs, without the onnx package.

Field numbers are those of onnx.proto, which never change.
"""

from __future__ import annotations

import json
from typing import Any

from onnx_crosscheck.runtimes.adapter import STRING, Tensor

_VARINT, _LENGTH_DELIMITED = 0, 2


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)


def encode_message(*pairs: tuple[int, Any]) -> bytes:
    """Encode (field number, value) pairs. A value is bytes, a string or a natural number."""
    parts = []
    for number, value in pairs:
        if isinstance(value, int):
            parts += [_encode_varint(number << 3 | _VARINT), _encode_varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_encode_varint(number << 3 | _LENGTH_DELIMITED), _encode_varint(len(data)), data]
    return b"".join(parts)


def make_constant_model(tensor: Tensor) -> bytes:
    """Return a model with no input, whose output is `tensor`."""
    output = encode_message((1, "x"), (2, encode_message((1, encode_message((1, tensor.type))))))
    return _encode_model((5, _encode_initializer(tensor)), (12, output))


def make_binary_model(op_type: str, tensor: Tensor) -> bytes:
    """Return a model of `op_type` on input `a` and `tensor`. All values have one type and shape."""
    shape = encode_message(*((1, encode_message((1, size))) for size in tensor.shape))
    value_type = encode_message((1, encode_message((1, tensor.type), (2, shape))))
    node = encode_message((1, "a"), (1, "x"), (2, "y"), (4, op_type))
    a, y = (encode_message((1, name), (2, value_type)) for name in "ay")
    return _encode_model((1, node), (5, _encode_initializer(tensor)), (11, a), (12, y))


def _encode_initializer(tensor: Tensor) -> bytes:
    data = [(6, text) for text in json.loads(tensor.data)] if tensor.type == STRING else [(9, tensor.data)]
    return encode_message(*((1, size) for size in tensor.shape), (2, tensor.type), (8, "x"), *data)


def _encode_model(*graph_fields: tuple[int, bytes]) -> bytes:
    return encode_message((1, 8), (7, encode_message((2, "constant"), *graph_fields)), (8, encode_message((2, 17))))
