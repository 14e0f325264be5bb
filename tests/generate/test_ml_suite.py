"""`suite:ml` has a valid case for every kernel."""

import onnx

from onnx_cases.generate import ml
from onnx_cases.generate.suite import list_entries
from onnx_cases.graph import kernels


def test_every_kernel_has_a_valid_case():
    families = list(ml.list_families())
    table = {f"{key} {name}" for key, names in kernels.list_kernels().items() for name in names}
    assert {name for name in table if name.startswith(("ai.onnx.ml", *ml.CONTRIB_OPERATORS))} == {
        family.name for family in families
    }
    for family in families:
        case = list_entries([family], 1, 0, "ml", "suite:ml", "ml")[0].convert()
        assert not case.ruling, case.ruling
        onnx.checker.check_model(case.model, full_check=True)
