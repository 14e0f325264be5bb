"""Run WebNN graph tables on pywebnn, compared at each case's tolerance. For the benchmark."""

import functools
import json
import re
import sys
from pathlib import Path

import numpy as np

import webnn

METHODS = {"where": "where_", "scatterND": "scatter_nd"}
OPTIONS = {"padding": "pads"}


@functools.cache
def to_snake_case(name):
    return re.sub(r"(?<=[a-z0-9])([A-Z])", r"_\1", name).lower()


def make_array(tensor):
    shape, dtype, data = (tensor["descriptor"]["shape"], tensor["descriptor"]["dataType"], tensor["data"])
    return np.array(data, dtype).reshape(shape) if isinstance(data, list) else np.full(shape, data, dtype)


def compute_graph(context, graph):
    builder, operands, feeds = context.create_graph_builder(), {}, {}
    for name, tensor in graph["inputs"].items():
        values = make_array(tensor)
        if tensor.get("constant"):
            operands[name] = builder.constant(values)
        else:
            operands[name] = builder.input(name, values.shape, tensor["descriptor"]["dataType"])
            feeds[name] = values

    def resolve_operands(value):
        if isinstance(value, list):
            return [resolve_operands(item) for item in value]
        return operands.get(value, value) if isinstance(value, str) else value

    for operation in graph["operators"]:
        named_arguments = {key: value for argument in operation["arguments"] for key, value in argument.items()}
        options = {
            OPTIONS.get(k, to_snake_case(k)): resolve_operands(v) for k, v in named_arguments.pop("options", {}).items()
        }
        arguments = [resolve_operands(value) for value in named_arguments.values()]
        if operation["name"] == "pad":
            arguments[1:] = [arguments[1] + arguments[2]]
        elif operation["name"] == "triangular":
            options = {"upper": True, "diagonal": 0} | options
        elif operation["name"] == "scatterElements":
            options = {"axis": 0} | options
        elif "pads" in options:
            options["pads"] = [options["pads"][i] for i in (0, 2, 1, 3)]
        result = getattr(builder, METHODS.get(operation["name"], to_snake_case(operation["name"])))(
            *arguments, **options
        )
        names = operation["outputs"]
        operands.update(zip(names, result, strict=True) if isinstance(names, list) else [(names, result)])
    return context.compute(builder.build({n: operands[n] for n in graph["expectedOutputs"]}), feeds)


def to_ordinal(values):
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & ((1 << (8 * values.itemsize - 1)) - 1)), bits)


def is_close(expected, actual, tolerance):
    actual = np.asarray(actual, expected.dtype).reshape(expected.shape)
    if expected.tobytes() == actual.tobytes():
        return True
    if tolerance["metricType"] == "ULP" and expected.dtype.kind == "f":
        error = np.abs(to_ordinal(expected) - to_ordinal(actual))
    else:
        error = np.abs(expected.astype(np.float64) - actual)
    return bool(np.all((error <= tolerance["value"]) | (np.isnan(expected) & np.isnan(actual))))


def is_passing(context, case):
    try:
        outputs = compute_graph(context, case["graph"])
        expected = case["graph"]["expectedOutputs"].items()
        return all(is_close(make_array(tensor), outputs[name], case["tolerance"]) for name, tensor in expected)
    except Exception:
        return False


def main(directory):
    context = webnn.ML().create_context(accelerated=False, device_type="cpu")
    verdicts = [
        is_passing(context, case)
        for path in sorted(Path(directory).rglob("*.json"))
        for case in json.loads(path.read_bytes())["tests"]
    ]
    print(f"{sum(verdicts)} of {len(verdicts)} pass")


if __name__ == "__main__":
    main(sys.argv[1])
