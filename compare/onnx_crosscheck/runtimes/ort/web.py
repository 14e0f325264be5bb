"""onnxruntime-web's WebAssembly build, in a Node process that runs web.cjs."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from onnx_crosscheck.runtimes.adapter import (
    ALWAYS,
    Adapter,
    Answer,
    Job,
    Missing,
    Tensor,
    ThreadPolicy,
    Unsupported,
    strip_directories,
)
from onnx_crosscheck.runtimes.graph_summary import TYPE_NAMES
from onnx_crosscheck.runtimes.ort import errors, settings
from onnx_crosscheck.runtimes.placement import FOLDED_NOTE, WIDENED_FLOAT16_NOTE

_INSTALL_HINT = "run `npm install onnxruntime-web` in the working directory"
_REPLY_PREFIX = b"reply to onnx-crosscheck: "
_ONNX_TYPES = {name: number for number, name in TYPE_NAMES.items()}
_STATUS = re.compile(r".*? ERROR_CODE: (\d+), ERROR_MESSAGE: ")
_NOT_IMPLEMENTED = "9"


class _Reply(NamedTuple):
    fields: dict[str, Any]
    buffers: list[bytes]
    stdout: bytes
    """ONNX Runtime's output before the reply, such as a profile."""


class _NodeProcess:
    def __init__(self, thread_count: int) -> None:
        node = shutil.which("node")
        if not node:
            raise Missing(f"it cannot find node; install Node.js, and {_INSTALL_HINT}")
        script = os.path.join(os.path.dirname(__file__), "web.cjs")
        command = [node, script, _REPLY_PREFIX.decode(), str(os.getpid()), str(thread_count)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.released_ids: list[int] = []
        """The sessions that are no longer referenced, which the next load releases."""
        self.handshake = self.receive().fields
        if "error" in self.handshake:
            raise Missing(f"{self.handshake['error']}; {_INSTALL_HINT}")

    def call(self, fields: dict[str, Any], buffers: Sequence[bytes]) -> _Reply:
        """Send a request and return its reply. Raises the error that the reply reports."""
        self.send(fields, buffers)
        reply = self.receive()
        if "error" in reply.fields:
            raise _classify_error(reply.fields["error"])
        return reply

    def send(self, fields: dict[str, Any], buffers: Sequence[bytes]) -> None:
        assert self._process.stdin
        header = json.dumps(fields | {"sizes": [len(buffer) for buffer in buffers]}).encode()
        try:
            self._process.stdin.writelines([len(header).to_bytes(4, "little"), header, *buffers])
            self._process.stdin.flush()
        except OSError:
            self._exit_with_node_status()

    def receive(self) -> _Reply:
        stream, lines = self._process.stdout, []
        assert stream
        while not (line := stream.readline()).startswith(_REPLY_PREFIX):
            if not line:
                self._exit_with_node_status()
            lines.append(line)
        fields = json.loads(line[len(_REPLY_PREFIX) :])
        buffers = [stream.read(size) for size in fields["sizes"]]
        if sum(map(len, buffers)) < sum(fields["sizes"]):
            self._exit_with_node_status()
        return _Reply(fields, buffers, b"".join(lines))

    def _exit_with_node_status(self) -> NoReturn:
        """Exit with Node's status, so that its crash is the runtime's. The two share stderr."""
        status = self._process.wait()
        if status < 0:
            signal.raise_signal(-status)
        # Windows' exception codes take all 32 bits, and _exit takes a signed number.
        os._exit(status - (status >> 31 << 32) or 1)


@dataclass(eq=False)
class _Session:
    node: _NodeProcess
    id: int
    may_fold: bool
    is_profiling: bool
    """True until the first run, whose profile gives the `notes`."""
    notes: Sequence[str] = ()


class Web(Adapter):
    """The adapter for onnxruntime-web. `entries` are session configuration entries."""

    outline_if = ALWAYS
    repro_template = "web.py.jinja"
    thread_policy: ThreadPolicy

    def __init__(self, opt: str = "off", threads: str = "", **entries: str) -> None:
        settings.validate_opt_level(opt)
        settings.validate_entry_keys(entries)
        self._opt, self._entries = opt, settings.add_default_entries(opt, entries)
        self.thread_policy, self._session_ids = ThreadPolicy(threads), itertools.count()
        # The thread count is fixed when the WebAssembly module starts, so each count has a process.
        self._nodes: dict[int, _NodeProcess] = {}
        self._handshake = self._get_node(self.thread_policy.requested_count or 1).handshake

    def _get_node(self, thread_count: int) -> _NodeProcess:
        if thread_count not in self._nodes:
            self._nodes[thread_count] = _NodeProcess(thread_count)
        return self._nodes[thread_count]

    def describe(self) -> dict[str, str]:
        return {
            "version": f"onnxruntime-web {self._handshake['version']}",
            "device": f"WebAssembly in Node {self._handshake['node']}",
            "opt": self._opt,
        } | strip_directories(self._entries)

    def requirements(self) -> list[str]:
        return [f"npm:onnxruntime-web@{self._handshake['version']}"]

    def keeps_no_state(self) -> bool:
        return True

    def load(self, job: Job) -> _Session:
        with errors.require_optimized_support(self._opt, lambda: self._run_unoptimized(job)):
            return self._load_at_level(job, self._opt)

    def run_session(self, session: _Session, job: Job) -> Answer:
        with errors.require_optimized_support(self._opt, lambda: self._run_unoptimized(job)):
            return _run_session(session, job)

    def _run_unoptimized(self, job: Job) -> Answer:
        return _run_session(self._load_at_level(job, "off"), job)

    def _load_at_level(self, job: Job, opt: str) -> _Session:
        assert job.outline
        may_fold = opt != "off" and not job.inputs and bool(job.outline.get_tested_nodes())
        # Only the profile records which kernels ran.
        is_profiling = may_fold or job.outline.has_type(_ONNX_TYPES["float16"])
        node = self._get_node(self.thread_policy.get_count(job))
        options = {
            "executionProviders": ["wasm"],
            "graphOptimizationLevel": "disabled" if opt == "off" else opt,
            "logSeverityLevel": 4,
            "enableProfiling": is_profiling,
            "extra": self._entries,
        }
        session = _Session(node, next(self._session_ids), may_fold, is_profiling)
        released_ids = [node.released_ids.pop() for _ in range(len(node.released_ids))]
        node.call({"id": session.id, "options": options, "released": released_ids}, [job.model])
        weakref.finalize(session, node.released_ids.append, session.id)
        return session


def _run_session(session: _Session, job: Job) -> Answer:
    inputs = [
        {"name": name, "type": TYPE_NAMES.get(tensor.type), "dims": tensor.shape} for name, tensor in job.inputs.items()
    ]
    request = {"id": session.id, "inputs": inputs, "endsProfiling": session.is_profiling}
    fields, buffers, profile = session.node.call(request, [tensor.data for tensor in job.inputs.values()])
    if session.is_profiling:
        notes = [WIDENED_FLOAT16_NOTE] if settings.INSERTED_CAST in profile else []
        if session.may_fold and b"_kernel_time" not in profile:
            notes.append(FOLDED_NOTE)
        session.is_profiling, session.notes = False, notes
    return Answer(list(map(_to_tensor, fields["outputs"], buffers)), notes=session.notes)


def _to_tensor(output: dict[str, Any], data: bytes) -> Tensor:
    return Tensor(_ONNX_TYPES[output["type"]], tuple(output["dims"]), data)


def _classify_error(message: str) -> Exception:
    status = _STATUS.match(message)
    error = errors.classify_ort_error(Exception(message[status.end() :] if status else message))
    return Unsupported(str(error)) if status and status[1] == _NOT_IMPLEMENTED else error
