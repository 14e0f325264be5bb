"""The generated suites are valid, reproducible and broad, and detect an incorrect runtime."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from onnx_cases.generate.op_generator import list_supported_versions
from onnx_cases.generate.op_generators import load_generators
from onnx_cases.limits import ConversionOptions
from onnx_cases.oracle.expected_outputs import compute_informative_fraction
from onnx_cases.sources import suite_registry
from onnx_crosscheck import CannotRun
from support import run_cli, run_rows

SUITE_PREFIXES = ["suite:ops,cases=1200,seed=5", "suite:graphs,cases=400,seed=5"]


@pytest.fixture(scope="module", params=SUITE_PREFIXES)
def cases(request):
    return list(onnx_crosscheck.load(request.param))


def list_case_names(suite):
    return [entry.name for entry in suite_registry.make_generated_source(suite).read(ConversionOptions())]


def hash_cases(cases):
    parts = ([case.model, *(repr(x.tolist()).encode() for x in case.inputs.values())] for case in cases)
    return hashlib.sha256(b"".join(part for case_parts in parts for part in case_parts)).hexdigest()


def test_every_case_is_valid_onnx_with_mostly_specified_outputs(cases):
    assert [case.name for case in cases if case.ruling] == []
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
    fractions = [np.mean([compute_informative_fraction(output) for output in case.outputs]) for case in cases]
    assert np.mean(fractions) > 0.9


def test_a_case_has_the_minimum_opset_and_ir_version(cases):
    for case in cases:
        model = onnx.ModelProto.FromString(case.model)
        opset = model.opset_import[0].version
        if case.suite == "ops" and len(model.graph.node) == 1:
            assert opset == max(7, int(case.name.split()[0].rpartition("-")[2]))
        assert opset >= (13 if case.suite == "graphs" else 7)
        min_ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        assert model.ir_version <= max(min_ir_version, 8 if model.functions else 4)


def test_a_case_can_be_generated_in_isolation(cases):
    last = cases[-1]
    source = f"suite:{last.suite},seed=5"
    assert hash_cases(onnx_crosscheck.load(source, cases=last.id)) == hash_cases([last])


def test_generation_is_deterministic_across_processes():
    suites = ["suite:ops,cases=250", "suite:graphs,cases=100"]
    code = (
        "import onnx_crosscheck, runpy, sys\n"
        "print(runpy.run_path(sys.argv[1])['hash_cases'](onnx_crosscheck.load(sys.argv[2:])))"
    )
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": paths}
    child_digest = subprocess.check_output([sys.executable, "-c", code, __file__, *suites], env=environment)
    assert child_digest.decode().strip() == hash_cases(onnx_crosscheck.load(suites))


def test_different_seeds_generate_different_cases_and_ids():
    first, second = (list(onnx_crosscheck.load(f"suite:ops,cases=5,seed={n}")) for n in (0, 1))
    assert hash_cases(first) != hash_cases(second)
    assert not {case.id for case in first} & {case.id for case in second}


def test_every_operator_has_a_generator():
    assert list_supported_versions("").keys() - load_generators().keys() == set()


def test_the_first_cases_cover_every_operator():
    count = len(load_generators())
    first = list_case_names(f"suite:ops,cases={count}")
    assert {name.partition("-")[0] for name in first} == set(load_generators())
    assert list_case_names("suite:ops,cases=3000")[:count] == first


@pytest.mark.parametrize("suite", ["suite:ops,cases=60", "suite:graphs,cases=30"])
def test_the_oracle_passes_and_an_off_by_one_runtime_fails(suite, scripted):
    rows = run_rows(suite, "oracle", f"{scripted},always=incorrect,batched=1", types="float32", jobs=1)
    assert {row.verdict for row in rows if row.runtime == "oracle"} == {"pass"}
    verdicts = [row.verdict for row in rows if row.runtime == "scripted" and row.verdict != "unsupported"]
    assert verdicts.count("pass") < len(verdicts) / 4


def test_an_exported_suite_has_the_same_verdicts(tmp_path):
    def get_verdicts(path):
        return {row.case: row.verdict for row in run_rows(path, "reference", jobs=1)}

    suite = "suite:ops,cases=200"
    assert onnx_crosscheck.convert(suite, tmp_path, jobs=1).cases == 200
    expected = get_verdicts(suite)
    assert get_verdicts(tmp_path) == expected
    assert {"pass", "mismatch"} <= set(expected.values())


def test_merged_shards_match_their_baseline(tmp_path):
    suite, baseline = "suite:graphs,cases=20", tmp_path / "known.toml"
    for shard in "12":
        process = run_cli("run", suite, "-r", "ort-cpu", "--shard", f"{shard}/2", "-o", tmp_path / shard)
        assert "Add opt=all" in process.stdout
    arguments = ["report", tmp_path / "1", tmp_path / "2", "-o", tmp_path / "all", "--baseline", baseline]
    assert run_cli(*arguments, "--update-baseline").returncode == 0
    assert len(onnx_crosscheck.read_results(tmp_path / "all").rows) == 20
    assert run_cli(*arguments).returncode == 0


def test_pytest_plugin_accepts_a_suite_name(tmp_path):
    command = [sys.executable, "-m", "pytest", "--crosscheck", "suite:ops,cases=3", "-v"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "suite:ops,cases=3::Abs-13 float32 #0[ort-cpu] PASSED" in output
    assert "3 passed" in output
    command[4] += "::Abs-13 float32 #0[ort-cpu]"
    assert "1 passed" in subprocess.check_output(command, cwd=tmp_path, text=True)


@pytest.mark.parametrize(
    "text", ["suite:op", "suite:ops,size=3", "suite:ops,cases=0", "suite:ops,seed=x", "suite:ops,"]
)
def test_an_invalid_suite_name_or_option_is_rejected(text):
    with pytest.raises(CannotRun, match="suite:"):
        run_rows(text)
