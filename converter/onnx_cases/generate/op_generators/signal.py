"""Fourier transforms, windows and the mel scale."""

from collections.abc import Sequence
from typing import Any

from onnx_cases import dtypes
from onnx_cases.generate.op_generator import Node, generates
from onnx_cases.generate.operand import Value
from onnx_cases.generate.sampler import require


def _draw_signal(n: Node, min_rank: int, max_rank: int, component_count: int) -> Value:
    """Draw a signal whose last axis has `component_count` elements: 1 if real, 2 if complex."""
    x = n.supplied or n.draw_input(
        shape=(*n.draw_shape(min_rank, max_rank, allow_empty=n.draw_bool(0.5)), component_count)
    )
    require(min_rank < x.rank <= max_rank + 1 and x.shape[-1] in (1, 2))
    return x


@generates("DFT", cases=220)
def dft(n: Node) -> Sequence[Value]:
    inverse, onesided = n.draw_flag(), n.draw_flag()
    x = _draw_signal(n, 1 + (n.version < 20), 4, 1 + bool(inverse) if onesided else n.pick(1, 2))
    axis = n.draw_optional(n.draw_axis_sign(n.draw_int(0, x.rank - 2), x.rank), 0.7)
    size = x.shape[(1 if n.version < 20 else -2) if axis is None else axis]
    require(size)
    length = n.pick(None, None, None, size, size + 1, 2 * size - 1, n.draw_int(1, size), n.draw_size())
    return n(x, dft_length=length, axis=axis, inverse=inverse, onesided=onesided)


@generates("STFT", cases=150)
def stft(n: Node) -> Sequence[Value]:
    length = n.pick(n.draw_size(), n.draw_size(), 4, 8, 16, 400 if n.is_large else 10)
    step = n.draw_size()
    size = length + n.pick(0, step * n.draw_int(1, 4), n.draw_int(1, 4 * step))
    x = n.supplied or n.draw_input(shape=(n.pick(1, 1, 2, 3), size, n.pick(1, 1, 2)))
    require(x.rank == 3 and x.shape[2] in (1, 2))
    window = n.draw_optional(n.draw_tensor([length], low=-1, high=1))
    return n(
        x, frame_step=step, window=window,
        frame_length=n.draw_optional(length, 0.5 if window else 0.9),
        onesided=n.draw_flag() if x.shape[2] == 1 else 0,
    )  # fmt: skip


def _draw_output_type(n: Node, parameter: str) -> dtypes.DType | None:
    return n.pick(None, dtypes.FLOAT32, dtypes.FLOAT64, n.resolve_type(parameter), n.resolve_type(parameter))


@generates("HannWindow", "HammingWindow", "BlackmanWindow", cases=25)
def generate_window(n: Node) -> Sequence[Value]:
    require(not n.supplied)
    weights: dict[str, Any] = {}
    if n.has_parameter("alpha"):
        weights = {"alpha": n.pick(None, 0.5, 25 / 46, 3.0), "beta": n.pick(None, 0.5, 0.0, -1.0)}
    size = n.make_control(n.pick(n.draw_size(), n.draw_size(), n.draw_size(), 400, 1024), n.dtype)
    return n(size, periodic=n.draw_flag(), output_datatype=_draw_output_type(n, "T2"), **weights)


@generates("MelWeightMatrix", cases=30)
def mel_weight_matrix(n: Node) -> Sequence[Value]:
    require(not n.supplied)
    rate = n.pick(8000, 8192, 16000, 22050, 44100)
    edge_dtype = n.resolve_type("T2") if n.draw_bool(0.3) else n.bind_type("T2", dtypes.FLOAT32)
    return n(
        num_mel_bins=n.pick(1, 2, 8, 13, 40), dft_length=n.pick(16, 17, 64, 255, 400),
        sample_rate=rate, lower_edge_hertz=n.make_control(n.pick(0, 0, 20, 125, 300), edge_dtype),
        upper_edge_hertz=n.make_control(n.pick(rate / 2, rate / 2, 3800, 1000), edge_dtype),
        output_datatype=_draw_output_type(n, "T3"),
    )  # fmt: skip
