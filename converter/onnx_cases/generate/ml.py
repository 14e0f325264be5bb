"""`suite:ml`: one node, for each operator of ai.onnx.ml and those of com.microsoft that its converters emit."""

from collections.abc import Iterator

from onnx_cases.generate.op_generator import GENERATORS, list_supported_versions
from onnx_cases.generate.op_generators import ml
from onnx_cases.generate.ops import list_operator_families
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.graph.schemas import CONTRIB_DOMAIN, ML_DOMAIN
from onnx_cases.plugins import import_submodules

CONTRIB_OPERATORS = tuple(f"{CONTRIB_DOMAIN}.{name}" for name in ("CDist", "MurmurHash3", "Tokenizer"))


def list_families() -> Iterator[CaseFamily]:
    """Yield a case family for each version and type of each operator."""
    import_submodules(ml.__name__)
    for name, versions in (list_supported_versions(ML_DOMAIN) | {name: [1] for name in CONTRIB_OPERATORS}).items():
        yield from list_operator_families(name, versions, GENERATORS[name])
