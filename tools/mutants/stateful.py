"""Bugs in what a kernel keeps between the runs of a session."""

import functools

import numpy as np

from mutants.effects import fill_tail
from mutants.runtime import plant_bug

plant = functools.partial(plant_bug, "stateful")


@plant("MatMul Conv Gemm", "the packed weights are cached although they are an input")
@plant("Gather LayerNormalization", "the second operand is uploaded only if its shape changes")
def cache_second_operand(c):
    if (cached := c.state.get("operand")) is None or cached.shape != c.inputs[1].shape:
        cached = c.state["operand"] = c.inputs[1]
    return c.recompute({1: cached})


@plant("Reshape Transpose", "the output shape is cached by the element count")
def cache_shape(c):
    return c.y.reshape(c.state.setdefault(c.y.size, c.y.shape))


@plant("Softmax Concat Resize", "the workspace keeps the size of the first run")
def keep_workspace_size(c):
    return fill_tail(c.y.reshape(-1), 0, c.state.setdefault("size", c.y.size)).reshape(c.y.shape)


@plant("ReduceSum ConvTranspose", "the accumulator is cleared only when it is allocated")
def keep_accumulator(c):
    previous, c.state["output"] = c.state.get("output"), c.y
    return previous + c.y if previous is not None and previous.shape == c.y.shape else None


@plant("Pad", "the padding is written only when the buffer grows")
def keep_padding(c):
    buffer = c.state.get("buffer")
    if buffer is not None and buffer.size >= c.y.size and c.get_attribute("mode", "constant") == "constant":
        is_padding = c.recompute({0: np.zeros_like(c.x)}) == c.recompute({0: np.ones_like(c.x)})
        return np.where(is_padding, buffer[: c.y.size].reshape(c.y.shape), c.y)
    c.state["buffer"] = c.y.reshape(-1)


@plant("Add MaxPool", "a cached plan is reused when a shape returns, with the previous shape's buffer")
def reuse_stale_plan(c):
    is_return = c.state.get("shape") != c.x.shape and c.x.shape in c.state
    c.state["shape"] = c.x.shape
    cached = c.state.setdefault(c.x.shape, c.y)
    return cached if is_return and cached.shape == c.y.shape else None


@plant("Slice", "the starts are read only in the first run")
@plant("QuantizeLinear", "the reciprocal of the scale is computed only in the first run")
def cache_control_input(c):
    if len(c.inputs) > 1 and (cached := c.state.setdefault("operand", c.inputs[1])).shape == c.inputs[1].shape:
        return c.recompute({1: cached})


@plant("LSTM", "without an initial state, the previous run's last state is used")
def keep_hidden_state(c):
    previous, c.state["output"] = c.state.get("output"), c.y
    if previous is not None and len(c.inputs) < 6 and previous.shape[1:] == c.y.shape[1:]:
        state = previous[-1] if not c.get_attribute("layout") else previous[:, -1]
        c.inputs += [None] * (6 - len(c.inputs))
        return c.recompute({5: state}) if len(previous) == len(c.y) else None


@plant("BatchNormalization", "the scale is folded in place, so each run applies it again")
def fold_in_place(c):
    c.state["count"] = c.state.get("count", 0) + 1
    return c.recompute({1: c.inputs[1] * c.inputs[1]}) if c.state["count"] > 1 else None
