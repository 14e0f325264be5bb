"""Cast, CastLike and BitCast."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import DType
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value

_INTEGER_STRINGS = ("0", "1", "7", "100", "127", "+5", "42")
_FLOAT_STRINGS = (
    *_INTEGER_STRINGS, "-3", "0.5", "-2.75", "1e-5", "1E3", "3.14159", "INF", "+INF", "-INF", "NaN",
    "inf",
)  # fmt: skip


def _draw_operand(n: Node, to: DType) -> Value:
    if n.dtype.kind == "O" and not n.supplied:
        is_integral = dtypes.is_integer(to) or to == dtypes.BOOL
        strings = np.array(_INTEGER_STRINGS if is_integral else _FLOAT_STRINGS, object)
        shape = n.draw_shape()
        return n.g.make_value(
            strings[values.draw_indices(n, int(np.prod(shape)), len(strings))].reshape(shape), p_constant=0.1
        )
    n.g.allow_unspecified |= to.kind == "O" and not dtypes.is_integer(n.dtype) and not n.supplied
    if n.is_float and dtypes.is_integer(to) and n.draw_bool(0.8):
        low, high = dtypes.get_integer_range(to)
        return n.draw_input(
            low=max(low, -dtypes.get_max_finite(n.dtype)), high=min(high, dtypes.get_max_finite(n.dtype))
        )
    return n.draw_input(low=0 if "e8m0" in to.name else None)


def _draw_rounding(n: Node, to: DType) -> dict[str, Any]:
    is_float8 = dtypes.is_float(to) and dtypes.get_bit_width(to) == 8
    modes = (None, "up", "down", "nearest")
    return {
        "saturate": n.draw_flag() if is_float8 or n.draw_bool(0.05) else None,
        "round_mode": n.pick_from(modes) if "e8m0" in to.name else None,
    }


@generates("Cast", cases=160)
def cast(n: Node) -> Sequence[Value]:
    to = n.pick_from(n.schema.type_choices["T2"]).dtype if n.draw_bool(0.7) else n.resolve_type("T2")
    return n(_draw_operand(n, to), to=to, **_draw_rounding(n, to))


@generates("CastLike", cases=30)
def cast_like(n: Node) -> Sequence[Value]:
    to = n.resolve_type("T2")
    return n(_draw_operand(n, to), n.draw_tensor(n.pick((), (1,), (0,), (2, 3)), to), **_draw_rounding(n, to))


@generates("BitCast", cases=20)
def bit_cast(n: Node) -> Sequence[Value]:
    options = (value_type.dtype for value_type in n.schema.type_choices["T2"])
    return n(
        n.draw_input(),
        to=n.pick_from([to for to in options if dtypes.get_bit_width(to) == dtypes.get_bit_width(n.dtype)]),
    )
