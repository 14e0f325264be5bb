"""Whether the oracle's tolerance intervals are narrow enough to verify an output."""

from collections.abc import Iterable, Sequence

import numpy as np

from onnx_cases.case import ExpectedOutput
from onnx_crosscheck.results.rows import Verdict

NO_ELEMENTS_DETAIL = "no element was compared, since every output is empty on these inputs"


def count_elements(output: ExpectedOutput) -> int:
    """Return the number of expected values in `output`."""
    return 0 if output.values is None else output.values.size


def compute_mean_fraction(outputs: Iterable[ExpectedOutput]) -> float:
    """Return the mean informative fraction of `outputs`, without the empty ones, which would inflate it."""
    from onnx_cases.oracle.expected_outputs import compute_informative_fraction

    return float(np.mean(list(map(compute_informative_fraction, filter(count_elements, outputs))) or 0))


def compute_undocumented_verdict(expected: Sequence[ExpectedOutput]) -> tuple[Verdict, str]:
    """Return the verdict and detail for outputs within `expected`, if the test supplies none."""
    if not any(map(count_elements, expected)):
        return "unverified", NO_ELEMENTS_DETAIL
    computed = [output for output in expected if output.is_from_oracle and count_elements(output)]
    if not computed or compute_mean_fraction(computed) >= 0.5:
        return "agree", "within the oracle's tolerance interval; the test has no expected output"
    return "unconvertible", "the test has no expected output, and on these inputs most elements are unconstrained"
