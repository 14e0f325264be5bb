"""A runtime may keep a 16-bit value in float32 between the nodes of a standalone model."""

import numpy as np
import pytest

from check.model.model_helpers import check_case, load_case, parse_model


def check_chain(nodes, runtime, directory, x, c):
    np.savez(directory / "inputs.npz", x=x, c=np.float16(c))
    model = parse_model(f"g ({'float' if x.dtype.kind == 'f' else 'int32'}[3] x, float16[3] c) => {nodes}")
    return check_case(load_case(model, directory, inputs=directory / "inputs.npz"), runtime)


@pytest.mark.parametrize("runtime", ["ort-cpu", "ort-cpu:opt=all"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("second", ["Cast<to=10>(a)", "CastLike(a, c)", "Identity(a)", "Abs(a)"])
@pytest.mark.parametrize(
    ("op_type", "x", "c"), [("Mul", [4e5, 1, 2], [0.1, 1, 1]), ("Sub", [4097, 1, 2], [4096, 0, 0])]
)
def test_a_skipped_rounding_is_not_a_mismatch(tmp_path, runtime, dtype, second, op_type, x, c):
    nodes = f"(float16[3] y) {{ a = Cast<to=10>(x) b = {second} y = {op_type}(b, c) }}"
    assert check_chain(nodes, runtime, tmp_path, np.array(x, dtype), c).verdict != "mismatch"
