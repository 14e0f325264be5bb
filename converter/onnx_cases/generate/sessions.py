"""`suite:sessions`: one loaded model with dynamic dimensions, run on a sequence of input sets."""

from collections.abc import Iterator

from onnx_cases.generate import graphs, ops, session_models
from onnx_cases.generate.sequence_sampler import make_sequence_family
from onnx_cases.generate.suite import CaseFamily

# The fraction of the cases of a family in `suite:ops` that it has here. A family with less than one is omitted.
_OPERATOR_FRACTION = 0.025
_MIN_MAIN_FAMILY_CASES = 4
_PATTERN_CASES = 2
_OPERATORS_WITHOUT_INPUTS = frozenset(["Constant", "DequantizePacked", "RandomNormal", "RandomUniform"])


def list_families() -> Iterator[CaseFamily]:
    """Yield the families of session models, then those of operators and of optimiser patterns."""
    yield from session_models.list_families()
    for family in ops.list_families():
        case_count = max(family.weight * _OPERATOR_FRACTION, _MIN_MAIN_FAMILY_CASES * family.has_priority)
        if case_count >= 1 and family.operator not in _OPERATORS_WITHOUT_INPUTS:
            yield make_sequence_family(family, case_count)
    for family in graphs.list_families():
        if not graphs.load_patterns()[family.name].template:
            yield make_sequence_family(family._replace(has_priority=False), _PATTERN_CASES)
