"""Decode a binary `.tosa` file into the same nested dicts as its JSON form.

The file is a FlatBuffer. The Python library for those checks no offset against the end of the
buffer and is several times slower, so this module implements the small part that TOSA needs.
"""

import struct
from typing import Any

from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits
from onnx_cases.tosa import schema
from onnx_cases.tosa.versions import VERSIONS

_SCALARS = {"int": "i", "uint": "I", "short": "h", "ulong": "Q", "float": "f", "bool": "?"}
_UNPACKERS = {kind: struct.Struct(f"<{code}").unpack_from for kind, code in _SCALARS.items()}
_unpack_uint, _unpack_int = _UNPACKERS["uint"], _UNPACKERS["int"]


def decode_graph(path: str, content: bytes, limits: Limits) -> dict[str, Any]:
    """Decode `content`, read from `path`. For an unknown version, return only the version."""
    reader, hint = _Reader(content, limits), ""
    try:
        tree = reader.read_table(0, {"version": "Version"})
        version_table = tree.get("version", {})
        if "_minor" not in version_table:
            hint = "; or of another version than 0.40, since it declares no version"
        major = version_table.get("_major", 0)
        minor = version_table.get("_minor", 40)
        # From 1.0 on, a minor version only extends the layout of the previous one.
        compatible = [known for known in VERSIONS.values() if known.number[0] == major > 0]
        if not (version := VERSIONS.get((major, minor)) or (compatible[-1] if compatible else None)):
            return tree
        reader.schema = version.schema
        return reader.read_table(0, reader.schema.tables["Graph"])
    except struct.error, IndexError, ValueError:
        raise InvalidTestError(f"{path}: truncated or corrupt near byte {reader.position}{hint}") from None


class _Reader:
    def __init__(self, content: bytes, limits: Limits) -> None:
        self.content = content
        self.schema = schema.V1
        self.position = 0
        # Many offsets may point to the same table, so a small file could expand without bound.
        self.remaining_bytes = 16 * len(content) + limits.max_nodes

    def read_table(self, pointer: int, fields: schema.Fields, include_unknown: bool = False) -> dict[str, Any]:
        """Read the table at `pointer`. `include_unknown` also lists unknown fields, by index."""
        content = self.content
        self.position = start = pointer + _unpack_uint(content, pointer)[0]
        vtable = start - _unpack_int(content, start)[0]
        self.remaining_bytes -= 8
        if vtable < 0 or self.remaining_bytes < 0:
            raise ValueError
        count = (content[vtable] | content[vtable + 1] << 8) // 2 - 2
        offsets = struct.unpack_from(f"<{min(count, 32)}H", content, vtable + 4)
        values: dict[str, Any] = {}
        if include_unknown:
            values = {f"number {i}": None for i in range(len(fields), len(offsets)) if offsets[i]}
        for (name, kind), offset in zip(fields.items(), offsets, strict=False):
            if not offset:
                continue
            if kind == "union":
                members = self.schema.tables.get(values.get(f"{name}_type", ""), {})
                values[name] = self.read_table(start + offset, members, include_unknown=True)
            else:
                values[name] = self.read_value(start + offset, kind)
        return values

    def read_value(self, position: int, kind: str) -> Any:
        if unpack := _UNPACKERS.get(kind):
            return unpack(self.content, position)[0]
        if kind == "string":
            return str(self.read_vector(position, 1)[1], "utf-8")
        if kind == "[ubyte]":
            return self.read_vector(position, 1)[1].tobytes()
        if kind[0] == "[":
            kind = kind[1:-1]
            if code := _SCALARS.get(kind):
                return self.read_vector(position, struct.calcsize(code))[1].cast(code).tolist()  # type: ignore[call-overload]
            start, pointers = self.read_vector(position, 4)
            return [self.read_value(item, kind) for item in range(start, start + len(pointers), 4)]
        if names := self.schema.enums.get(kind):
            index = self.content[position] if kind == "Attribute" else _unpack_uint(self.content, position)[0]
            return names[index] if index < len(names) else f"number {index}"
        return self.read_table(position, self.schema.tables[kind])

    def read_vector(self, pointer: int, itemsize: int) -> tuple[int, memoryview]:
        self.position = start = pointer + _unpack_uint(self.content, pointer)[0] + 4
        size = _unpack_uint(self.content, start - 4)[0] * itemsize
        self.remaining_bytes -= size
        if start + size > len(self.content) or self.remaining_bytes < 0:
            raise ValueError
        return start, memoryview(self.content)[start : start + size]
