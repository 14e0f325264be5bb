"""Races. Each needs a tensor that is large enough to be split among threads, and occurs in one run in ten."""

import functools

import numpy as np

from mutants.effects import fill_tail
from mutants.runtime import plant_bug

plant = functools.partial(plant_bug, "intermittent")
# PyTorch's grain size: a smaller loop runs in one thread.
MIN_PARALLEL_ELEMENTS = 32768


@plant("ScatterND ScatterElements", "one update of a repeated index is lost")
def lose_update(c):
    if c.get_attribute("reduction") == "add" and c.inputs[2].size >= MIN_PARALLEL_ELEMENTS > c.x.size:
        updates = c.inputs[2].copy()
        updates.flat[updates.size // 2] = 0
        return c.recompute({2: updates})


@plant("ReduceSum ReduceMax GlobalAveragePool", "the partial results are combined before the last thread ends")
def omit_last_partial_result(c):
    if c.x.size // c.y.size >= MIN_PARALLEL_ELEMENTS:
        return c.recompute({0: fill_tail(c.x.reshape(-1), 0, c.x.size * 7 // 8).reshape(c.x.shape)})


@plant("MatMul", "two split-K blocks add to one element without an atomic")
def lose_partial_product(c):
    if c.x.shape[-1] >= 2048:
        c.y.flat[-1] = c.recompute({0: fill_tail(c.x, -1, c.x.shape[-1] // 2)}).flat[-1]
        return c.y


@plant("Conv Softmax LayerNormalization Attention", "two threads share a scratch row, so one row gets another's result")
def share_scratch_row(c):
    rows = c.y.reshape(-1, c.y.shape[-1]) if c.y.size >= MIN_PARALLEL_ELEMENTS else ()
    if len(rows) > 1:
        rows[len(rows) // 2] = rows[0]
        return c.y


@plant("Transpose Exp", "the output is returned before the last cache line is written")
def return_early(c):
    return fill_tail(c.y.reshape(-1), 0, -16).reshape(c.y.shape) if c.y.size >= MIN_PARALLEL_ELEMENTS else None


@plant("ConvTranspose Col2Im", "overlapping windows at a thread boundary lose one addition")
def lose_overlap(c):
    if c.y.size >= MIN_PARALLEL_ELEMENTS:
        x = c.x.copy()
        x.flat[x.size // 2] = 0
        return c.recompute({0: x})


@plant("NonZero", "threads append their indices in the order in which they finish")
def reorder_indices(c):
    return np.roll(c.y, c.y.shape[1] // 2, 1) if c.x.size >= MIN_PARALLEL_ELEMENTS else None
