"""Node's crash or hang is the runtime's, and Node never outlives its adapter."""

import contextlib
import functools
import http.server
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from onnx_crosscheck.process.runtime_process import RuntimeProcess, add_graph_summary
from onnx_crosscheck.runtimes import spec
from runtimes.jobs import ABS, get_output_values, get_start_error, make_job
from support import is_running, wait_until

ENDLESS_LOOP = make_job(
    """g (int64 n, bool go, float x) => (float y) {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c) w = Neg(v)
        }>
    }""",
    n=np.int64(2**62),
    go=np.bool_(True),
    x=np.float32(1),
)


@pytest.fixture
def runtime_process(runtime):
    runtime("ort-web")
    with contextlib.closing(RuntimeProcess(spec.parse_spec("ort-web"), 120)) as process:
        yield process


def find_node_process(job_result):
    children = psutil.Process(job_result.pid).children()
    return next(child for child in children if child.cmdline()[1].endswith("web.cjs"))


def test_a_trap_is_a_crash(runtime_process):
    graph = "g (int32 a, int32 b) => (int32 y) { y = Div(a, b) }"
    job_result = runtime_process(make_job(graph, a=np.int32(-(2**31)), b=np.int32(-1)))
    assert job_result.status == "crash"
    assert "WebAssembly trapped" in job_result.detail
    assert get_output_values(runtime_process(ABS)) == [[1, 2]]


def test_a_killed_node_process_is_a_crash(runtime_process):
    find_node_process(runtime_process(ABS)).kill()
    assert runtime_process(ABS).status == "crash"


def test_a_hung_node_process_exits_when_its_adapter_is_killed(runtime_process):
    job_result = runtime_process(ABS)
    adapter, node = psutil.Process(job_result.pid), find_node_process(job_result)
    # Send the job directly, since RuntimeProcess would kill the whole process group.
    runtime_process.launch().channel.send([add_graph_summary(ENDLESS_LOOP)])
    min_cpu_seconds = node.cpu_times().user + 0.3
    wait_until(lambda: node.cpu_times().user > min_cpu_seconds, 30)

    adapter.kill()
    adapter.wait()

    wait_until(lambda: not is_running(node), 30)


def test_a_hang_is_a_timeout(runtime_process):
    runtime_process(ABS)
    runtime_process.timeout = 0.3
    assert runtime_process(ENDLESS_LOOP).status == "timeout"


def test_the_package_is_resolved_from_the_working_directory(runtime, tmp_path, monkeypatch):
    runtime("ort-web")
    monkeypatch.delenv("NODE_PATH", raising=False)
    package = tmp_path / "node_modules" / "onnxruntime-web"
    package.mkdir(parents=True)
    (package / "index.js").touch()
    (package / "ort.min.js").write_text("throw new Error('loaded the local package')")
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    assert "loaded the local package; run `npm install onnxruntime-web`" in get_start_error("ort-web")


def list_browser_requests(browser, directory):
    """Return the files that `browser` fetches from `directory` to run a model by default."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    script = """async (model) => {
        const ort = await import("./ort.bundle.min.mjs");
        await ort.InferenceSession.create(new Uint8Array(model));
        return performance.getEntriesByType("resource").map((entry) => entry.name);
    }"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with browser.new_page() as page:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            urls = page.evaluate(script, list(ABS.model))
        server.shutdown()
    return [url.rpartition("/")[2] for url in urls]


def test_it_loads_the_binary_that_a_browser_loads(runtime_process, browser, tmp_path, monkeypatch):
    command = ["node", "--print", "require.resolve('onnxruntime-web')"]
    directory = Path(subprocess.check_output(command, text=True).strip()).parent
    requests = list_browser_requests(browser, directory)
    (binary,) = (name for name in requests if name.endswith(".wasm"))
    # A copy of the package that has no other binary.
    package = tmp_path / "node_modules" / "onnxruntime-web"
    (package / "dist").mkdir(parents=True)
    shutil.copy(directory.parent / "package.json", package)
    for path in directory / binary, *directory.glob("*.js"), *directory.glob("ort-wasm*.mjs"):
        shutil.copy(path, package / "dist")
    monkeypatch.chdir(tmp_path)
    assert get_output_values(runtime_process(ABS)) == [[1, 2]]


def test_it_shares_its_implementation_with_the_cpu_provider():
    web, cpu, tract = (spec.parse_spec(name).implementation_key for name in ("ort-web", "ort-cpu", "tract"))
    assert web == cpu != tract
