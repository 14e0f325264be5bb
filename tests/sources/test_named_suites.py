"""Suites that are built in the cache. `suite:webnn` is fetched from a local test repository."""

import os
import shlex
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import onnx_crosscheck
from onnx_cases import cache
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import ConversionOptions
from onnx_cases.onnx import suite as node_suite
from onnx_cases.sources.discover import discover_sources
from onnx_crosscheck.cli import suites
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.report import rerun
from onnx_crosscheck.results.baseline import read_baseline, update_baseline
from onnx_crosscheck.results.merge import merge_results
from onnx_crosscheck.results.reader import read_results
from onnx_crosscheck.results.rows import FORMAT, Header, Results, Row
from support import make_webnn_case, run_cli, write_webnn_file

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    return tmp_path / "cache"


def run_git(directory, *arguments):
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *identity, *arguments], cwd=directory, text=True).strip()


def commit_all(directory):
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-qm", "tests")
    return run_git(directory, "rev-parse", "HEAD")


@pytest.fixture
def repo(tmp_path):
    directory = tmp_path / "the repo"
    passing_case, failing_case = (
        make_webnn_case(name, "abs", [-1], [y]) for name, y in (("correct", 1), ("incorrect", 2))
    )
    write_webnn_file(directory / "webnn/a/abs.json", passing_case, failing_case)
    write_webnn_file(directory / "webnn/b/abs.json", passing_case)
    write_webnn_file(directory / "css/abs.json", failing_case)
    (directory / "webnn/README.md").write_text("notes")
    run_git(directory, "init", "-q")
    return SimpleNamespace(directory=directory, commit=commit_all(directory), suite=f"suite:webnn,repo={directory}")


def list_ids(*paths):
    return [entry.id for source in discover_sources(paths) for entry in source.list_cases(ConversionOptions())]


IDS = ["webnn/a/abs.json::correct", "webnn/a/abs.json::incorrect", "webnn/b/abs.json::correct"]


@needs_git
def test_a_run_records_the_suite_and_commit_and_can_be_rerun(repo, tmp_path):
    process = run_cli("run", repo.suite, "-r", "reference", "-j", 1, "-o", tmp_path / "out")
    results = read_results(tmp_path / "out")
    assert [(row.case, row.source) for row in results.rows] == [(i, repo.suite) for i in IDS]
    assert [row.verdict for row in results.rows] == ["pass", "mismatch", "pass"]
    assert results.header.versions[repo.suite] == f"commit {repo.commit}"
    assert list(results.header.passed_over_files) == ["webnn/README.md"]
    assert repo.commit in process.stdout and "step 2 of 2" in process.stderr

    repo.directory.rename(tmp_path / "moved")
    argv = shlex.split(rerun.format_commands(results.rows[1], results.header)["rerun"])
    rerun_process = run_cli(*argv[1:], "-j", 1, "-o", tmp_path / "again")
    assert [row.case for row in read_results(tmp_path / "again").rows] == [IDS[1]]
    assert rerun_process.stderr == ""


@needs_git
def test_only_the_webnn_directory_of_the_commit_is_cached(repo, root):
    run_git(repo.directory, "tag", "-am", "old", "old")
    (repo.directory / "webnn/b/abs.json").unlink()
    commit_all(repo.directory)
    assert list_ids(repo.suite) == IDS[:2]
    assert list_ids(f"{repo.suite},ref=old") == list_ids(f"{repo.suite},ref={repo.commit}") == IDS
    assert discover_sources([f"{repo.suite},ref=old"])[0].release == f"commit {repo.commit}"
    assert not {"css", ".git"} & {path.name for path in root.rglob("*")}
    with pytest.raises(InvalidTestError, match="share cases"):
        discover_sources([repo.suite, f"{repo.suite},ref=old"])


@needs_git
def test_another_machine_fetches_the_same_commit_into_its_own_cache(repo, tmp_path, monkeypatch):
    source = discover_sources([repo.suite])[1]
    suites.clear_cache([])
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "second"))
    assert [entry.convert().ruling for entry in source.read(ConversionOptions())] == [None, None]

    (repo.directory / "webnn/new.md").write_text("new")
    commit_all(repo.directory)
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "third"))
    (entry,) = source.read(ConversionOptions())
    assert f"the run uses commit {repo.commit}" in entry.convert().ruling.detail


