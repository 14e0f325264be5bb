"""The layer shapes of current transformers and convolutional networks, and other nodes of fixed sizes."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx_cases.generate.large.sweep import SWEEPS, SweepFunction
from onnx_cases.generate.large.sweeps.elementwise import ELEMENTWISE_OPS, build_with_extremes
from onnx_cases.generate.large.sweeps.products import build_convolution

_FLOATS = ("float32", "float16")
_ALL_FLOATS = (*_FLOATS, "bfloat16")


class Layer(NamedTuple):
    """A node whose sizes are all fixed."""

    op_type: str
    name: str
    function: SweepFunction
    types: Sequence[str]


# By name: rows, inner and columns. The widest matrices are one shard of a tensor-parallel model.
_LINEAR_LAYERS = {
    "BERT projection": (128, 768, 768),
    "BERT feed-forward": (64, 3072, 768),
    "ViT projection": (197, 768, 768),
    "Llama key projection, decoding": (1, 4096, 512),
    "Llama down projection, prefill": (33, 14336, 128),
    "unaligned": (259, 267, 277),
    "GPT-2 vocabulary, decoding": (1, 32, 50257),
}
# By name: the input shape, filters, kernel shape, group, stride and padding.
_CONVOLUTION_LAYERS = {
    "ResNet stem": ((1, 3, 224, 224), 64, (7, 7), 1, 2, 3),
    "ResNet first stage": ((1, 64, 56, 56), 64, (3, 3), 1, 1, 1),
    "ResNet last stage": ((2, 512, 7, 7), 256, (3, 3), 1, 1, 1),
    "ResNet bottleneck": ((1, 1024, 14, 14), 256, (1, 1), 1, 1, 0),
    "ResNeXt grouped": ((1, 256, 28, 28), 256, (3, 3), 32, 1, 1),
    "MobileNet depthwise": ((1, 96, 56, 56), 96, (3, 3), 96, 2, 1),
    "ConvNeXt depthwise": ((1, 192, 28, 28), 192, (7, 7), 192, 1, 3),
    "ViT patches": ((1, 3, 224, 224), 384, (16, 16), 1, 16, 0),
    "Whisper encoder": ((1, 80, 3000), 96, (3,), 1, 1, 1),
    "unaligned": ((2, 67, 35, 37), 69, (3, 3), 1, 1, 1),
    "3-D U-Net": ((1, 16, 16, 24, 24), 16, (3, 3, 3), 1, 1, 1),
}
_TRANSPOSED_LAYERS = {
    "U-Net decoder": ((1, 128, 32, 32), 64, (2, 2), 1, 2, 0),
    "vocoder": ((1, 128, 300), 64, (16,), 1, 8, 4),
}
# The operator and variant of a sweep, a name, and the sweep's sizes.
_SWEEP_LAYERS: Sequence[tuple[str, str, str, Mapping[str, int]]] = (
    ("Attention", "", "BERT", {"keys": 384, "queries": 384, "heads": 2, "head_size": 64}),
    ("Attention", "", "Llama decoding", {"keys": 2049, "queries": 1, "heads": 2, "head_size": 128, "group_size": 4}),
    ("Attention", "", "Llama prefill", {"keys": 520, "queries": 520, "heads": 1, "head_size": 128, "group_size": 2}),
    ("Attention", "", "unaligned", {"keys": 301, "queries": 259, "heads": 3, "head_size": 72}),
    ("RotaryEmbedding", "", "Llama", {"length": 128, "pairs": 64, "heads": 32, "batch": 1}),
    ("Softmax", "last axis", "Llama vocabulary", {"rows": 2, "length": 128256}),
    ("ArgMax", "last axis", "Qwen vocabulary", {"rows": 2, "length": 151936}),
    ("TopK", "", "Qwen vocabulary", {"rows": 2, "length": 151936}),
    ("LayerNormalization", "", "BERT", {"rows": 384, "length": 768}),
    ("RMSNormalization", "", "Llama", {"rows": 64, "length": 4096}),
    ("Gather", "", "BERT embedding", {"indices": 512, "inner": 128, "length": 30522, "outer": 1}),
    ("Transpose", "", "BERT heads", {"first": 2, "second": 384, "third": 12, "last": 64}),
    ("GroupNormalization", "", "Stable Diffusion", {"groups": 32, "group_size": 10, "width": 1024, "batch": 1}),
    ("InstanceNormalization", "", "style transfer", {"channels": 32, "width": 128, "height": 128, "batch": 1}),
    ("BatchNormalization", "", "ResNet", {"channels": 64, "width": 3136, "batch": 2}),
    ("MaxPool", "", "ResNet", {"width": 112, "height": 112, "channels": 64, "batch": 1}),
    ("GlobalAveragePool", "", "ResNet", {"channels": 2048, "width": 7, "height": 7, "batch": 2}),
    ("Resize", "nearest", "YOLO neck", {"width": 40, "height": 40, "channels": 128}),
    ("Resize", "linear", "segmentation head", {"width": 64, "height": 64, "channels": 21}),
    ("ScatterND", "contended add", "message passing", {"updates": 131072, "inner": 16, "length": 4}),
    ("ScatterND", "contended add", "histogram", {"updates": 131072, "inner": 1, "length": 4}),
    ("ScatterElements", "contended add", "message passing", {"updates": 16384, "inner": 16, "length": 4}),
)


def list_layers() -> Iterator[Layer]:
    """Yield every layer. The sweeps must be loaded."""

    def bind_sizes(op_type: str, variant: str, sizes: Mapping[str, int]) -> SweepFunction:
        return functools.partial(SWEEPS[op_type, variant].function, **sizes)

    for name, (rows, inner, columns) in _LINEAR_LAYERS.items():
        sizes = {"rows": rows, "inner": inner, "columns": columns}
        yield Layer("Gemm", name, bind_sizes("Gemm", "", sizes), ["float32"])
        yield Layer("MatMul", name, bind_sizes("MatMul", "", sizes | {"batch": 1}), _ALL_FLOATS)
        yield Layer("MatMulInteger", name, bind_sizes("MatMulInteger", "", sizes | {"batch": 1}), ["uint8"])
    for op_type, types, layers in [
        ("Conv", _FLOATS, _CONVOLUTION_LAYERS),
        ("QLinearConv", ("uint8",), _CONVOLUTION_LAYERS),
        ("ConvTranspose", _FLOATS, _TRANSPOSED_LAYERS),
    ]:
        for name, geometry in layers.items():
            yield Layer(op_type, name, lambda n, geometry=geometry: build_convolution(n, *geometry), types)
    for op_type in ELEMENTWISE_OPS:
        yield Layer(op_type, "extreme values", build_with_extremes, (*_FLOATS, "int32", "int64"))
    for op_type, variant, name, sweep_sizes in _SWEEP_LAYERS:
        yield Layer(op_type, name, bind_sizes(op_type, variant, sweep_sizes), _FLOATS)
