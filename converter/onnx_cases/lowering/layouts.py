"""Transposes between the image layouts of the suites and of ONNX."""

from onnx_cases.lowering.builder import Builder, Value


def convert_layout(g: Builder, x: Value, source: str, target: str) -> Value:
    """Transpose `x` from the layout `source`, such as "nhwc", to `target` with a helper node."""
    return g.helper.transpose(x, [source.index(letter) for letter in target])


def to_channels_first(g: Builder, x: Value) -> Value:
    """Move the last axis of `x` to axis 1 with a helper Transpose."""
    return g.helper.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])


def to_channels_last(g: Builder, x: Value) -> Value:
    """Move axis 1 of `x` to the end with a helper Transpose."""
    return g.helper.transpose(x, [0, *range(2, x.rank), 1])
