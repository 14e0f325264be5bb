"""Backends that are correct on the first run of a session, or on most runs. Each computes `-x`."""

import os

import numpy as np


class Correct:
    """The base class. A subclass overrides `compute`, in which `run_count` counts from 1."""

    run_count = 0

    @classmethod
    def prepare(cls, model, device):
        return cls()

    def run(self, inputs):
        self.run_count += 1
        return [self.compute(inputs[0])]

    def compute(self, x):
        return -x


class StaleShape(Correct):
    """It returns the previous shape when a size recurs in another shape."""

    previous_shape = None

    def compute(self, x):
        is_stale = self.previous_shape not in (None, x.shape) and np.prod(self.previous_shape) == x.size
        shape, self.previous_shape = self.previous_shape if is_stale else x.shape, x.shape
        return -x.reshape(shape)


class IncorrectAfterThreeShapes(Correct):
    """It fails if three consecutive runs have different shapes."""

    shapes = ()

    def compute(self, x):
        self.shapes = *self.shapes[-2:], x.shape
        return -x + np.float32(len(set(self.shapes)) == 3)


class OverwritesInput(Correct):
    def compute(self, x):
        return np.negative(x, out=x).copy()


class ReusesOutputBuffers(Correct):
    """It cycles through three output buffers."""

    def __init__(self):
        self.buffers = np.zeros((3, 64), np.float32)

    def compute(self, x):
        return np.negative(x, out=self.buffers[self.run_count % 3, : x.size].reshape(x.shape))


class IncorrectEveryTenthRun(Correct):
    def compute(self, x):
        return -x + np.float32(self.run_count % 10 == 0)


class CrashesOnFifthRun(Correct):
    def compute(self, x):
        return os.abort() if self.run_count == 5 else -x


class CrashesOnOneRow(Correct):
    def compute(self, x):
        return os.abort() if len(x) == 1 else -x


class RaisesOnOneRow(Correct):
    def compute(self, x):
        if len(x) == 1:
            raise RuntimeError("one row")
        return -x
