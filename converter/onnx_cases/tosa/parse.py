"""Parse a binary or JSON graph file of any supported version into a Graph."""

import functools
import types
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from onnx_cases import parsing
from onnx_cases.errors import InvalidTestError, UnconvertibleError
from onnx_cases.limits import Limits
from onnx_cases.parsing import convert_document
from onnx_cases.tosa import flatbuffer, packing, schema
from onnx_cases.tosa.graph import BLOCK_SIZE, DTYPES, VARIABLE_OPS, Block, Graph, Operator, Tensor
from onnx_cases.tosa.schema import Schema
from onnx_cases.tosa.versions import VERSIONS, Version

_Int = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
_SCALARS: dict[str, tuple[Any, Any]] = {
    "int": (_Int, 0),
    "short": (Annotated[int, Meta(ge=-(2**15), lt=2**15)], 0),
    "ubyte": (Annotated[int, Meta(ge=0, lt=256)], 0),
    "uint": (Annotated[int, Meta(ge=0, lt=2**32)], 0),
    "float": (float, 0.0),
    "bool": (bool, False),
    "string": (str, ""),
}
_VARIABLE_ACCESS_OPS = {schema.normalize_name(op): op for op in VARIABLE_OPS}


class _Tensor(Struct):
    name: str
    shape: tuple[_Int, ...] = ()
    type: str = "UNKNOWN"
    data: Any = b""
    variable: bool = False
    is_unranked: bool = False
    size: int = 0
    scale_type: str = "UNKNOWN"
    scale_data: Any = b""
    block_shape: str | int = 0


class _Shape(Struct):
    name: str
    rank: _Int = 0
    data: Any = b""


class _Operator(Struct):
    op: str
    attribute_type: str = "NONE"
    attribute: dict[str, Any] = {}
    inputs: list[str] = []
    outputs: list[str] = []


class _Block(Struct):
    name: str
    operators: list[_Operator] = []
    tensors: list[_Tensor] = []
    shapes: list[_Shape] = []
    inputs: list[str] = []
    outputs: list[str] = []


class _Region(Struct):
    name: str = ""
    blocks: list[_Block] = []


class _File(Struct):
    blocks: list[_Block] = []
    regions: list[_Region] = []


class _Version(Struct, rename=lambda name: f"_{name}"):
    """The version table. A 0.40 file omits any field that equals its default here."""

    major: int = 0
    minor: int = 40
    patch: int = 0


class _Header(Struct):
    version: _Version = msgspec.field(default_factory=_Version)


def is_binary(content: bytes) -> bool:
    """Return whether `content` is a binary TOSA graph."""
    return content[4:8] == b"TOSA" and b"\0" in content[:4]


def parse_json_tree(path: str, content: bytes, limits: Limits) -> Any:
    """Parse `content`, a JSON graph read from `path`, into nested dicts."""
    if path.endswith(".tosa") and b"{" not in content[:4096]:
        raise InvalidTestError(f"{path}: not a binary TOSA graph: bytes 4 to 7 are not 'TOSA'")
    return parsing.parse_pasted(content, path, limits).document


def parse_graph(path: str, content: bytes, limits: Limits) -> Graph:
    """Parse `content`, read from `path`.

    Raise InvalidTestError for a malformed file, and UnconvertibleError for an unknown version.
    """
    tree = (flatbuffer.decode_graph if is_binary(content) else parse_json_tree)(path, content, limits)
    version = _parse_version(tree, path)
    file = convert_document(tree, _File, path)
    if file.blocks if "Region" in version.schema.tables else file.regions:
        raise InvalidTestError(f"{path}: TOSA 0.40 has `blocks`, and 1.0 has a `version` and `regions`")

    blocks: dict[str, Block] = {}
    for raw in [*file.blocks, *(block for region in file.regions for block in region.blocks)]:
        if raw.name in blocks:
            raise InvalidTestError(f"{path}: two blocks are named {raw.name!r}")
        blocks[raw.name] = _parse_block(raw, version, f"{path}: block {raw.name!r}", limits)
    if "main" not in blocks:
        raise InvalidTestError(f"{path}: the graph has no block named 'main'")
    for region in file.regions:
        if region.blocks:
            blocks.setdefault(region.name, blocks[region.blocks[0].name])
    return Graph(version, blocks["main"], blocks, limits)


def _parse_version(tree: Any, path: str) -> Version:
    raw = convert_document(tree, _Header, path).version
    if supported := VERSIONS.get((raw.major, raw.minor)):
        return supported
    *earlier, latest = (version.name for version in VERSIONS.values())
    raise UnconvertibleError(
        f"the graph is TOSA {raw.major}.{raw.minor}.{raw.patch}; "
        f"only versions {', '.join(earlier)} and {latest} can be read"
    )


