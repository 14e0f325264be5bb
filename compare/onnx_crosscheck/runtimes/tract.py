"""tract, which always optimises."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Any

from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    Adapter,
    Answer,
    Failed,
    Job,
    Tensor,
    Unsupported,
    make_missing_error,
)
from onnx_crosscheck.runtimes.error_classification import classify_error_message, normalize_message, translate_errors
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES, GraphSummary
from onnx_crosscheck.runtimes.placement import make_folding_notes

try:
    import tract
except ImportError as error:
    raise make_missing_error(error, "tract") from None

_SUPPORTED_TYPES = frozenset([1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13])
# Messages for unsupported types, and for operands that must be constant.
_UNSUPPORTED_PATTERN = (
    r"Unknown DatumType|unknown ONNX TensorProto.DataType|Bool is not a number"
    r"|can not be (typed|made a TypedOp)|ToTypedTranslator: .*\bconst(ants?)?\b|must be a known"
    r"|input is variable|to be determined|without a determined fact|scale: None, sizes: None"
    r"|must be floating point"
)


class Tract(Adapter):
    """The adapter for tract's Python binding."""

    fork_safe = True
    outline_if = ALWAYS
    # External data requires symbolic links, which need a privilege on Windows.
    reads_paths = os.name != "nt"
    repro_template = "tract.py.jinja"

    def __init__(self) -> None:
        os.environ["RUST_BACKTRACE"] = "0"
        self._onnx = tract.onnx()

    def describe(self) -> dict[str, str]:
        return {"version": f"tract {tract.version()}", "device": "CPU"}

    def requirements(self) -> list[str]:
        return [f"tract=={tract.version()}"]

    def load(self, job: Job) -> tuple[Any, list[str]]:
        """Return the runnable model, and the names of its inputs."""
        for tensor in job.inputs.values():
            if tensor.type not in _SUPPORTED_TYPES:
                name = TYPE_NAMES.get(tensor.type, tensor.type)
                raise Unsupported(f"tract's Python interface takes no {name} tensors")
        with translate_errors(lambda error: _classify_error(error, job)):
            model = self._load_model(job)
            input_names = [model.input_name(i) for i in range(model.input_count())]
            return model.into_model().into_runnable(), input_names

    def run_session(self, session: tuple[Any, list[str]], job: Job) -> Answer:
        runnable, input_names = session
        with translate_errors(lambda error: _classify_error(error, job)):
            outputs = [_to_tensor(value) for value in runnable.run([job.inputs[name].numpy() for name in input_names])]
        return Answer(outputs, notes=make_folding_notes(job))

    def _load_model(self, job: Job) -> Any:
        if not job.model:
            return self._onnx.load(job.path)
        with tempfile.TemporaryDirectory() as directory:
            # tract resolves external data relative to the model file.
            for name in os.listdir() if job.path else ():
                os.symlink(os.path.abspath(name), os.path.join(directory, name))
            # On Windows, a temporary file cannot be opened again while it is open.
            with tempfile.NamedTemporaryFile(suffix=".onnx", dir=directory, delete=False) as file:
                file.write(job.model)
            return self._onnx.load(file.name)


def _classify_error(error: Exception, job: Job) -> Exception:
    if not isinstance(error, tract.TractError):
        return error
    assert job.outline
    message = _summarize_error(str(error))
    if match := re.search(r"Unimplemented\((\w+)\)", message):
        return Unsupported(f"no operator {match[1]}")
    message = message.partition(" ModelPatch {")[0]
    is_internal = _is_internal_error(message, job.outline)
    return Failed(message) if is_internal else classify_error_message(message, _UNSUPPORTED_PATTERN)


def _is_internal_error(message: str, summary: GraphSummary) -> bool:
    """Return whether `message` reports an operator or a type that tract itself introduced."""
    if not (match := re.match(r'Evaluating #\d+ "(.*?)" ([\w<>]+)', message)):
        return False
    name, op_type = match[1], re.sub("[<>]", "", match[2]).lower()
    nodes = [node for node in summary.nodes if node.name in (name, "")]
    return "TDim" in message or all(node.op_type.lower() != op_type for node in nodes)


def _to_tensor(value: Any) -> Tensor:
    try:
        return Tensor.from_numpy(value.to_numpy())
    except tract.TractError as error:
        if "TDim" not in str(error):
            raise
    # tract stores the result of a Cast to int64 as TDim, its dimension type, which has no raw data.
    return Tensor.from_numpy(value.convert_to(tract.DatumType.I64).to_numpy())


def _summarize_error(text: str) -> str:
    """Return the outermost and innermost causes in the error chain `text`."""
    causes = re.split(r"\n+Caused by:\n\s*(?:0: )?|\n\s+\d+: ", text.partition("\n\nStack back")[0])
    return ": ".join(dict.fromkeys(normalize_message(cause) for cause in (causes[0], causes[-1])))
