"""Conformance tests as JavaScript."""

import math

import numpy as np
import pytest

import onnx_crosscheck
from onnx_cases.case import AccuracyRule
from onnx_cases.errors import NotATestError
from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.discover import discover_sources
from onnx_cases.webnn import script
from onnx_crosscheck.check.accuracy import compare_output
from webnn.graphs import load_cases

UTILS = """'use strict';
const device = new URLSearchParams(location.search).get('device');
const build = async () => { throw new Error('needs a browser'); };
const perElement = (graph, operands) => ({metricType: 'ULP', value: 10 * operands.y.shape[0]});
const unary = (name, data, dataType = 'float32') => {
  const tensor = {data, descriptor: {shape: [data.length], dataType}};
  const operators = [{name, arguments: [{input: 'x'}, , {options: {a: undefined}}], outputs: 'y'}];
  const graph = {inputs: {x: tensor}, operators, expectedOutputs: {y: tensor}};
  return {name: `${name} ${dataType}`, graph};
};
"""
SINGLE_TEST_REGISTRAR = "const webnn_conformance_test = (build, tolerance, test) => promise_test(build);"
TEST_LIST_REGISTRAR = "async function webnn_conformance_test(tests, build, tolerance) {}"


@pytest.fixture
def suite(tmp_path):
    """Return a function that writes a checkout with one test file and returns its cases."""

    def load_script(source, registrar=TEST_LIST_REGISTRAR):
        for directory in "resources", "conformance_tests":
            (tmp_path / directory).mkdir(exist_ok=True)
        if registrar:
            (tmp_path / "resources" / "utils.js").write_text(UTILS + registrar)
        header = "// META: script=../resources/utils.js\n'use strict';\n"
        (tmp_path / "conformance_tests" / "sample.https.any.js").write_text(header + source)
        return load_cases(tmp_path)

    return load_script


def make_registration(tests, tolerance="perElement"):
    return f"webnn_conformance_test({tests}, build, {tolerance});"


@pytest.mark.parametrize(
    ("registrar", "call"),
    [
        (TEST_LIST_REGISTRAR, make_registration("tests")),
        (SINGLE_TEST_REGISTRAR, "if (navigator.ml) tests.forEach(t => webnn_conformance_test(build, perElement, t));"),
    ],
)
def test_both_registration_signatures(suite, registrar, call):
    cases = suite("const tests = ['abs', 'relu'].map(n => unary(n, [1, 2, 3]));" + call, registrar)
    assert [case.name for case in cases] == ["abs float32", "relu float32"]
    assert [case.outputs[0].rule for case in cases] == [AccuracyRule("ulp", {"value": 30})] * 2


def test_numbers_are_serialized_exactly(suite):
    floats = "unary('identity', new Float32Array([NaN, -Infinity, -0, 2 ** -149, 1e30]))"
    integers = "unary('identity', [2n ** 63n - 1n, -(2 ** 63), -0], 'int64')"
    first, second = suite(make_registration(f"structuredClone([{floats}, {integers}])"))
    nan, infinity, zero, subnormal, large = first.inputs["x"].tolist()
    assert math.isnan(nan)
    assert (infinity, math.copysign(1, zero), subnormal) == (-math.inf, -1, 2**-149)
    assert large == pytest.approx(1e30)
    assert second.inputs["x"].tolist() == [2**63 - 1, -(2**63), 0]


def test_a_missing_tolerance_does_not_pass_everything(suite):
    tests = "[unary('exp', [0]), unary('abs', [0], 'int32')]"
    cases = suite(make_registration(tests, "() => ({metricType: 'ULP', value: undefined})"))
    assert [case.outputs[0].rule.params["value"] for case in cases] == [32, 0]


def test_a_tolerance_function_that_throws_invalidates_one_case(suite):
    function = "g => ({metricType: 'ULP', value: {abs: [1]}[g.operators[0].name][0]})"
    valid_case, invalid_case = suite(make_registration("[unary('abs', [1]), unary('neg', [0])]", function))
    assert valid_case.ruling is None
    assert "tolerance function: TypeError" in invalid_case.ruling.detail


def test_a_lone_surrogate_in_a_name_is_replaced(suite):
    (case,) = suite(make_registration("[{...unary('abs', [1]), name: 'a\\ud800'}]"))
    assert (case.name, case.ruling) == ("a\ufffd", None)


@pytest.mark.parametrize(("builder", "has_ruling"), [("buildGraphAndCompute", False), ("other", True)])
def test_only_legacy_suites_match_outputs_by_position(suite, builder, has_ruling):
    source = "const t = unary('abs', [1]); t.graph.operators[0].outputs = 'z';"
    source += make_registration("[t]")
    (case,) = suite(source, f"{TEST_LIST_REGISTRAR} const {builder} = build;")
    assert bool(case.ruling) == has_ruling


def test_other_scripts_are_skipped_without_evaluation(suite):
    assert suite("throw new Error('an API test'); promise_test(async () => {});") == []


def test_a_missing_utils_js_is_invalid(suite):
    (case,) = suite(make_registration("[]"), registrar=None)
    assert case.ruling.verdict == "invalid"
    assert "utils.js, which is missing" in case.ruling.detail


