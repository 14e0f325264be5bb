"""Write the signatures of ONNX Runtime's own operators: python tools/contrib_schema_table.py

With this table, the converter does not import ONNX Runtime. Run the tool after upgrading that package.
"""

import json
import os

from onnx import AttributeProto

from onnx_cases.graph import schemas
from onnx_cases.graph.serialization import decode_attribute


def build_table():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.capi import _pybind_state

    type_lists, operators = [], {}

    def encode_parameter(parameter):
        if (types := sorted(parameter.types)) not in type_lists:
            type_lists.append(types)
        is_variadic = parameter.option.name == "Variadic"
        return [
            parameter.name,
            parameter.typeStr,
            type_lists.index(types),
            *[True, parameter.isHomogeneous] * is_variadic,
        ]

    def encode_attribute(attribute):
        default = AttributeProto.FromString(attribute._default_value)
        return [int(attribute.type), decode_attribute(default) if default.type else None, attribute.required]

    for schema in sorted(_pybind_state.get_all_operator_schema(), key=lambda s: (s.domain, s.name)):
        if schemas.is_contrib(schema.domain, schema.name):
            assert schema.since_version == 1, f"the table cannot hold {schema.name}-{schema.since_version}"
            operators[schemas.join_name(schema.domain, schema.name)] = [
                list(map(encode_parameter, schema.inputs)),
                list(map(encode_parameter, schema.outputs)),
                {name: encode_attribute(attribute) for name, attribute in sorted(schema.attributes.items())},
                schema.min_input,
            ]
    return type_lists, operators


def render_table():
    type_lists, operators = build_table()
    encode = json.JSONEncoder(separators=(",", ":")).encode
    type_lines = ",\n".join(map(encode, type_lists))
    operator_lines = ",\n".join(f"{encode(name)}:{encode(entry)}" for name, entry in operators.items())
    return f'{{"types":[\n{type_lines}\n],"operators":{{\n{operator_lines}\n}}}}\n'


if __name__ == "__main__":
    schemas.CONTRIB_TABLE_PATH.write_text(render_table(), "utf-8", newline="\n")
