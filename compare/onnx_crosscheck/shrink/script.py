"""repro.py: the adapter's settings, in a script that needs only numpy, onnx and the runtime."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from onnx_cases import dtypes
from onnx_cases.onnx.export import FIRST_DATA_SET
from onnx_cases.oracle.interval import ILLEGAL
from onnx_crosscheck.process.child_process import get_interpreter
from onnx_crosscheck.process.messages import AdapterInfo
from onnx_crosscheck.runtimes.adapter import Job
from onnx_crosscheck.runtimes.spec import RuntimeSpec
from onnx_crosscheck.shrink import redaction
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.flaky import Trigger

# The facts and options of an adapter that are not forwarded to the runtime.
_ADAPTER_KEYS = ("version", "device", "install", "opt", "provider", "library", "threads")
# repro.py prints one of these labels for a failure, and exits with this status if it cannot run.
_LABELS = {verdict: f"FAILURE ({verdict})" for verdict in ("mismatch", "error", "crash", "timeout")}
_CANNOT_RUN_STATUS = 2


class _PathVariable(NamedTuple):
    variable: str


def render_script(
    runtime: RuntimeSpec,
    adapter_info: AdapterInfo,
    failure: Failure,
    tolerances: Mapping[str, Any],
    timeout: float,
    trigger: Trigger,
    is_production: bool = False,
    data_sets: Sequence[str] = (FIRST_DATA_SET,),
) -> str:
    """Return the source of repro.py for `failure` on `runtime`. It runs `data_sets`, of which the last fails.

    The settings come from `adapter_info.facts`, so the script follows the adapter's defaults.
    """
    assert adapter_info.repro_template
    facts = adapter_info.description
    paths = {key: _PathVariable(variable) for key, variable in redaction.get_path_variables(runtime).items()}
    options: dict[str, Any] = runtime.options | paths
    settings = {key: value for key, value in (dict(facts) | options).items() if key not in _ADAPTER_KEYS}
    sample = failure.sample
    mismatched = failure.mismatched_output[0] if failure.difference else None
    graph = sample.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)} - {0}
    for case in trigger.preceding_cases:
        types.update(dtypes.to_onnx(array.dtype) for array in case.inputs.values())
        types.update(dtypes.to_onnx(output.dtype) for output in case.outputs)
    directory, name = os.path.split(adapter_info.repro_template)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([os.path.dirname(__file__), directory]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = _format_literal
    environment.tests["search"] = lambda text, pattern: bool(re.search(pattern, text))
    return environment.get_template(name).render(
        labels=_LABELS,
        inputs=list(sample.inputs),
        outputs=sample.outputs,
        mismatch_index=sample.outputs.index(mismatched.name) if mismatched else None,
        is_string=mismatched and mismatched.dtype.kind == "O",
        accepted=list(tolerances),
        may_reject=bool(failure.undefined_flags & ILLEGAL),
        raw=any(dtypes.from_onnx(element_type).isbuiltin != 1 for element_type in types),
        timeout=timeout,
        preceding=[(list(case.inputs), [output.name for output in case.outputs]) for case in trigger.preceding_cases],
        repeat_count=trigger.repeat_count,
        data_sets=list(data_sets),
        # A template puts this before the function that loads the model.
        session_decorator="@functools.lru_cache(maxsize=1)\n" * trigger.is_one_session,
        checks_buffers=failure.job_result.has_modified_buffer,
        is_production=is_production,
        thread_count=adapter_info.get_thread_count(Job(b"", {}, is_production=is_production)),
        needs_paths=bool(paths),
        facts=facts,
        options=options,
        settings=settings,
    )


def _format_literal(value: object) -> str:
    """Return `value` as a Python expression. All text enters the script through this filter."""
    if isinstance(value, _PathVariable):
        return f"get_path({value.variable!a})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!a}: {_format_literal(item)}" for key, item in value.items()) + "}"
    return ascii(value)


def verify_script(path: str, runtime: RuntimeSpec, failure: Failure) -> str | None:
    """Run the script at `path`. Return None if it reproduces `failure`, or else the reason."""
    paths = {variable: runtime.options[key] for key, variable in redaction.get_path_variables(runtime).items()}
    process = subprocess.run(
        [get_interpreter(runtime.python), path],
        env=os.environ | paths,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    stderr = process.stderr.decode(errors="replace").strip()
    last_line = redaction.strip_directories(stderr.rpartition("\n")[2]) if process.returncode else "no failure"
    if process.returncode == _CANNOT_RUN_STATUS:
        return f"repro.py could not run here, and ended with: {last_line}"
    verdicts = [verdict for verdict, label in _LABELS.items() if label in stderr]
    # faulthandler prints this when it ends a hang.
    has_crashed = process.returncode and not verdicts and "Timeout (" not in stderr
    if failure.verdict in verdicts or (failure.verdict == "crash" and has_crashed):
        return None
    return f"repro.py did not reproduce the failure here, and ended with: {last_line}"
