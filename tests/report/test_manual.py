import pytest

from onnx_crosscheck.report import csv
from onnx_crosscheck.results import rows
from support import ROOT

RECORDS = (rows.Header, rows.Runtime, rows.Row, rows.Difference, rows.Element, rows.Signature, rows.Pattern)


@pytest.mark.parametrize("names", [csv.COLUMNS, *(record.__struct_fields__ for record in RECORDS)])
def test_the_manual_names_every_field(names):
    manual = (ROOT / "docs" / "reports.md").read_text("utf-8")
    assert [name for name in names if f"`{name}`" not in manual] == []