def _parse_block(raw: _Block, version: Version, location: str, limits: Limits) -> Block:
    if len(raw.operators) > limits.max_nodes:
        raise InvalidTestError(f"{location}: over the limit of {limits.max_nodes} nodes (--max-nodes)")
    operators = [_parse_operator(operator, version, location) for operator in raw.operators]
    constants = {name for op in operators if op.op.startswith("CONST") for name in op.outputs}
    shapes = [
        # A shape of rank 0 is serialized with one placeholder value.
        _Tensor(shape.name, (shape.rank,), "SHAPE", shape.data if shape.rank else b"")
        for shape in raw.shapes
    ]
    tensors: dict[str, Tensor] = {}
    for tensor in *raw.tensors, *shapes:
        context = f"{location}, tensor {tensor.name!r}"
        if tensor.name in tensors:
            raise InvalidTestError(f"{context}: declared twice")
        tensors[tensor.name] = _parse_tensor(tensor, version, tensor.name in constants, context, limits)
    return Block(raw.name, operators, tensors, raw.inputs, raw.outputs)


def _parse_tensor(raw: _Tensor, version: Version, is_constant: bool, context: str, limits: Limits) -> Tensor:
    if raw.is_unranked or raw.size:
        reason = "has no rank" if raw.is_unranked else "stores its data outside the graph"
        raise UnconvertibleError(f"{context} {reason}")
    type_name = _parse_type(raw, version, context)
    tensor = Tensor(raw.name, type_name, raw.shape, variable=raw.variable)
    if type_name in schema.BLOCK_SCALED and (not raw.shape or raw.shape[-1] % BLOCK_SIZE):
        # The data has no defined layout, and the rules reject the tensor.
        return tensor
    if (is_constant or raw.variable) and (raw.data or 0 in raw.shape):
        limits.check_tensor(tensor.shape, DTYPES[tensor.type].itemsize, context)
        tensor.data, *scales = (
            packing.unpack_tensor(_parse_bytes(data, context), part.type, part.shape, context)
            for part, data in zip(tensor.list_parts(), (raw.data, raw.scale_data), strict=False)
        )
        tensor.scale_data = scales[0] if scales else None
    return tensor


def _parse_type(raw: _Tensor, version: Version, context: str) -> str:
    name = raw.type
    if raw.scale_type != "UNKNOWN":
        name = f"BS{_parse_block_size(raw.block_shape)}_{name}"
        if raw.scale_type != "FP8UE8M0":
            raise InvalidTestError(f"{context}: its scales have type {raw.scale_type}, not FP8UE8M0")
    if name in version.types:
        return version.types[name]
    if name in schema.TYPES_1_1 or name in schema.BLOCK_SCALED:
        raise UnconvertibleError(f"{context}: its type, {name}, is not in TOSA {version.name}")
    raise InvalidTestError(f"{context}: {name!r} is not a type of this version of TOSA")


def _parse_block_size(raw: Any) -> Any:
    return schema.BLOCK_SIZES.get(raw, raw) if isinstance(raw, str) else raw


def _parse_bytes(data: Any, context: str) -> bytes:
    try:
        if isinstance(data, list | bytes):
            return bytes(data)
    except TypeError, ValueError:
        pass
    raise InvalidTestError(f"{context}: the data is not a list of bytes, each from 0 to 255")


def _parse_operator(raw: _Operator, version: Version, location: str) -> Operator:
    version_schema = version.schema
    if raw.op == "IDENTITY":
        # Arm's tools write an access to a variable as an IDENTITY with that access's attributes.
        raw.op = _VARIABLE_ACCESS_OPS.get(schema.normalize_name(raw.attribute_type), raw.op)
    table = version_schema.attribute_tables.get(raw.op)
    attributes: dict[str, Any] = {}
    if table:
        context = f"{location}, {raw.op}"
        if schema.normalize_name(raw.attribute_type) not in (schema.normalize_name(table), "none"):
            raise InvalidTestError(f"{context}: its attributes are of type {raw.attribute_type}")
        values = {name: list(value) if isinstance(value, bytes) else value for name, value in raw.attribute.items()}
        if "block_size" in values:
            values["block_size"] = _parse_block_size(values["block_size"])
        attributes = msgspec.structs.asdict(
            convert_document(values, _make_attribute_struct(version_schema, table), context)
        )
    if raw.op == "CAST" and attributes.get("input_unsigned") and not version.casts_unsigned:
        raise UnconvertibleError(f"CAST's attribute input_unsigned is not in TOSA {version.name}")
    unknown = raw.attribute.keys() - version_schema.tables.get(table or "", ())
    # An operator that has no lowering is reported later, by name.
    if unknown and raw.op in version.operators and raw.op != "CUSTOM":
        raise UnconvertibleError(f"{raw.op} has an unknown attribute, {min(unknown)}")
    return Operator(raw.op, attributes, raw.inputs, raw.outputs)


@functools.cache
def _make_attribute_struct(version_schema: Schema, table: str) -> type[Struct]:
    fields: list[tuple[str, Any, Any]] = []
    for name, kind in version_schema.tables[table].items():
        if kind in version_schema.enums:
            fields.append((name, Literal[tuple(version_schema.enums[kind])], "UNKNOWN"))
        elif kind in _SCALARS:
            fields.append((name, *_SCALARS[kind]))
        else:
            fields.append((name, types.GenericAlias(list, _SCALARS[kind[1:-1]][0]), []))
    return msgspec.defstruct(table, fields)
