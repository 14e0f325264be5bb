"""The rejection sampling of one large case."""

from random import Random

import numpy as np

from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.errors import UnconvertibleError
from onnx_cases.generate.large.node import LargeGraph
from onnx_cases.generate.sampler import SampleRejectedError, require
from onnx_cases.generate.suite import CaseFamily
from onnx_cases.limits import DEFAULT_LIMITS
from onnx_cases.oracle.budget import limit_oracle
from onnx_cases.oracle.expected_outputs import compute_informative_fraction

_MAX_ATTEMPTS = 100
_MIN_INFORMATIVE_FRACTION = 0.75
# Below a half, so that a result with one term missing is outside the interval even after rounding.
_MAX_TERM_FRACTION = 0.4


def populate_case(family: CaseFamily, seed: str, case: Case) -> None:
    """Store in `case` the first node that `family` draws from `seed` whose outputs are informative."""
    random, (opset,) = Random(seed), family.opsets
    case.is_production, case.dtype = True, family.dtype
    for _ in range(_MAX_ATTEMPTS):
        g = LargeGraph(random, opset)
        try:
            # The data must not depend on the user's limits.
            with np.errstate(all="ignore"), limit_oracle(DEFAULT_LIMITS):
                g.finalize_case(family.build(g), case, opset)
            require(all(0 not in output.shape for output in case.outputs))
            require(min(map(compute_informative_fraction, case.outputs)) >= _MIN_INFORMATIVE_FRACTION)
        except SampleRejectedError:
            continue
        if g.term_unit:
            _widen_bounds(case.outputs[0], _MAX_TERM_FRACTION * g.term_unit)
        return
    raise UnconvertibleError("no valid case with defined outputs could be drawn")


def _widen_bounds(output: ExpectedOutput, tolerance: float) -> None:
    assert output.values is not None
    expected = output.values.astype(np.float32)
    low, high = (expected, expected) if output.bounds is None else output.bounds.astype(np.float32)
    output.bounds = np.array(
        [np.minimum(low, expected - tolerance), np.maximum(high, expected + tolerance)], output.dtype
    )
