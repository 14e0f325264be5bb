"""Matrix products, Einsum and Det."""

from collections.abc import Sequence
from typing import Any

from onnx_cases.dtypes import Shape
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import Sampler, require

_EQUATIONS = (
    "ij,jk->ik", "ij,kj->ik", "ij,jk", "ji,jk->ki", "bij,bjk->bik", "bhid,bhjd->bhij", "i,i",
    "i,j->ij", "ij,j->i", "ij,ij->ij", "ij,ij->", "ii->i", "ii", "ij->ji", "ji", "ijk->", "ijk->j",
    "...ij,...jk->...ik", "...ii->...i", "i...->...", "...i,i->...", "i...j,j->...i", ",ij->ij",
    "iij->ji", "ij,jk,kl->il", "i,ij,j->", "aB,Bc", "Ba", "ij, jk -> ik",
)  # fmt: skip


def draw_rhs_shape(sampler: Sampler, left: Shape) -> Shape:
    """Draw the shape of the right operand of a MatMul whose left operand has shape `left`."""
    if sampler.draw_bool(0.12):
        return (left[-1],)
    batch = sampler.draw_broadcastable(left[:-2]) if sampler.draw_bool(0.6) else ()
    return *batch, left[-1], 0 if sampler.draw_bool(0.02) else sampler.draw_size()


@generates("MatMul", cases=350)
def matmul(n: Node) -> Sequence[Value]:
    a = n.draw_input(1, 5)
    return n(a, n.draw_tensor(draw_rhs_shape(n, a.shape)))


def draw_gemm(n: Node, **attributes: Any) -> Sequence[Value]:
    """Draw a Gemm, or an operator that extends it with `attributes`."""
    a, trans_a, trans_b, columns = n.draw_input(2, 2), n.draw_flag(), n.draw_flag(), n.draw_size()
    rows, inner = a.shape[::-1] if trans_a else a.shape
    b = n.draw_tensor((columns, inner) if trans_b else (inner, columns))
    c = n.draw_tensor(n.draw_broadcast_source((rows, columns))) if n.version < 11 or n.draw_bool(0.75) else None
    factors = (None, None, 1.0, 0.0, 2.0, *([0.5, -1.0, 0.35] if n.is_float else []))
    return n(
        a, b, c, alpha=n.pick_from(factors), beta=n.pick_from(factors), transA=trans_a,
        transB=trans_b, **attributes,
    )  # fmt: skip


generates("Gemm", cases=350)(draw_gemm)


def _draw_equation(n: Node) -> str:
    terms = ["".join(n.draw_subset("ijkl")[:3]) for _ in range(n.pick(1, 2, 2, 2, 3))]
    output_labels = n.permute(n.draw_subset(sorted(set("".join(terms))), 0))
    return ",".join(terms) + ("" if n.draw_bool(0.2) else "->" + "".join(output_labels))


@generates("Einsum", cases=400)
def einsum(n: Node) -> Sequence[Value]:
    equation = n.pick_from(_EQUATIONS) if n.draw_bool(0.6) else _draw_equation(n)
    terms = equation.replace(" ", "").partition("->")[0].replace("...", ".").split(",")
    labels = sorted(set("".join(terms)) - {"."})
    sizes = {label: (min(n.draw_size(), 9 if len(labels) > 3 else 40),) for label in labels}
    if n.draw_bool(0.12):
        sizes[n.pick_from(labels)] = (0,)
    if n.supplied and len(terms[0]) == n.supplied.rank:
        sizes.update((label, (size,)) for label, size in zip(terms[0], n.supplied.shape, strict=True))
    batch = sizes.get(".") or tuple(n.pick(1, 2, 3) for _ in range(n.draw_int(0, 2)))

    def get_shape(term: str, ellipsis_shape: Shape) -> list[int]:
        return [size for label in term for size in (ellipsis_shape if label == "." else sizes[label])]

    other_operands = (n.draw_tensor(get_shape(term, tuple(n.pick(s, s, 1) for s in batch))) for term in terms[1:])
    return n(n.draw_input(shape=get_shape(terms[0], batch)), *other_operands, equation=equation)


@generates("Det", cases=50)
def det(n: Node) -> Sequence[Value]:
    size = n.draw_int(1, 6)
    batch = n.pick((), (), (3,), (2, 1, 2), (0,))
    x = n.draw_input(2, shape=None if n.supplied else (*batch, size, size))
    require(x.shape[-1] == x.shape[-2] <= 8)
    return n(x)
