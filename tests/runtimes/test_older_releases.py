"""The verdict when ONNX Runtime rejects the signature of one of its own operators."""

import numpy as np
import pytest

from check.model.model_helpers import parse_model
from onnx_crosscheck.runtimes.adapter import Failed, Job, Tensor, Unsupported
from onnx_crosscheck.runtimes.ort import installation, older_releases
from onnx_crosscheck.runtimes.ort.cpu import Cpu


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("com.microsoft.QuickGelu<later = 1>(x)", "no attribute later of QuickGelu"),
        ("com.microsoft.QuickGelu(x, x)", "no QuickGelu with an input count of 2"),
        ("com.microsoft.QuickGelu(flag)", r"no QuickGelu of tensor\(bool\)"),
        ("Relu<later = 1>(x)", None),
        ("Relu(flag)", None),
    ],
)
def test_an_unknown_signature_is_unsupported_only_on_an_older_release(monkeypatch, is_older, node, reason):
    monkeypatch.setattr(installation, "RELEASE", (1, 23) if is_older else older_releases.SIGNATURE_RELEASE)
    model = parse_model(f"g (float[1] x, bool[1] flag) => (float[1] y) {{ y = {node} }}")
    inputs = {"x": Tensor.from_numpy(np.float32([1])), "flag": Tensor.from_numpy([True])}
    with pytest.raises(Unsupported, match=reason) if is_older and reason else pytest.raises(Failed):
        Cpu().run(Job(model.SerializeToString(), inputs))