@pytest.mark.parametrize(
    ("source", "verdict", "message"),
    [
        ("const t = [{graph: {expectedOutputs: {", "invalid", "sample.https.any.js:3: SyntaxError"),
        ("const t = [{graph: {expectedOutputs: {}}}];", "unconvertible", "registers no table"),
        ("while (true);" + make_registration("[]"), "invalid", "timeout of 0.2 s"),
        ("'x'.repeat(1e8).split('');" + make_registration("[]"), "invalid", "limit of 16 MB"),
        ("(function f() { f(); })();" + make_registration("[]"), "invalid", "stack"),
        ("assert_true(1 > 2, 'order');" + make_registration("[]"), "invalid", ":3: Error: false is not true"),
        ("crosscheck = {};" + make_registration("[]"), "invalid", ":3: TypeError"),
        (make_registration("[unary('abs', [1])]", "() => { for (;;); }"), "invalid", "timeout of 0.1 s"),
        ("// META: script=../resources/../x.js\n" + make_registration("[]"), "invalid", "resolves outside"),
    ],
)
def test_a_failing_script_gives_one_row(suite, monkeypatch, source, verdict, message):
    monkeypatch.setattr(script, "SCRIPT_TIMEOUT", 0.2)
    monkeypatch.setattr(script, "TOLERANCE_TIMEOUT", 0.1)
    monkeypatch.setattr(script, "MAX_MEMORY_MB", 16)
    (case,) = suite(source)
    assert case.ruling.verdict == verdict
    assert message in case.ruling.detail


def test_the_engine_exposes_no_io_globals(suite):
    names = "['std', 'os', 'require', 'process', 'fetch', 'XMLHttpRequest', 'Worker']"
    (case,) = suite(make_registration(f"[unary('abs', {names}.map(name => Number(name in globalThis)))]"))
    assert not case.inputs["x"].any()


CHECKING_SCRIPT = """
const checkOutputs = async (context, builder, graph) => {
  const {result} = await buildAndExecuteGraph(context, builder, graph);
  graph.expectedOutputs.y.data.forEach((value, i) => assert_true(SAME(result.y[i], value)));
};
webnn_conformance_test([unary('identity', [-0, 1])], checkOutputs, perElement);
"""


@pytest.mark.parametrize(("comparison", "is_signed"), [("Object.is", True), ("((a, b) => a == b)", False)])
def test_the_sign_of_zero_is_compared_if_the_script_checks_it(suite, tmp_path, comparison, is_signed):
    upstream = f"{TEST_LIST_REGISTRAR} const buildAndExecuteGraph = build;"
    (case,) = suite(CHECKING_SCRIPT.replace("SAME", comparison), upstream)
    onnx_crosscheck.convert(tmp_path, tmp_path / "export")
    (exported,) = load_cases(tmp_path / "export")
    for output in case.outputs[0], exported.outputs[0]:
        assert compare_output(output, np.float32([-0.0, 1])) is None
        mismatch = compare_output(output, np.float32([0.0, 1]))
        assert (mismatch and mismatch.difference.symptom) == ("signed zero" if is_signed else None)


@pytest.mark.parametrize(
    ("array", "accessor"),
    [("Uint16Array", "new Float16Array(new Uint16Array([$&]).buffer)[0]"), ("Float16Array", "$&")],
)
def test_a_float16_signed_zero_check_is_detected_for_both_array_types(suite, array, accessor):
    source = CHECKING_SCRIPT.replace("SAME", "Object.is").replace("[-0, 1]", "[-0, 1], 'float16'")
    source = source.replace("result.y[i]", accessor.replace("$&", "result.y[i]"))
    (case,) = suite(source, f"{TEST_LIST_REGISTRAR} const TypedArrayDict = {{float16: {array}}};")
    assert case.outputs[0].rule.params["signed_zero"]


@pytest.mark.parametrize(
    ("name", "source", "reason"),
    [
        ("validation_tests/a.https.any.js", "check({expectedOutputs: 1});", "a validation test"),
        ("a.any.js", "// META: script=../resources/utils_validation.js\nf();", "a validation test"),
        ("a.any.js", "promise_test(() => run({expectedOutputs: {}}));", "an imperative script"),
        ("a.window.js", "test(() => {});", "an imperative script"),
    ],
)
def test_a_browser_test_is_skipped_with_its_reason(tmp_path, name, source, reason):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(source)
    (test_source,) = discover_sources([str(tmp_path)])
    with pytest.raises(NotATestError, match=f"{reason}, which tests a browser and not a runtime"):
        test_source.read(ConversionOptions())


@pytest.mark.parametrize("name", ["required_datatypes_ranks.json", "minimum_datatype_set.json"])
def test_the_suite_table_determines_the_level(suite, tmp_path, name):
    limit = '{"dataTypes": ["int8"], "rankRange": {"min": 1, "max": 1}}'
    (tmp_path / "resources").mkdir()
    table = f'// A comment.\n{{"abs": {{"input": {limit}, "output": {limit}}}}}'
    (tmp_path / "resources" / name).write_text(table)
    cases = suite(make_registration("[unary('abs', [1], 'int8'), unary('abs', [1]), unary('relu', [1])]"))
    assert [case.level for case in cases] == ["required", "optional", "optional"]
