import re

import pytest

from onnx_crosscheck import CannotRun
from onnx_crosscheck.process.runtime_process import RuntimeProcess
from onnx_crosscheck.runtimes import spec


@pytest.fixture(scope="session")
def runtime_processes():
    processes = {}
    yield processes
    for runtime_process in processes.values():
        runtime_process.close()


@pytest.fixture
def runtime(runtime_processes):
    """A function that returns a cached RuntimeProcess, or skips if the runtime is unavailable."""

    def start_runtime(text):
        runtime_process = runtime_processes.setdefault(text, RuntimeProcess(spec.parse_spec(text), 120))
        try:
            runtime_process.start()
        except CannotRun as error:
            # Any other reason, such as a broken adapter, is a failure.
            if not re.search("(pip|npm) install|install (clang|TensorRT)|finds no GPU|no NVIDIA driver", str(error)):
                raise
            pytest.skip(f"{text.partition(':')[0]} is not installed: {error}")
        return runtime_process

    return start_runtime
