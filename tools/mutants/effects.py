"""The effects that bugs in different kernels share."""

import numpy as np


def fill_tail(array, axis, start, value=0):
    """Return a copy of `array` that is `value` from index `start` of `axis` on."""
    result = array.copy()
    np.moveaxis(result, axis, 0)[start:] = value
    return result


def fill_remainder(array, axis, block_size, value=0):
    """Return a copy of `array` that is `value` after its last full block along `axis`."""
    return fill_tail(array, axis, array.shape[axis] // block_size * block_size, value)


def wrap_index(array, axis, modulus):
    """Return `array` as a kernel reads it whose index along `axis` wraps at `modulus`."""
    return array.take(np.arange(array.shape[axis]) % modulus, axis)


def wrap_offset(array, modulus):
    """Return `array` as a kernel reads it whose flat offset wraps at `modulus`."""
    return wrap_index(array.reshape(-1), 0, modulus).reshape(array.shape)


def get_lowest(array):
    """Return the minimum of `array`, which never changes a maximum."""
    return array.min()


def is_last_axis_reduced(call):
    """Return whether `call` reduces only the last axis, judging by the shapes."""
    x, y = call.x, call.y
    return x.ndim > 0 and y.size * x.shape[-1] == x.size and y.shape in (x.shape[:-1], (*x.shape[:-1], 1))
