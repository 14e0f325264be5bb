"""No schema specifies whether integer arithmetic wraps or saturates: overflow is unspecified."""

import numpy as np
import pytest

from one_node import run_node

# For operands of shape [rows, 2]: the inputs, the attributes, and the exact result of each row.
OPERATIONS = {
    "Add": lambda x: ([x[:, 0], x[:, 1]], {}, lambda a, b: a + b),
    "Sub": lambda x: ([x[:, 0], x[:, 1]], {}, lambda a, b: a - b),
    "Mul": lambda x: ([x[:, 0], x[:, 1]], {}, lambda a, b: a * b),
    "ReduceSum": lambda x: ([x, [1]], {}, lambda a, b: a + b),
    "ReduceProd": lambda x: ([x, [1]], {}, lambda a, b: a * b),
    "ReduceSumSquare": lambda x: ([x, [1]], {}, lambda a, b: a * a + b * b),
    "MatMul": lambda x: ([x, np.array([1, 3], x.dtype)], {}, lambda a, b: a + 3 * b),
    "Einsum": lambda x: ([x, x], {"equation": "ij,ij->i"}, lambda a, b: a * a + b * b),
    "Einsum of three": lambda x: (
        [x, x, x], {"equation": "ij,ij,ij->i"}, lambda a, b: a**3 + b**3,
    ),
    "ScatterElements": lambda x: (
        [x[:, 0], np.arange(len(x)), x[:, 1]], {"reduction": "add"}, lambda a, b: a + b,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_an_unsigned_result_is_unspecified_exactly_where_it_overflows(name, dtype):
    random, info = np.random.default_rng(0), np.iinfo(dtype)
    x = random.integers(0, info.max, (200, 2), dtype, endpoint=True)
    x >>= random.integers(0, info.bits, (200, 1), dtype) * (random.random((200, 1)) < 0.8)
    inputs, attributes, compute = OPERATIONS[name](x)
    y = run_node(name.split()[0], *inputs, **attributes)
    exact = [compute(a, b) for a, b in x.tolist()]
    actual = np.where(y.undefined_flags, None, y.value.astype(object)).ravel().tolist()
    assert actual == [value if 0 <= value <= info.max else None for value in exact]
    assert 0 < y.undefined_flags.sum() < len(x)


def test_the_uint64_maximum_is_not_an_overflow():
    y = run_node("CumSum", np.uint64([2**64 - 2, 1, 1]), 0)
    assert y.undefined_flags.tolist() == [False, False, True]
    assert y.value[1] == 2**64 - 1
