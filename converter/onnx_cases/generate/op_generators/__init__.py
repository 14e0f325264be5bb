"""The operator generators, one module per operator family."""

import functools

from onnx_cases.generate.op_generator import GENERATORS, OperatorGenerator, list_supported_versions
from onnx_cases.plugins import import_submodules


@functools.cache
def load_generators(domain: str = "") -> dict[str, OperatorGenerator]:
    """Return by qualified name the generators of the operators of `domain` that have a schema."""
    import_submodules(__name__)
    return {name: GENERATORS[name] for name in list_supported_versions(domain) if name in GENERATORS}
