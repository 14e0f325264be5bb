"""The oracle as a runtime: ONNX's checker, then the exact result of each node, rounded once."""

import math
import sys

import numpy as np
import onnx

from onnx_cases.limits import Limits
from onnx_cases.oracle.budget import limit_oracle
from onnx_cases.oracle.errors import OracleUnsupportedError, UndefinedBehaviorError
from onnx_cases.oracle.evaluate import evaluate_model
from onnx_cases.oracle.interval import IntervalTensor
from onnx_cases.oracle.values import UnknownValue, Value
from onnx_crosscheck.runtimes import arrays
from onnx_crosscheck.runtimes.adapter import Adapter, Answer, Failed, Job, Tensor, Unsupported
from onnx_crosscheck.runtimes.validation import load_checked_model
from onnx_crosscheck.version import __version__


class Oracle(Adapter):
    """The adapter that evaluates a model with the oracle."""

    fork_safe = True
    can_race = False

    def describe(self) -> dict[str, str]:
        return {"version": f"onnx-crosscheck {__version__}", "device": "CPU"}

    def load(self, job: Job) -> onnx.ModelProto:
        return load_checked_model(job.model)

    def run_session(self, session: onnx.ModelProto, job: Job) -> Answer:
        inputs = {name: arrays.to_array(tensor) for name, tensor in job.inputs.items()}
        try:
            # As for any runtime, only process isolation limits time and memory.
            with limit_oracle(Limits(max_tensor_mb=sys.maxsize), math.inf):
                result = evaluate_model(session, inputs, tracks_bounds=False)
        except OracleUnsupportedError as error:
            raise Unsupported(str(error)) from None
        except UndefinedBehaviorError as error:
            raise Failed(str(error)) from None
        return Answer(list(map(_to_tensor, result.outputs)))


def _to_tensor(value: Value) -> Tensor:
    if not isinstance(value, IntervalTensor):
        raise Unsupported(value.reason if isinstance(value, UnknownValue) else "an output is not a tensor")
    with np.errstate(all="ignore"):
        return arrays.from_array(value.to_array())
