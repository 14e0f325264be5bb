"""The argument parser. Commands are imported after parsing, so that `--help` starts quickly."""

import argparse
import contextlib
import dataclasses
import os
import sys
from collections.abc import Sequence

from onnx_cases import limits
from onnx_crosscheck import system
from onnx_crosscheck.errors import CannotRun
from onnx_crosscheck.schedule import prestart
from onnx_crosscheck.version import __version__

_RUNTIME_HELP = (
    "NAME[:key=value,...], such as ort-cpu, ort-cuda, ort-cpu:opt=all or reference; "
    "`onnx-crosscheck runtimes` lists them"
)


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def parse_seed(text: str) -> int | str:
    """Parse `text` as a non-negative integer or "random"."""
    if not (text.isdecimal() or text == "random"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a non-negative integer nor `random`")
    return text if text == "random" else int(text)


def _parse_dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N")
    return name, int(size)


def _parse_timeout(text: str) -> float:
    try:
        if 0 < float(text) <= 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(index), int(count)


def _add_test_arguments(command: argparse.ArgumentParser, nargs: int | str = "+") -> None:
    help_text = "a test, a model, a directory of them, or suite:NAME (see `onnx-crosscheck suites`)"
    command.add_argument("paths", nargs=nargs, metavar="PATH", help=help_text)
    add_argument = command.add_argument_group("case selection (each may be repeated)").add_argument
    for option, name, metavar, help_text in (
        ("-k", "keyword", "TEXT", "cases with TEXT in their name or id"),
        ("--op", "operators", "NAME", "cases of this operator"),
        ("--type", "types", "NAME", "cases in this type, such as float16"),
        ("--exclude", "exclude", "TEXT", "skip cases with TEXT in their name or id"),
        ("--case", "cases", "ID", "the case with exactly this id"),
    ):
        add_argument(option, dest=name, action="append", metavar=metavar, help=help_text)
    add_argument = command.add_argument_group("converted tests").add_argument
    add_argument("--opset", type=_parse_count, metavar="N", help="the opset of their models, 13 or later")
    add_argument("--dynamic", action="store_true", help="make their input dimensions dynamic")
    add_argument = command.add_argument_group("standalone models").add_argument
    add_argument(
        "--inputs", action="append", metavar="FILE.npz",
        help="one set of their inputs, by name (may be repeated)",
    )  # fmt: skip
    add_argument(
        "--dim", dest="dims", type=_parse_dimension, action="append", metavar="NAME=N",
        help="the size of a dynamic dimension",
    )  # fmt: skip
    help_text = "for synthesized inputs, and generated suites without a seed (default 0)"
    command.add_argument("--seed", type=parse_seed, metavar="N|random", help=help_text)
    group = command.add_argument_group("input limits (a test that exceeds one is invalid)")
    for limit in dataclasses.fields(limits.Limits):
        option = f"--{limit.name.replace('_', '-')}"
        group.add_argument(option, type=_parse_count, default=limit.default, metavar="N", help="default %(default)s")


def _add_output_argument(command: argparse.ArgumentParser, default: str | None = None) -> None:
    help_text = f"output directory (default {default})" if default else "output directory"
    command.add_argument("-o", "--output", metavar="DIR", default=default, required=not default, help=help_text)


def _add_jobs_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("-j", "--jobs", type=_parse_count, metavar="N", help="worker count (default: all cores)")


def _add_timeout_argument(command: argparse.ArgumentParser, help_text: str) -> None:
    command.add_argument("--timeout", type=_parse_timeout, metavar="SECONDS", help=help_text)


def _add_repeat_argument(command: argparse.ArgumentParser) -> None:
    help_text = "runs of each input set in one session (default: by the cost of a case that can race, or 1)"
    command.add_argument("--repeat", type=_parse_count, metavar="N", help=help_text)


def _add_gate_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--strict", action="store_true", help="also fail on unsupported and on blame test")
    command.add_argument("--baseline", metavar="FILE", help="fail only on regressions from FILE")
    command.add_argument("--update-baseline", action="store_true", help="write these results into the baseline")


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx-crosscheck",
        description="Find discrepancies in ONNX runtimes with conformance suites, generated tests and your own models.",
        epilog="Exit status: 0 no failures, 1 at least one failure, 2 the command could not run.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=description, description=description)

    run = add_command("run", "run tests and models on runtimes and report the discrepancies")
    _add_test_arguments(run)
    run.add_argument(
        "-r", "--runtime", dest="runtimes", action="append", default=[], metavar="RUNTIME",
        help=f"{_RUNTIME_HELP} (default: ort-cpu, and ort-cuda if available, both with opt=auto)",
    )  # fmt: skip
    _add_output_argument(run, "crosscheck-report")
    _add_jobs_argument(run)
    _add_timeout_argument(run, "per case and runtime (default 60, or 600 for a full model)")
    _add_repeat_argument(run)
    _add_gate_arguments(run)
    run.add_argument("--resume", action="store_true", help="finish the interrupted run in DIR")
    run.add_argument("--shard", type=_parse_shard, metavar="I/N", help="run shard I of N, from 1")
    run.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    convert = add_command("convert", "export each test as a directory with model.onnx and its data")
    _add_test_arguments(convert)
    _add_output_argument(convert)
    _add_jobs_argument(convert)

    report = add_command("report", "render results again, merging several into one")
    report.add_argument("results", nargs="+", metavar="RESULTS", help="results.jsonl, or its directory")
    _add_output_argument(report, "crosscheck-report")
    _add_gate_arguments(report)

    diff = add_command("diff", "show the regressions and fixes between two results")
    diff.add_argument("old", metavar="OLD")
    diff.add_argument("new", metavar="NEW")

    shrink = add_command("shrink", "write a reproducer and an issue for a case, or each finding of a run")
    _add_test_arguments(shrink, nargs=1)
    help_text = f"{_RUNTIME_HELP} (default: ort-cpu with opt=auto, or all in PATH if that is results)"
    shrink.add_argument("-r", "--runtime", metavar="RUNTIME", help=help_text)
    _add_output_argument(shrink)
    _add_jobs_argument(shrink)
    _add_timeout_argument(shrink, "per candidate model (default: that of the results, or 60)")
    _add_repeat_argument(shrink)

    suites = add_command("suites", "list the named suites, and the contents of the cache")
    suites.add_argument("--clear", nargs="*", metavar="NAME", help="remove these suites from the cache, or all")
    add_command("runtimes", "list the runtimes, and whether each is available")
    add_command("ops", "list the operators that can be converted")
    return parser


def main(argv: Sequence[str]) -> int:
    """Run the command in `argv` and return its exit status."""
    arguments = _make_parser().parse_args(argv)
    system.initialize_main_process()
    if arguments.command in ("run", "convert", "report"):
        paths = arguments.results if arguments.command == "report" else arguments.paths
        paths[:] = [path for pattern in paths for path in system.expand_path_argument(pattern)]
    if arguments.command in ("run", "convert") and not getattr(arguments, "scheduler", None):
        # Any failure here happens again in the run, which reports it.
        with contextlib.suppress(Exception):
            prestart.start_workers(1 if arguments.jobs == 1 or os.path.isfile(arguments.paths[0]) else 2)
    for stream in sys.stdout, sys.stderr:
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(encoding=system.OUTPUT_ENCODING, errors="backslashreplace")
    from onnx_crosscheck.cli import commands

    try:
        status: int = getattr(commands, f"handle_{arguments.command}")(arguments)
        sys.stdout.flush()
    except CannotRun as error:
        print(f"onnx-crosscheck: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        hint = "; finish the run with --resume" if arguments.command == "run" else ""
        print(f"onnx-crosscheck: interrupted{hint}", file=sys.stderr)
        return system.INTERRUPTED_STATUS
    except OSError as error:
        if system.is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return system.BROKEN_PIPE_STATUS
        print(f"onnx-crosscheck: {error}", file=sys.stderr)
        return 2
    return status
