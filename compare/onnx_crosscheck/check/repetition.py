"""The default number of runs of each input set. It depends on the case's cost, and never on the clock."""

import math

from onnx_cases.case import Case
from onnx_cases.graph import cost

# A failure rate of 10% goes unnoticed in this many runs with a probability of 0.1%.
_MAX_REPEAT_COUNT = 64
# A memory planner acts from the second run on.
_MIN_REPEAT_COUNT = 2
# Fewer runs miss a failure rate of 10% more often than not.
_MIN_USEFUL_REPEAT_COUNT = 7
# The number of tensor elements that all the runs of a case may touch. A suite has thousands of cases.
_ELEMENT_BUDGET, _GENERATED_ELEMENT_BUDGET = 1 << 28, 1 << 23
# Several iterations of these operators write to one element, so they get the larger budget.
_CONTENDED_OPS = frozenset(["Col2Im", "MaxUnpool", "Scatter", "ScatterElements", "ScatterND"])
# `suite:large` has thousands of cases with threads. In 44 runs, a rate of 10% goes unnoticed with a probability of 1%.
_MIN_LARGE_SUITE_ELEMENTS, _MAX_LARGE_SUITE_REPEAT_COUNT = 1 << 13, 44
# A loop's trip count is unknown without running it.
_MAX_LOOP_REPEAT_COUNT = 8


def get_repeat_count(case: Case) -> int:
    """Return `case.repeat_count`, or by default the count for a runtime that can race."""
    if case.repeat_count or not (case.is_production or case.is_standalone):
        return case.repeat_count or 1
    element_count = cost.estimate_element_count(case)
    is_contended = not _CONTENDED_OPS.isdisjoint(case.operators)
    budget = _GENERATED_ELEMENT_BUDGET if case.suite != "onnx" and not is_contended else _ELEMENT_BUDGET
    max_count = _MAX_REPEAT_COUNT
    if case.suite == "large" and not is_contended:
        # Its larger cases of the same operator are the ones that can race.
        max_count = _MIN_REPEAT_COUNT if element_count < _MIN_LARGE_SUITE_ELEMENTS else _MAX_LARGE_SUITE_REPEAT_COUNT
    if element_count < cost.MIN_PARALLEL_ELEMENTS:
        # No input set is large enough for a race of its own, so the runs of all count together.
        max_count = math.ceil(max_count / len(case.input_sets))
    elif "Loop" in case.operators or "Scan" in case.operators:
        max_count = min(max_count, _MAX_LOOP_REPEAT_COUNT)
    repeat_count = min(budget // (element_count * len(case.input_sets) or 1), max_count)
    if case.shares_session and (element_count < cost.MIN_PARALLEL_ELEMENTS or repeat_count < _MIN_USEFUL_REPEAT_COUNT):
        # Repetition would cost the next input set a new session. The last one is still repeated.
        return 1
    return max(repeat_count, _MIN_REPEAT_COUNT)
