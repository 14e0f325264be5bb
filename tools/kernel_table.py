"""Write the table of operators that reports use: python tools/kernel_table.py

With this table, rendering a report does not import the onnx package.
"""

import json

from onnx_cases.generate.op_generator import list_supported_versions
from onnx_cases.graph import kernels, schemas


def build_table():
    names, operators = {}, {}
    for name, versions in (item for domain in kernels.DOMAINS for item in list_supported_versions(domain).items()):
        for version in versions:
            schema = schemas.get_schema(*schemas.split_name(name), version)
            parameter = schema.main_parameter
            names |= {text: str(t) for text in parameter.types if (t := schemas.parse_type(text))}
            types = tuple(sorted(map(str, schema.main_types)))
            operators[schema.versioned_name] = [parameter.type_variable, types]
    type_lists = sorted({types for _, types in operators.values()})
    for entry in operators.values():
        entry[1] = type_lists.index(entry[1])
    return {"names": dict(sorted(names.items())), "types": type_lists, "operators": operators}


def render_table():
    return json.dumps(build_table(), separators=(",", ":")).replace("],", "],\n") + "\n"


if __name__ == "__main__":
    with open(kernels.TABLE_PATH, "w", encoding="utf-8", newline="\n") as file:
        file.write(render_table())
