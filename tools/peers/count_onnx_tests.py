"""The candidate for onnx-tests (RUN_CANDIDATE): its own ONNX Runtime, with the cases counted."""

import atexit
import itertools

from hypothesis import Phase, settings
from onnx_tests.runtime_wrappers import run_ort

# Only generating is compared, so a failure is not shrunk.
settings.register_profile("generate", settings(), phases=[Phase.generate], database=None)
settings.load_profile("generate")
_case_counter = itertools.count()
atexit.register(lambda: print(f"cases run: {next(_case_counter)}"))


def run(model):
    next(_case_counter)
    return run_ort(model)
