"""A model's own text must not change how a runtime's error is classified."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from onnx_crosscheck.runtimes.adapter import Answer, Failed, Job, Unsupported
from onnx_crosscheck.runtimes.arrays import from_array
from onnx_crosscheck.runtimes.echoed_text import format_error, run_ignoring_echoed_text
from onnx_crosscheck.runtimes.error_classification import classify_error_message, is_device_error, is_out_of_memory
from onnx_crosscheck.runtimes.model_strings import find_strings, replace_strings
from runtimes.jobs import RUNTIMES_WITHOUT_OPTIONS, make_floats, make_job

# Each matches a pattern of some adapter, or breaks the quoting that hides names from one.
AMBIGUOUS_TEXTS = [
    "unsupported", "not supported", "out of memory", "bad_alloc", "CUDA failure", "it's",
    "cudaErrorUnknown", "a' is not implemented 'b", "\nTraceback", ": NOT_IMPLEMENTED :",
    "No Op registered for Abs with domain_version of 1", "No conversion rule found", "TDim",
    "Unimplemented(Abs)", "input is variable", "unknown dtype", "cannot open shared object",
]  # fmt: skip


def make_node_job(op_type, inputs, node="n", tensor="x", graph="g", dimension="N", **attributes):
    names = [tensor, "k"][: len(inputs)]
    input_infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, inputs, strict=True)
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [dimension])
    nodes = [helper.make_node(op_type, names, ["y"], node, **attributes)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    model = helper.make_model(
        helper.make_graph(nodes, graph, input_infos, [output]), opset_imports=opsets, ir_version=10
    )
    return Job(model.SerializeToString(), dict(zip(names, map(from_array, inputs), strict=True)))


def make_failing_jobs(text):
    """Yield failing jobs that have `text` in each kind of string."""
    x = make_floats(1, 2)
    for names in {"node": text}, {"tensor": text, "graph": text, "dimension": text}:
        yield make_node_job("Add", [x, make_floats(1, 2, 3)], **names)
        yield make_node_job("Novel", [x], domain="local", **names)
    yield make_node_job("Pad", [x, np.int64([1, 1])], mode=text)
    yield make_node_job("Abs", [x], **{text: 1})
    yield make_node_job(text, [x])
    yield make_node_job("Cast", [np.array([text], object)], to=TensorProto.FLOAT)


@pytest.mark.parametrize("name", RUNTIMES_WITHOUT_OPTIONS)
def test_no_text_changes_the_status_on_any_runtime(runtime, name):
    runtime_process = runtime(name)
    expected = [runtime_process(job).status for job in make_failing_jobs("neutral")]
    assert {"error", "unsupported"} & set(expected)
    # IREE takes half a second for each job.
    for text in AMBIGUOUS_TEXTS[:1] if name == "iree" else AMBIGUOUS_TEXTS:
        assert [runtime_process(job).status for job in make_failing_jobs(text)] == expected, text


def test_the_detail_has_the_original_name(runtime):
    job_result = runtime("ort-cpu")(make_node_job("Add", [make_floats(1, 2), make_floats(1, 2, 3)], "unsupported"))
    assert job_result.status == "error"
    assert job_result.detail.startswith("Node (unsupported) Op (Add)")


@pytest.mark.parametrize("text", ["unsupported", "out of memory"])
@pytest.mark.parametrize("name", ["ort-cpu", "openvino", "tract"])
def test_no_path_changes_the_status(runtime, name, text, tmp_path):
    (tmp_path / text).mkdir()
    path = tmp_path / text / f"{text}.onnx"
    model = onnx.load_from_string(make_job("g () => (float[1] y) <float[1] k = {1}> { y = Abs(k) }").model)
    (weight,) = model.graph.initializer
    weight.ClearField("float_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=f"{text}.bin")
    invalid_job = make_node_job("Add", [make_floats(1, 2), make_floats(1, 2, 3)])
    for failing_job in Job(model.SerializeToString(), {}), invalid_job:
        path.write_bytes(failing_job.model)
        assert runtime(name)(failing_job._replace(model=b"", path=str(path))).status == "error"


def classify_echoed_message(message, name):
    """Classify `message`, in which a mock runtime echoes the node `name` for each {}."""

    def run(job):
        (node,) = onnx.load_from_string(job.model).graph.node
        raise classify_error_message(message.replace("{}", node.name))

    with pytest.raises((Failed, Unsupported)) as exc_info:
        run_ignoring_echoed_text(run, make_node_job("Abs", [make_floats(1)], name))
    assert str(exc_info.value) == message.replace("{}", name)
    if isinstance(exc_info.value, Unsupported):
        return "unsupported"
    neutral_message = getattr(exc_info.value, "neutral_message", format_error(exc_info.value))
    if is_device_error(neutral_message):
        return "device"
    return "memory" if is_out_of_memory(neutral_message) else "error"


WORDS = sorted({word for text in AMBIGUOUS_TEXTS for word in text.split()} | {"only", "device", "'", '"'})


@given(st.lists(st.sampled_from(AMBIGUOUS_TEXTS + WORDS), min_size=1, max_size=3).map(" ".join))
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("node {} failure: bad shape", "error"),
        ("'{}' and {} supported shapes differ", "error"),
        ("node '{}': unsupported type of '{}'", "unsupported"),
        ("this type is not supported", "unsupported"),
        ("node {}: CUDA failure 801: operation not supported", "device"),
        ("node {}: out of memory", "memory"),
    ],
)
def test_classification_ignores_echoed_names(message, expected, name):
    assert classify_echoed_message(message, name) == expected


@pytest.mark.parametrize(("name", "run_count"), [("/layer.0/Add_output_0", 1), ("unsupported", 2)])
def test_the_first_failure_is_reported_if_the_renamed_job_passes(name, run_count):
    jobs = []

    def run(job):
        jobs.append(job)
        if len(jobs) == 1:
            raise Failed("first run")
        return Answer([])

    with pytest.raises(Failed, match="first run"):
        run_ignoring_echoed_text(run, make_node_job("Abs", [make_floats(1)], name))
    assert len(jobs) == run_count


def test_a_malformed_model_keeps_its_error(runtime):
    assert runtime("ort-cpu")(Job(b"\x3a\x7funsupported", {})).status == "error"


def test_strings_are_replaced_in_subgraphs_and_functions():
    graph = """g (bool c, float[OLD] OLD1) => (float[OLD] y) {
        y = If(c) <then_branch = OLD2 () => (float[OLD] a) { [OLD3] a = local.OLD4(OLD1) },
            else_branch = e () => (float[1] b) <float[1] OLD5 = {1.5}> { b = Abs(OLD5) }> }
        <domain: "local", opset_import: ["": 21]>
        OLD4 (OLD6) => (z) { z = Gelu <approximate = "OLD7"> (OLD6) }"""
    model = memoryview(make_job(graph).model)
    assert len({text for _, text in find_strings(model) if b"OLD" in text}) == 8
    actual = replace_strings(model, lambda _, text: text.replace(b"OLD", b"NEW" * 50))
    assert actual == make_job(graph.replace("OLD", "NEW" * 50)).model
