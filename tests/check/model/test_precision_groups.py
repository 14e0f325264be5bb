"""A ruling on a standalone model applies to every runtime only if every precision group produces one."""

from types import SimpleNamespace

import pytest

from onnx_cases.case import Case
from onnx_crosscheck.check.case_execution import make_row
from onnx_crosscheck.check.model.precision_groups import check_by_precision
from onnx_crosscheck.runtimes.spec import parse_specs

CASE = Case("c", "c", "c", "onnx")
PRECISIONS = {"reference": ("float16",), "ort-cpu": (), "oracle": ("float16",)}
INVALID = "unconvertible", "no valid inputs"
AGREE = "agree", "it agrees"


@pytest.mark.parametrize(
    ("invalid_groups", "expected"),
    [
        ([], [("reference", *AGREE), ("ort-cpu", *AGREE), ("oracle", *AGREE)]),
        (["reference"], [("reference", *INVALID), ("ort-cpu", *AGREE), ("oracle", *INVALID)]),
        (["ort-cpu"], [("reference", *AGREE), ("ort-cpu", *INVALID), ("oracle", *AGREE)]),
        (["reference", "ort-cpu"], [(None, "invalid", "no valid inputs")]),
    ],
)
def test_a_ruling_of_one_group_affects_only_its_runtimes(invalid_groups, expected):
    def connect(runtime):
        return SimpleNamespace(policy=SimpleNamespace(reduced_precisions=PRECISIONS[runtime.name]))

    def check_model(group):
        if group[0].name in invalid_groups:
            return [make_row(CASE, None, "invalid", None, "no valid inputs")]
        return [make_row(CASE, runtime.label, "agree", None, "it agrees") for runtime in group]

    rows = check_by_precision(parse_specs(PRECISIONS), connect, check_model)
    assert [(row.runtime, row.verdict, row.detail) for row in rows] == expected
