"""Production settings: threads, the memory planner, and which cases and reproducers get them."""

import json

import numpy as np
import psutil
import pytest

import onnx_crosscheck
from onnx_cases.onnx import export
from onnx_crosscheck.runtimes.adapter import ThreadPolicy
from onnx_crosscheck.runtimes.ort.cpu import Cpu
from onnx_crosscheck.shrink import shrink
from onnx_crosscheck.transforms import load_transform
from runtimes.jobs import ABS, RUNTIMES_WITHOUT_OPTIONS, get_output_values, get_start_error, make_job, make_model
from support import write_onnx_case

PRODUCTION_JOB = ABS._replace(is_production=True)
DYNAMIC_GRAPH = "g (float[N] x) => (float[N] y) { y = Neg(x) }"


@pytest.mark.parametrize(
    ("threads", "job", "thread_count", "plans_memory"),
    [
        ("", ABS, 1, False),
        ("", PRODUCTION_JOB, 2, True),
        ("1", PRODUCTION_JOB, 1, True),
        ("3", ABS, 3, False),
        ("3", PRODUCTION_JOB._replace(is_single_threaded=True), 1, True),
    ],
)
def test_an_ort_session_has_the_settings_of_its_job(threads, job, thread_count, plans_memory):
    options = Cpu(threads=threads).load(job).session_options
    assert options.intra_op_num_threads == thread_count
    assert options.enable_cpu_mem_arena == options.enable_mem_pattern == plans_memory


def test_a_forked_process_gets_its_threads_from_its_own_sessions(runtime):
    runtime_process = runtime("ort-cpu:threads=5")
    adapter_info = runtime_process.start()
    assert adapter_info.description["threads"] == "5" and not adapter_info.shares_sessions
    process = psutil.Process(runtime_process(ABS).pid)
    idle_thread_count = process.num_threads()
    runtime_process(ABS._replace(keeps_session=True))
    assert process.num_threads() == idle_thread_count + 4


@pytest.mark.parametrize("option", ["0", "-1", "two", "1.5", "٢", "1025"])
def test_an_invalid_thread_count_is_rejected(option):
    with pytest.raises(ValueError, match="threads must be an integer from 1 to 1024"):
        ThreadPolicy(option)


def test_a_runtime_without_threads_rejects_the_option():
    assert "cannot run a model on several threads" in get_start_error("oracle:threads=2")


@pytest.mark.parametrize("name", RUNTIMES_WITHOUT_OPTIONS)
def test_a_production_session_runs_several_shapes(runtime, name):
    runtime_process = runtime(name)
    for index, values in enumerate([[1, 2], [3, 4], [5, 6, 7], [8, 9]]):
        job = make_job(DYNAMIC_GRAPH, x=np.float32(values))
        job_result = runtime_process(job._replace(is_production=True, keeps_session=True, input_set=index))
        assert get_output_values(job_result) == [[-value for value in values]]


def test_type_promotion_keeps_the_settings():
    job = make_job("g (int16[1] x) => (int16[1] y) { y = Abs(x) }", x=np.int16([1]))._replace(is_production=True)
    widened, notes = load_transform("widen").apply(job, lambda query: b"Cast" in query.model)
    assert notes and widened.model != job.model and widened.is_production


def write_negation_case(directory, size):
    x = np.ones(size, np.float32)
    return write_onnx_case(directory, DYNAMIC_GRAPH, [x], [-x])


@pytest.mark.parametrize(("size", "expected"), [(2, False), (200, True)])
def test_a_test_directory_is_production_unless_tiny_and_so_is_its_export(size, expected, tmp_path):
    (case,) = onnx_crosscheck.load(write_negation_case(tmp_path / "test", size))
    (exported,) = onnx_crosscheck.load(export.write_directory(case, tmp_path / "export"))
    assert case.is_production == exported.is_production == expected


def test_a_standalone_model_is_production_in_an_export_without_the_field(tmp_path):
    (tmp_path / "model.onnx").write_bytes(make_model(DYNAMIC_GRAPH))
    (case,) = onnx_crosscheck.load(tmp_path / "model.onnx")
    export.write_directory(case, tmp_path / "export")
    record = json.loads((path := tmp_path / "export" / "case.json").read_text())
    assert record.pop("production") is True
    path.write_text(json.dumps(record))
    assert [case.is_production for case in onnx_crosscheck.load(tmp_path / "export")] == [True]


def test_a_reproducer_keeps_and_states_the_setting(scripted, tmp_path):
    directory, output = write_negation_case(tmp_path / "test", 200), tmp_path / "bug"
    shrink(directory, None, "scripted:always=incorrect,batched=1,needs=threads", output)
    issue = (output / "issue.md").read_text()
    assert "It needs threads: it passes on one thread." in issue and "threads: 2" in issue
    assert [case.is_production for case in onnx_crosscheck.load(output)] == [True]
