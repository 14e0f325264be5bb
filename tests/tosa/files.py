"""TOSA tests written to disk, as JSON or as FlatBuffers."""

import json

import flatbuffers
import numpy as np

from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.discover import discover_sources
from onnx_cases.tosa import schema

RESULT_FILE = "y.tosa_tools.runner.tosa_refmodel_compliance_sut_run.npy"


def make_tensor(name, tosa_type, shape, data=b""):
    return {"name": name, "type": tosa_type, "shape": list(shape), "data": list(data)}


def make_operator(op, inputs, outputs=("y",), **attributes):
    return {"op": op, "attribute": attributes, "inputs": list(inputs), "outputs": list(outputs)}


def make_graph(operators, tensors, inputs=("x",), version=(1, 0), **block_fields):
    block = {"name": "main", "operators": operators, "tensors": tensors, "inputs": list(inputs)}
    block |= {"outputs": ["y"], **block_fields}
    for op in operators:
        camel = op["op"].title().replace("_", "").replace("2D", "2d") + "Attribute"
        op["attribute_type"] = camel
        if version < (1, 0):
            op["attribute_type"] = schema.V0_40.attribute_tables.get(op["op"], "NONE")
            if op["attribute_type"] == "NONE":
                del op["attribute"]
    version_table = {"_major": version[0], "_minor": version[1], "_patch": 0, "_draft": version == (1, 1)}
    if version < (1, 0):
        return {"version": version_table, "blocks": [block]}
    return {"version": version_table, "regions": [{"name": "main", "blocks": [block]}]}


def make_unary_graph(op="ABS", tosa_type="INT32", shape=(2, 2), version=(1, 0), **attributes):
    tensors = [make_tensor(name, tosa_type, shape) for name in "xy"]
    return make_graph([make_operator(op, "x", **attributes)], tensors, version=version)


def make_compliance(mode, data_type, **info):
    entry = {"mode": mode, "data_type": data_type}
    return {"compliance": {"tensors": {"y": entry | ({f"{mode.lower()}_info": info} if info else {})}}}


def write_case(path, tree, files=None, **descriptor):
    """Write a test to `path`. `files` maps names to bytes, numpy arrays or JSON values."""
    path.mkdir(parents=True, exist_ok=True)
    name = "test.tosa" if isinstance(tree, bytes) else "test.json"
    defaults = {"tosa_file": name, "ifm_name": ["x"], "ifm_file": ["x.npy"], "ofm_name": ["y"]}
    for file, content in ({name: tree, "desc.json": defaults | descriptor} | (files or {})).items():
        if isinstance(content, np.ndarray):
            np.save(path / file, content)
        else:
            raw = content if isinstance(content, bytes) else json.dumps(content).encode()
            (path / file).write_bytes(raw)
    return path


def convert_case(path):
    (entry,) = discover_sources([str(path)])[0].list_cases(ConversionOptions())
    return entry.convert()


def serialize_graph(tree):
    """Serialize `tree` with the FlatBuffers library."""
    version_schema = schema.V1 if "regions" in tree else schema.V0_40
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)
    scalars = {"int": "Int32", "uint": "Uint32", "float": "Float32", "bool": "Bool"}
    vectors = {"[int]": np.int32, "[short]": np.int16, "[ubyte]": np.uint8}

    def write_value(value, kind):
        if kind == "string":
            return builder.CreateString(value)
        if kind in vectors:
            return builder.CreateNumpyVector(np.array(value, vectors[kind]))
        if kind[0] != "[":
            return write_table(value, version_schema.tables[kind])
        items = [write_value(item, kind[1:-1]) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    def make_slot(values, name, kind):
        value = values[name]
        if kind == "union":
            members = version_schema.tables.get(version_schema.attribute_tables.get(values["op"]), {})
            return "UOffsetTRelative", write_table(value, dict.fromkeys(members | value, "int") | members)
        if kind == "Attribute":
            return "Uint8", [*map(schema.normalize_name, version_schema.enums[kind])].index(
                schema.normalize_name(value)
            )
        if kind in version_schema.enums:
            return "Uint32", version_schema.enums[kind].index(value)
        if kind in scalars:
            return scalars[kind], value
        return "UOffsetTRelative", write_value(value, kind)

    def write_table(values, fields):
        slots = {i: make_slot(values, *field) for i, field in enumerate(fields.items()) if field[0] in values}
        builder.StartObject(len(fields))
        for index, (kind, value) in slots.items():
            getattr(builder, f"Prepend{kind}Slot")(index, value, 0)
        return builder.EndObject()

    builder.Finish(write_table(tree, version_schema.tables["Graph"]), b"TOSA")
    return bytes(builder.Output())
