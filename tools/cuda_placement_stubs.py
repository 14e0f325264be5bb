"""Stubs of NVIDIA's libraries, over which the real onnxruntime-gpu package runs with no GPU.

They copy memory and compute a float32 convolution of one element, which is the adapter's start-up
check. Every other function reports success and computes nothing. These variables control them:

CUDA_STUB_FREE_GIB
    The free memory of each GPU, such as `16,4` for two GPUs.
CUDA_STUB_FAULTS
    Return codes, as `FUNCTION=STATUS,...`. They apply after a process's first convolution. These
    names can be used as FUNCTION too:
    `kernel`: a kernel launch, after which every call of the CUDA runtime returns STATUS.
    `cudnn.heuristics`, `cudnn.plan`: querying cuDNN's engines, and building an execution plan.
    `cudnn.fma_plan`: building a plan for the engine that has no tensor cores.
CUDA_STUB_LOG
    A file to which computing calls are appended. See `read_calls`.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from onnx_crosscheck import CannotRun

_IMPLEMENTATION = Path(__file__).with_suffix(".c")
_NVIDIA_LIBRARY = re.compile(r"lib(?:cu|nv)\w+\.so\.\d+")
_DRIVER = "libcuda.so.1"
# The adapter calls these itself.
_DRIVER_FUNCTIONS = """
    cuInit cuDeviceGet cuDeviceGetName cuDeviceGetCount cuDeviceGetAttribute cuMemGetInfo_v2
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
"""
# No stub reads more arguments than these, and each is an integer or a pointer.
_WRAPPER = """
long {stub}() __attribute__((weak));
long {name}(long a, long b, long c, long d, long e, long f) {{
    int status = intercept("{name}");
    return status ? status : {stub} ? {stub}(a, b, c, d, e, f) : 0;
}}
"""


class Call(NamedTuple):
    """One logged call of a stub function."""

    process_id: int
    device_id: int
    tf32_override: str
    """The value of NVIDIA_TF32_OVERRIDE, or "" if it was not set."""
    function: str
    detail: str
    """A kernel's mangled name, cuBLAS's math mode, or the kind of cuDNN's engine."""


def read_calls(log_path: Path) -> list[Call]:
    """Parse the CUDA_STUB_LOG file at `log_path`."""
    rows = (line.split("\t") for line in log_path.read_text().splitlines())
    return [Call(int(row[0]), int(row[1]), *row[2:]) for row in rows]


def find_provider_library(python: str, provider: str) -> Path:
    """Find the library of `provider`, `cuda` or `tensorrt`, in the environment of `python`."""
    code = "import importlib.util as u; print(u.find_spec('onnxruntime').origin)"
    try:
        process = subprocess.run([python, "-c", code], capture_output=True, text=True, check=False)
    except OSError as error:
        raise CannotRun(f"cannot start {python}: {error.strerror}") from None
    library = Path(process.stdout.strip()).parent / "capi" / f"libonnxruntime_providers_{provider}.so"
    if not library.is_file():
        raise CannotRun(f"{python} has no onnxruntime-gpu; install it there with pip")
    return library


def _run_command(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _list_imports(provider: Path) -> dict[str, set[str]]:
    """Map each NVIDIA library to its functions that the library `provider` calls."""
    linked = _NVIDIA_LIBRARY.findall(_run_command("readelf", "--dynamic", provider))
    functions = {library: set() for library in linked}
    functions[_DRIVER] = set(_DRIVER_FUNCTIONS.split())
    for line in _run_command("nm", "--dynamic", "--undefined-only", provider).splitlines():
        name, _, version = line.split()[-1].partition("@")
        # A symbol's version is its library's name, except in the driver and in TensorRT.
        if version in functions:
            functions[version].add(name)
        elif re.match("cu[A-Z]", name):
            functions[_DRIVER].add(name)
        elif re.search("_INTERNAL$|^get(Infer|Plugin)", name):
            functions[next(library for library in linked if "nvinfer" in library)].add(name)
    if "libcudnn.so.9" not in functions:
        # Newer releases open it while they run, and look its functions up by name.
        names = re.findall(rb"cudnn[A-Z]\w+(?=\0)", provider.read_bytes())
        functions["libcudnn.so.9"] = {name.decode() for name in names}
    return functions


def build_libraries(providers: list[Path], directory: Path) -> None:
    """Write into `directory` a stub of each NVIDIA library that the libraries `providers` use."""
    functions: dict[str, set[str]] = {}
    for provider in providers:
        for library, names in _list_imports(provider).items():
            functions.setdefault(library, set()).update(names)
    compiler, shared_state = ("cc", "-shared", "-fPIC", "-std=gnu17"), directory / "libstubs.so"
    _run_command(*compiler, "-o", shared_state, _IMPLEMENTATION)
    for library, names in functions.items():
        # CUDA 12 has a suffix on this name.
        stubs = {name: "stub_" + name.replace("Properties_v2", "Properties") for name in names}
        wrappers = (_WRAPPER.format(name=name, stub=stub) for name, stub in stubs.items())
        source, versions = directory / f"{library}.c", directory / f"{library}.map"
        source.write_text("int intercept(const char *);\n" + "".join(wrappers))
        versions.write_text(f"{library} {{ global: *; }};\n")
        link = f"-Wl,-soname,{library},--version-script,{versions},--no-as-needed"
        _run_command(*compiler, link, "-o", directory / library, source, shared_state)
