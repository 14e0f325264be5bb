"""GPU queries through the NVIDIA driver API. Each function raises Missing on failure."""

from __future__ import annotations

import ctypes
import functools
import os

from onnx_crosscheck.runtimes.adapter import Missing


@functools.cache
def _load_driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        raise Missing("no NVIDIA driver was found; install one, until `nvidia-smi` works") from None


def _call_driver(function: str, *arguments: object) -> None:
    if status := getattr(_load_driver(), function)(*arguments):
        raise Missing(f"the NVIDIA driver's {function} fails (status {status}); see `nvidia-smi`")


def parse_device_ids(text: str) -> list[int]:
    """Return the GPU indices in the `device_id` option `text`. Raises ValueError if malformed."""
    if text != "all" and not all(part.isdecimal() for part in text.split(",")):
        raise ValueError(f"device_id must be `all` or GPU indices such as 0,1, not {text!r}")
    count = ctypes.c_int()
    _call_driver("cuInit", 0)
    _call_driver("cuDeviceGetCount", ctypes.byref(count))
    device_ids = range(max(count.value, 1)) if text == "all" else list(map(int, text.split(",")))
    if max(device_ids) >= count.value:
        raise Missing(f"the NVIDIA driver finds no GPU {max(device_ids)}; see `nvidia-smi`")
    return list(dict.fromkeys(device_ids))


def _get_device(device_id: int) -> ctypes.c_int:
    device = ctypes.c_int()
    _call_driver("cuDeviceGet", ctypes.byref(device), device_id)
    return device


def get_device_name(device_id: int) -> str:
    """Return the product name of GPU `device_id`."""
    name = ctypes.create_string_buffer(256)
    _call_driver("cuDeviceGetName", name, len(name), _get_device(device_id))
    return name.value.decode()


def get_free_bytes(device_id: int) -> int:
    """Return the free memory of GPU `device_id`, or 0 in an exclusive compute mode."""
    device, context, mode = _get_device(device_id), ctypes.c_void_p(), ctypes.c_int()
    compute_mode_attribute = 20
    _call_driver("cuDeviceGetAttribute", ctypes.byref(mode), compute_mode_attribute, device)
    if mode.value:
        return 0
    free_bytes, total_bytes = ctypes.c_size_t(), ctypes.c_size_t()
    _call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    _call_driver("cuCtxPushCurrent_v2", context)
    _call_driver("cuMemGetInfo_v2", ctypes.byref(free_bytes), ctypes.byref(total_bytes))
    _call_driver("cuCtxPopCurrent_v2", ctypes.byref(context))
    _call_driver("cuDevicePrimaryCtxRelease_v2", device)
    return free_bytes.value
