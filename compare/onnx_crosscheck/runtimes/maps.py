"""Conversion between Python's dictionaries and the tensors that `onnx_cases.graph.maps` defines for maps."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from onnx_crosscheck.runtimes.adapter import Failed

_PARSERS: dict[str, Any] = {"string": str, "int64": int, "float32": float, "float64": float}
_HEADER_PREFIX = "map from "


def decode_input(array: np.ndarray[Any, Any]) -> Any:
    """Return `array` as a dictionary if it encodes a map, and otherwise unchanged."""
    is_table = array.dtype.kind == "O" and array.shape[1:] == (2,) and array.size > 0
    if not (is_table and array[0, 0].startswith(_HEADER_PREFIX) and array[0, 1] in _PARSERS):
        return array
    parse_key, parse_value = _PARSERS[array[0, 0].removeprefix(_HEADER_PREFIX)], _PARSERS[array[0, 1]]
    return {parse_key(key): parse_value(value) for key, value in array[1:]}


def encode_output(result: Any) -> Any:
    """Return `result` as an array if it is a sequence of maps, and otherwise unchanged."""
    if not (isinstance(result, list) and all(isinstance(item, dict) for item in result)):
        return result
    if len(set(map(len, result))) > 1:
        raise Failed("the maps of one sequence have different sizes")
    rows = []
    for item in result:
        keys = sorted(item)
        rows.append([*map(item.get, keys), (zlib.crc32("\0".join(map(str, keys)).encode()) >> 8) / 2**24])
    return np.array(rows, np.float32) if rows else np.zeros((0, 0), np.float32)
