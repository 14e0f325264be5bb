"""A standalone model on runtimes of different precisions. Each precision is a separate check.

The tolerances of a check are shared by its runtimes, so a runtime with a reduced precision must
neither widen those of an exact one nor vote on its results.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from onnx_cases.oracle.reduced_precision import allow_reduced_precision
from onnx_crosscheck.check.runner import Runner
from onnx_crosscheck.results.rows import Row
from onnx_crosscheck.runtimes.spec import RuntimeSpec


def check_by_precision(
    runtimes: Sequence[RuntimeSpec],
    connect: Callable[[RuntimeSpec], Runner],
    check_model: Callable[[Sequence[RuntimeSpec]], list[Row]],
) -> list[Row]:
    """Call `check_model` on each group of `runtimes`, and return the rows in their order."""
    groups = defaultdict(list)
    for runtime in runtimes:
        groups[connect(runtime).policy.reduced_precisions].append(runtime)
    rows: dict[RuntimeSpec, Row] = {}
    rulings: list[Row] = []
    for precision_names, group in (groups or {(): []}).items():
        with allow_reduced_precision(precision_names):
            group_rows = check_model(group)
        if group_rows and group_rows[0].runtime is None:
            # A ruling on the model applies only if every group produces one.
            rulings += group_rows
            group_rows = [replace(rulings[-1], runtime=runtime.label, verdict="unconvertible") for runtime in group]
        rows.update(zip(group, group_rows, strict=True))
    return rulings[:1] if len(rulings) >= len(groups) else [rows[runtime] for runtime in runtimes]
