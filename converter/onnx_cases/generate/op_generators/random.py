"""Dropout, and random operators, for which only the type, shape and range are specified."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_cases import dtypes
from onnx_cases.generate import values
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


def _draw_seed(n: Node) -> float | None:
    """Draw `seed`. A single random node is accepted although its tolerance interval is wide."""
    n.g.allow_unspecified |= not n.g.scope.is_fusable
    return n.pick(None, 0, 7)


def _draw_parameters(n: Node) -> dict[str, Any]:
    if "Normal" in n.op_type:
        return {"mean": n.pick(None, 5.0, -100.0), "scale": n.pick(None, 0.01, 3.0)}
    low, high = n.pick((None, None), (-3.0, None), (None, 0.01), (100.0, 101.0), (-8.0, -2.0))
    return {"low": low, "high": high}


@generates("RandomNormal", "RandomUniform", cases=12)
def generate_random(n: Node) -> Sequence[Value]:
    require(not n.supplied)
    dtype = n.draw_optional(n.dtype) if n.dtype == dtypes.FLOAT32 else n.dtype
    return n(shape=n.draw_shape(1), dtype=dtype, seed=_draw_seed(n), **_draw_parameters(n))


@generates("RandomNormalLike", "RandomUniformLike", cases=10)
def generate_random_like(n: Node) -> Sequence[Value]:
    dtype = n.draw_optional(n.resolve_type("T2"), 0.5 if n.is_float else 1)
    return n(n.draw_input(), dtype=dtype, seed=_draw_seed(n), **_draw_parameters(n))


@generates("Bernoulli", cases=20)
def bernoulli(n: Node) -> Sequence[Value]:
    """Probabilities of 0 and 1 make the output deterministic."""
    shape = n.draw_shape()
    probabilities = values.draw_indices(n, int(np.prod(shape)), 5).reshape(shape) / 2 - 0.5
    p = n.supplied or n.g.make_value(np.asarray(probabilities.clip(0, 1)).astype(n.dtype), p_constant=0.1)
    return n(p, dtype=n.draw_optional(n.resolve_type("T2")), seed=_draw_seed(n))


@generates("Multinomial", cases=15)
def multinomial(n: Node) -> Sequence[Value]:
    x = n.draw_input(2, 2, allow_empty=False, distribution=n.pick("ordinary", "wide", None))
    return n(
        x, dtype=n.draw_optional(n.resolve_type("T2")), sample_size=n.draw_optional(n.draw_size()), seed=_draw_seed(n)
    )


@generates("Dropout", cases=40)
def dropout(n: Node) -> Sequence[Value]:
    x, ratio, outputs = n.draw_input(), n.pick(None, 0.0, 0.25, 0.5, 0.75), n.pick(1, 2)
    is_training = n.pick(None, False, False, True) if n.version >= 12 else None
    seed = _draw_seed(n) if is_training or (n.version < 12 and outputs == 2) else None
    return n(x, ratio=ratio, training_mode=is_training, seed=seed, outputs=outputs)
