"""`suite:contrib`: one node, for each of ONNX Runtime's own operators and each of its types."""

from collections.abc import Iterator

from onnx_cases.generate import decoder_sessions, ml
from onnx_cases.generate.op_generator import GENERATORS
from onnx_cases.generate.op_generators import contrib
from onnx_cases.generate.ops import list_operator_families
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.graph.schemas import is_contrib, split_name
from onnx_cases.plugins import import_submodules


def list_families() -> Iterator[CaseFamily]:
    """Yield a case family for each type of each operator that has a generator, except those of `suite:ml`.

    The families of session sequences come last.
    """
    import_submodules(contrib.__name__)
    for name in sorted(GENERATORS):
        if is_contrib(*split_name(name)) and name not in ml.CONTRIB_OPERATORS:
            yield from list_operator_families(name, [1], GENERATORS[name])
    yield from decoder_sessions.list_families()
