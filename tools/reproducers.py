"""The reproducers of confirmed bugs in reports/reproducers/, whose README.md lists the fields."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

REPORTS = Path(__file__).parent.parent / "reports"


@dataclass
class Reproducer:
    """One reproducer. The fields from `verdict` on are the keys of its TOML table."""

    name: str
    page: str
    runtime: str
    verdict: str
    says: str
    graph: str
    inputs: list
    outputs: list
    title: str = ""
    rule: str = ""
    kind: str = "stated"
    cause: str = ""
    upstream: str = ""
    opset: int = 21
    witness: str = "oracle"


@dataclass
class Page:
    """One TOML file: the reproducers of one runtime."""

    name: str
    title: str
    about: str
    reproducers: list[Reproducer]


def read_page(path):
    tables = tomllib.loads(path.read_text(encoding="utf-8"))
    title, about, runtime = tables.pop("title"), tables.pop("about"), tables.pop("runtime")
    reproducers = [Reproducer(name, path.stem, runtime, **table) for name, table in tables.items()]
    return Page(path.stem, title, about.strip(), reproducers)


def read_pages():
    """Read every TOML file of reproducers."""
    return [read_page(path) for path in sorted(REPORTS.glob("reproducers/*.toml"))]


def read_reproducers():
    """Read the reproducers of all pages."""
    return [reproducer for page in read_pages() for reproducer in page.reproducers]


def write_reproducer(reproducer, directory):
    """Write `reproducer` to `directory` in ONNX's backend-test layout."""
    opset = onnx.helper.make_opsetid("", reproducer.opset)
    ir_version = max(onnx.helper.find_min_ir_version_for([opset]), 4)
    header = f'<ir_version: {ir_version}, opset_import: ["": {reproducer.opset}]>'
    model = onnx.parser.parse_model(header + reproducer.graph)
    for domain in sorted({node.domain for node in model.graph.node} - {""}):
        model.opset_import.add(domain=domain, version=1)
    onnx.checker.check_model(model, full_check=True)
    data_directory = directory / "test_data_set_0"
    data_directory.mkdir(parents=True, exist_ok=True)
    onnx.save(model, directory / "model.onnx")
    for kind, value_infos, values in (
        ("input", model.graph.input, reproducer.inputs),
        ("output", model.graph.output, reproducer.outputs),
    ):
        for i, (value_info, numbers) in enumerate(zip(value_infos, values, strict=True)):
            onnx.save_tensor(make_tensor(value_info, numbers), data_directory / f"{kind}_{i}.pb")


def make_tensor(value_info, numbers):
    tensor_type = value_info.type.tensor_type
    array = np.array(numbers, onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))
    shape = [dim.dim_value for dim in tensor_type.shape.dim]
    array = array.reshape(shape) if array.ndim else np.full(shape, array)
    return onnx.numpy_helper.from_array(array, value_info.name)
