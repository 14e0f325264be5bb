"""ONNX's checker, followed by its reference evaluator, which does no validation."""

from __future__ import annotations

import warnings

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import RuntimeImplementationError

from onnx_crosscheck.runtimes import arrays
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Failed, Job, Unsupported
from onnx_crosscheck.runtimes.error_classification import normalize_message, translate_errors
from onnx_crosscheck.runtimes.validation import load_checked_model


class Reference(Adapter):
    """The adapter for `onnx.reference.ReferenceEvaluator`."""

    fork_safe = True
    can_race = False
    repro_template = "reference.py.jinja"

    def __init__(self) -> None:
        # Load the operators before forking, so that a restart does not reload them.
        from onnx.reference.ops import load_op

        load_op("", "Identity", 21)

    def describe(self) -> dict[str, str]:
        return {"version": f"onnx {onnx.__version__}", "device": "CPU"}

    def requirements(self) -> list[str]:
        return [f"onnx=={onnx.__version__}"]

    def load(self, job: Job) -> ReferenceEvaluator:
        model = load_checked_model(job.model)
        with translate_errors(_classify_error), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ReferenceEvaluator(model)

    def run_session(self, session: ReferenceEvaluator, job: Job) -> Answer:
        # Some operators write into their inputs.
        feeds = {name: arrays.to_array(tensor).copy() for name, tensor in job.inputs.items()}
        with translate_errors(_classify_error), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = session.run(None, feeds)
        return Answer([arrays.from_array(result) for result in results])


def _classify_error(error: BaseException) -> Exception:
    """Classify the root cause of `error`, which the evaluator wraps in a list of argument types."""
    while error.__cause__:
        error = error.__cause__
    message = normalize_message(str(error)).partition(", schema.has_function")[0]
    message = message.partition(", known functions")[0]
    is_unsupported = isinstance(error, (NotImplementedError, RuntimeImplementationError, ImportError))
    if is_unsupported or message.startswith(("Unknown activation function", "No implementation for")):
        return Unsupported(message)
    return Failed(f"{type(error).__name__}: {message}")
