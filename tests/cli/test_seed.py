"""`--seed` applies to each generated suite without a `seed=` option."""

import re
import shlex
import subprocess
import sys

import pytest

import onnx_crosscheck
from onnx_crosscheck import CannotRun, read_results
from onnx_crosscheck.report import rerun
from onnx_crosscheck.results.merge import merge_results
from onnx_crosscheck.shrink import shrink, shrink_results
from support import run_cli

SUITE = "suite:ops,cases=4"


def load_cases(path, **options):
    return [(case.id, case.source, case.model) for case in onnx_crosscheck.load(path, **options)]


def get_case_ids(seed):
    return sorted(case_id for case_id, _, _ in load_cases(f"{SUITE},seed={seed}"))


def test_the_option_equals_the_suites_own_seed_and_does_not_override_it():
    assert load_cases(SUITE, seed=7) == load_cases(f"{SUITE},seed=7") != load_cases(SUITE)
    assert load_cases(f"{SUITE},seed=0", seed=7) == load_cases(f"{SUITE},seed=0")
    with pytest.raises(CannotRun, match="share cases"):
        load_cases([SUITE, "suite:ops,seed=7"], seed=7)
    with pytest.raises(CannotRun, match='integer or "random"'):
        load_cases(SUITE, seed="any")


def test_a_random_seed_is_printed_recorded_and_resumed(tmp_path):
    arguments = "run", SUITE, "--seed", "random", "-r", "oracle", "-j", 1, "-o", tmp_path
    seed = int(re.match(r"Seed: (\d+)\n", run_cli(*arguments).stdout)[1])
    results = read_results(tmp_path)
    assert results.header.settings["target"] == {"seed": seed}
    assert [row.case for row in results.rows] == get_case_ids(seed)
    assert f"seed {seed}" in (tmp_path / "report.md").read_text()

    results.header.complete = False
    results.write(tmp_path / "results.jsonl")
    assert "Resumed: 3 cases" in run_cli(*arguments, "--resume").stdout
    assert read_results(tmp_path).rows == results.rows
    assert load_cases(SUITE, seed="random") != load_cases(SUITE, seed="random")


def test_shards_accept_integer_seed_and_reject_random_seed():
    shards = [onnx_crosscheck.run(SUITE, ["oracle"], seed=7, shard=(i, 2), jobs=1) for i in (1, 2)]
    merged = merge_results(shards)
    assert merged.header.complete and [row.case for row in merged.rows] == get_case_ids(7)
    with pytest.raises(CannotRun, match="every shard the same number"):
        onnx_crosscheck.run(SUITE, seed="random", shard=(1, 2))


def test_a_failure_can_be_rerun_exported_and_shrunk(scripted, tmp_path):
    suite, runtime = "suite:ops,cases=300", f"{scripted},always=raise"
    options = {"seed": 7, "keyword": "Neg-", "jobs": 1}
    results = onnx_crosscheck.run(suite, [runtime], output=tmp_path / "first", **options)
    row = results.rows[0]
    assert row.case.startswith("ops,seed=7::Neg-")
    run_cli(*shlex.split(rerun.format_commands(row, results.header)["rerun"])[1:], "-o", tmp_path / "second")
    assert [rerun_row.case for rerun_row in read_results(tmp_path / "second").rows] == [row.case]
    onnx_crosscheck.convert(suite, tmp_path / "export", **options)
    assert row.case in [case.id for case in onnx_crosscheck.load(tmp_path / "export")]
    assert shrink_results(tmp_path / "first", tmp_path / "findings", jobs=1)[0].shrunk
    assert "Neg" in shrink(suite, None, runtime, tmp_path / "one", seed=7, cases=row.case).title


@pytest.mark.parametrize("options", [["--crosscheck-seed=7"], ["--crosscheck-seed=random", "-n2"]])
def test_pytest_collects_the_cases_of_the_seed(options, tmp_path):
    arguments = "-rp", "--crosscheck", SUITE, "--crosscheck-runtime=oracle", *options
    command = [sys.executable, "-m", "pytest", *arguments]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    seed = re.search(r"crosscheck seed: (\d+)", output)[1]
    assert output.count(f"PASSED {SUITE},seed={seed}::") == 4, output
