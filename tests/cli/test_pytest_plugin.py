import shutil
import subprocess
import sys

import numpy as np
import onnx

from support import EXAMPLES, make_webnn_case, run_cli, write_webnn_file


def run_pytest(directory, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, arguments)]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


def test_crash_fails_one_item_and_baseline_makes_it_xfail(suite, scripted, tmp_path):
    path = suite("a", "segfault", "no-kernel", "b :: \0")
    options = ["--crosscheck", path.parent, "--crosscheck-runtime", scripted]
    assert "1 failed, 2 passed, 1 skipped" in run_pytest(tmp_path, *options).stdout
    run_cli("run", path, "-r", scripted, "-o", tmp_path / "out", "--baseline", tmp_path / "b", "--update-baseline")
    process = run_pytest(tmp_path, *options, "--crosscheck-baseline=b")
    assert "2 passed, 1 skipped, 1 xfailed" in process.stdout
    assert process.returncode == 0


def test_xdist_has_same_outcomes_and_fails_if_all_items_skip(suite, scripted, tmp_path):
    options = ["--numprocesses=2", f"--crosscheck-runtime={scripted}", "--crosscheck"]
    path = suite("a", "segfault", "no-kernel", "b")
    assert "1 failed, 2 passed, 1 skipped" in run_pytest(tmp_path, *options, path).stdout
    process = run_pytest(tmp_path, *options, f"{path}::no-kernel[scripted]")
    assert (process.returncode, "1 skipped" in process.stdout) == (1, True)


def test_selecting_only_a_skipped_item_fails_session(suite, scripted, tmp_path):
    path = suite("a", "no-kernel")
    process = run_pytest(tmp_path, "--crosscheck", f"{path}::no-kernel[scripted]", f"--crosscheck-runtime={scripted}")
    assert "1 skipped" in process.stdout
    assert process.returncode == 1


def test_directories_are_collected(tmp_path):
    process = run_pytest(tmp_path, "--crosscheck", EXAMPLES, "-v", "-v")
    assert process.returncode == 0
    assert "desc.json::" in process.stdout
    assert "1 xfailed" in process.stdout


def test_plugin_is_inactive_without_crosscheck_flag(suite, tmp_path):
    suite("a")
    (tmp_path / "test_idle.py").write_text(
        "import sys\n"
        "def test_idle():\n"
        "    assert 'onnx_crosscheck.pytest_plugin' in sys.modules\n"
        "    assert not {'onnx', 'onnx_cases', 'onnx_crosscheck.results.rows'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest(tmp_path).stdout


def test_help_and_the_parent_of_a_run_import_neither_onnx_nor_numpy(suite, tmp_path):
    for arguments in ["--help"], ["run", suite("a"), "-o", tmp_path / "out"]:
        command = [sys.executable, "-X", "importtime", "-m", "onnx_crosscheck", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = {line.rpartition("|")[2].strip() for line in lines.splitlines()}
        assert "argparse" in imported
        assert not imported & {"numpy", "onnx", "onnxruntime"}


def test_dangling_symlink_and_unknown_runtime_are_reported(suite, tmp_path):
    directory = suite("a").parent
    (directory / "gone.json").symlink_to("nowhere")
    process = run_pytest(tmp_path, "--crosscheck", directory)
    assert (process.returncode, "gone.json: No such file" in process.stdout) == (1, True)
    process = run_pytest(tmp_path, "--crosscheck", directory, "--crosscheck-runtime=none")
    assert process.stderr.startswith("ERROR: no runtime is named")


def test_python_tests_run_with_crosscheck_items(suite, tmp_path):
    shutil.copytree(EXAMPLES / "tosa/gather_2x3x2_i32", suite("a").parent / "gather")
    for path in "test_x.py", "suite/gather/test_y.py":
        (tmp_path / path).write_text("def test_mine(): assert 1 + 1 == 2")
    (tmp_path / "suite/package.json").write_text('{"name": "x"}')
    process = run_pytest(tmp_path, "--crosscheck", "suite", "test_x.py")
    assert (process.returncode, "4 passed" in process.stdout) == (0, True)
    assert "crosscheck skipped: suite/package.json\n" in process.stdout


def test_unconvertible_fails_its_item(tmp_path):
    path = write_webnn_file(tmp_path / "t.json", make_webnn_case("a", "nonesuch", [1], [1]))
    assert "1 failed" in run_pytest(tmp_path, "--crosscheck", path).stdout


def test_each_inputs_file_is_checked(tmp_path):
    graph = "g (int64[1] i) => (int64[1] y) <int64[2] w = {4, 5}> { y = Gather(w, i) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "valid.npz", i=[1])
    np.savez(tmp_path / "invalid.npz", i=[2])
    inputs = [f"--crosscheck-inputs={name}.npz" for name in ("valid", "invalid", "valid")]
    process = run_pytest(tmp_path, "--crosscheck", "model.onnx", "--crosscheck-runtime=ort-cpu", *inputs)
    assert (process.returncode, "in input set 2" in process.stdout) == (1, True)