@needs_git
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("{},ref=nowhere", "git fetch failed .*nowhere.* Check the network"),
        ("{}/missing", "git ls-remote failed .* or give the path of a copy"),
        ("{},ref=--upload-pack=touch made", "ref must be"),
        ("{},ref=HEAD:refs/heads/x", "ref must be"),
        ("--upload-pack=touch made", "git ls-remote failed"),
        ("ext::touch made", "git ls-remote failed"),
        ("https://name:word@example.invalid/wpt", "credential helper"),
    ],
)
def test_an_invalid_repo_or_ref_is_reported_and_leaves_no_files(options, message, repo, monkeypatch):
    monkeypatch.chdir(repo.directory)
    with pytest.raises(CannotRun, match=message):
        list(onnx_crosscheck.load(f"suite:webnn,repo={options.format(repo.directory)}"))
    assert not list(cache.list_entries()) and not list(repo.directory.parent.rglob("made"))


def test_the_error_for_missing_git_suggests_a_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InvalidTestError, match="Install git, or give the path of a copy"):
        discover_sources([f"suite:webnn,repo={tmp_path}"])


def write_test_file(directory):
    (directory / "test").write_text("12345")
    return "release 1"


def test_an_interrupted_build_is_never_used():
    def build_and_interrupt(directory):
        (directory / "half").write_text("")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.get_or_build("webnn", "x", build_and_interrupt)
    exiting_builder = "lambda path: ((path / 'half').touch(), os._exit(9))"
    code = f"import os; from onnx_cases import cache; cache.get_or_build('webnn', 'x', {exiting_builder})"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    cache_entry = cache.get_or_build("webnn", "x", write_test_file)
    assert os.listdir(cache_entry.directory) == ["test"] and not list(cache.get_root().rglob("half"))


def test_concurrent_runs_build_the_suite_once(monkeypatch):
    waiting_event, results = threading.Event(), []
    monkeypatch.setattr(cache, "print_progress", lambda text: waiting_event.set())
    second = threading.Thread(target=lambda: results.append(cache.get_or_build("webnn", "x", None)))

    def build_suite(directory):
        second.start()
        assert waiting_event.wait(30)
        return write_test_file(directory)

    first = cache.get_or_build("webnn", "x", build_suite)
    second.join()
    assert results == [first]


def test_clearing_removes_only_cache_entries(root):
    webnn, node = (cache.get_or_build(name, "x", write_test_file) for name in ("webnn", "onnx-node"))
    user_files = [root / "a.txt", root / "suites/mine/a.txt", root / "tosa/mine/a.txt"]
    result = root / "tosa" / ("a" * 64) / "output-0.npy"
    for path in *user_files, result:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(2000))
    assert "suite:webnn: 23 bytes, release 1" in suites.list_suites()
    assert "holds 2.0 kB" in suites.list_suites()
    with pytest.raises(CannotRun, match="no suite 'mine'"):
        suites.clear_cache(["mine"])
    suites.clear_cache(["suite:webnn"])
    assert not webnn.directory.exists() and node.directory.exists()
    assert run_cli("suites", "--clear").returncode == 0
    assert all(path.exists() for path in user_files)
    assert not (node.directory.exists() or result.exists())


def make_results(suite, *cases, release="commit 1"):
    rows = [Row(case, case, suite, "webnn", [], "ort-cpu", "pass", None, "") for case in cases]
    return Results(Header(FORMAT, {suite: release}, whole=[suite]), rows)


def test_a_baseline_detects_a_test_missing_from_another_commit(tmp_path, monkeypatch):
    path = tmp_path / "ci" / "known.toml"
    update_baseline(str(path), make_results("suite:webnn,repo=/here,ref=a", *IDS))
    assert '\n"suite:webnn" = [' in path.read_text()
    monkeypatch.chdir(tmp_path)
    manifest = read_baseline(path).manifest
    assert manifest.find_missing_cases(make_results("suite:webnn", *IDS)) == {}
    assert manifest.find_missing_cases(make_results("suite:webnn,ref=b", IDS[0])) == {"suite:webnn": IDS[1:]}


def test_results_of_two_commits_are_not_merged():
    webnn_results, node_results = (make_results("suite:webnn", "a"), make_results("suite:onnx-node", "b"))
    assert merge_results([webnn_results, node_results]).header.versions.keys() == {"suite:webnn", "suite:onnx-node"}
    with pytest.raises(CannotRun, match="both commit 1 and commit 2"):
        merge_results([webnn_results, make_results("suite:webnn", "b", release="commit 2")])


def test_a_node_test_is_written_with_its_tolerance_and_sequences(tmp_path):
    text = "g (seq(float[1]) s) => (float[2] y) { y = ConcatFromSequence<axis = 0>(s) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    data = [[np.float32([1]), np.float32([2])]], [np.float32([1, 2])]
    test = SimpleNamespace(name="test_x", model=model, data_sets=[data], rtol=0.25, atol=0.5)
    node_suite.write_test(test, tmp_path)
    (case,) = onnx_crosscheck.load(tmp_path)
    assert [x.tolist() for x in case.inputs.values()] == [[1], [2]]
    assert case.outputs[0].rule.params == {"rtol": 0.25, "atol": 0.5}
