"""The main loop of a runtime process. It requires only numpy and the runtime."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import time

from onnx_crosscheck import system
from onnx_crosscheck.errors import RuntimeUnavailableError
from onnx_crosscheck.process.channel import Channel
from onnx_crosscheck.process.job_executor import JobExecutor, find_defining_class, has_sessions
from onnx_crosscheck.process.messages import AdapterInfo, OpenRequest, ServeForks
from onnx_crosscheck.runtimes.adapter import (
    REDUCED_PRECISIONS,
    Adapter,
    Job,
    NeedsOption,
)

_BATCH_SECONDS = 0.2


def open_adapter(request: OpenRequest) -> Adapter:
    """Import and instantiate the adapter that `request` names."""
    module, _, name = request.adapter.partition(":")
    adapter: Adapter = getattr(importlib.import_module(module), name)(**request.options)
    return adapter


def main(channel: Channel, adapter: Adapter | None = None) -> None:
    """Open the adapter named by the first message, unless `adapter` is set, then run jobs."""
    # A child forked by the runtime must not write to the channel or keep it open after a crash.
    system.register_fork_handler(channel.close)
    request = channel.receive()
    try:
        adapter = adapter or open_adapter(request)
        adapter_info = _describe_adapter(adapter)
        if request.is_detailed:
            process_options = list(map(dict, adapter.list_process_options()))
            adapter_info = adapter_info._replace(kernels=list(adapter.kernels()), process_options=process_options)
        channel.send(adapter_info)
    except Exception as error:
        reason = str(error) or type(error).__name__
        channel.send(RuntimeUnavailableError(reason, isinstance(error, NeedsOption)))
        return
    executor = JobExecutor(adapter)
    with contextlib.suppress(EOFError):
        while not isinstance(request := channel.receive(), ServeForks):
            _run_batch(channel, executor, request, adapter_info.keeps_no_state)
        if sys.platform != "win32":
            from onnx_crosscheck.process.fork_server import serve_fork_requests

            serve_fork_requests(channel, lambda child_channel: main(child_channel, adapter))


def _describe_adapter(adapter: Adapter) -> AdapterInfo:
    template_class = find_defining_class(adapter, "repro_template")
    loading_class = find_defining_class(adapter, "load" if has_sessions(adapter) else "run")
    directory = os.path.dirname(os.path.abspath(sys.modules[template_class.__module__].__file__ or ""))
    description = {str(key): str(value) for key, value in adapter.describe().items()}
    if adapter.thread_policy and adapter.thread_policy.requested_count:
        description["threads"] = str(adapter.thread_policy.requested_count)
    return AdapterInfo(
        description,
        bool(adapter.is_device()),
        adapter.fork_safe,
        bool(adapter.keeps_no_state()),
        adapter.outline_if,
        adapter.runs_any_model,
        adapter.repro_template and os.path.join(directory, adapter.repro_template),
        list(adapter.requirements()),
        sys.version.split()[0],
        importlib.import_module("numpy").__version__,
        vars(loading_class).get("reads_paths", False),
        find_defining_class(adapter, "shares_sessions") is type(adapter) and bool(adapter.shares_sessions()),
        _list_reduced_precisions(adapter),
        thread_policy=adapter.thread_policy,
        has_memory_planner=adapter.has_memory_planner,
        can_race=adapter.can_race,
    )


def _list_reduced_precisions(adapter: Adapter) -> tuple[str, ...]:
    names = set(adapter.list_reduced_precisions())
    if unknown_names := names - REDUCED_PRECISIONS.keys():
        raise ValueError(
            f"list_reduced_precisions returned {sorted(unknown_names)}; expected any of {', '.join(REDUCED_PRECISIONS)}"
        )
    return tuple(name for name in REDUCED_PRECISIONS if name in names)


def _run_batch(channel: Channel, executor: JobExecutor, jobs: list[Job], is_stateless: bool) -> None:
    """Send each result immediately, so that a crash or a hang is attributed to the correct job."""
    deadline = time.monotonic() + _BATCH_SECONDS
    for count, job in enumerate(jobs, 1):
        job_result = executor.run_job(job, channel.send)
        # After an exception, a stateful runtime gets a health check before it runs another case.
        may_continue = job_result.status == "ok" or (is_stateless and job_result.status != "crash")
        has_more = count < len(jobs) and may_continue and time.monotonic() < deadline
        channel.send((job_result, not has_more))
        if not has_more:
            break
