"""Suites named as `suite:NAME[,key=value]...`. The main process runs this, so it needs no numpy."""

import functools
import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx_cases.case import LazyCase
from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.source import Source

PREFIX = "suite:"
_MAX_CASES = 10_000_000
# A generated case takes about as long as this many bytes of a test file.
_COST_PER_CASE = 2_000


class Suite(NamedTuple):
    """The description and the option names of a named suite."""

    description: str
    options: tuple[str, ...] = ()
    default_cost: int = 50_000 * _COST_PER_CASE
    """For a generated suite: the cost of all its cases, and of each one."""
    cost_per_case: int = _COST_PER_CASE


SUITES = {
    "ops": Suite("generated: one node, for each operator, version and type", ("seed", "cases")),
    "graphs": Suite("generated: a few nodes, aimed at optimisers", ("seed", "cases")),
    "large": Suite("generated: one node at production sizes", ("seed", "cases", "huge"), 300_000_000, 40_000),
    "sessions": Suite("generated: one loaded model, run on a sequence of inputs and shapes", ("seed", "cases")),
    "contrib": Suite("generated: one node, for ONNX Runtime's com.microsoft operators", ("seed", "cases")),
    "ml": Suite("generated: one node, for ai.onnx.ml and the operators that converters add", ("seed", "cases")),
    "onnx-node": Suite("the node tests of the installed onnx"),
    "webnn": Suite("webnn/ of web-platform-tests, fetched with git", ("repo", "ref")),
    "tosa": Suite("Arm's conformance suite, from Arm's generator", ("version", "op")),
}


def is_suite(path: str) -> bool:
    """Return whether `path` names a suite instead of a file."""
    return path.startswith(PREFIX)


def is_generated(path: str) -> bool:
    """Return whether `path` names a generated suite."""
    suite = is_suite(path) and SUITES.get(path.removeprefix(PREFIX).partition(",")[0])
    return bool(suite and "seed" in suite.options)


def apply_seed(path: str, seed: int) -> str:
    """Append `seed` to `path` if it is a generated suite without one. The default seed is 0."""
    return f"{path},seed={seed}" if seed and lacks_seed(path) else path


def lacks_seed(path: str) -> bool:
    """Return whether `path` names a generated suite without a `seed` option."""
    return is_generated(path) and ",seed=" not in path


def get_baseline_key(path: str) -> str:
    """Return the key of the source `path` in a baseline. A suite's key omits `repo` and `ref`."""
    if not is_suite(path):
        return os.path.abspath(path)
    name, *settings = path.split(",")
    return ",".join([name, *sorted(s for s in settings if not s.startswith(("repo=", "ref=")))])


def parse_spec(spec: str) -> tuple[str, dict[str, str]]:
    """Return the name and options in the suite `spec`, or raise InvalidTestError."""
    name, *settings = spec.removeprefix(PREFIX).split(",")
    if name not in SUITES:
        raise InvalidTestError(f"{spec}: there is no such suite; there are {', '.join(SUITES)}")
    options = {key: value for key, _, value in (setting.partition("=") for setting in settings)}
    if options.keys() - SUITES[name].options or len(options) < len(settings) or "" in options.values():
        usage = ", ".join(f"{key}=..." for key in SUITES[name].options) or "no options"
        raise InvalidTestError(f"{spec}: {PREFIX}{name} takes {usage}, each at most once")
    return name, options


@dataclass
class GeneratedSource(Source):
    """A source whose cases are generated from `seed`."""

    is_cheap_to_list = True
    suite: str = ""
    seed: int = 0
    case_count: int | None = None
    flags: tuple[str, ...] = ()
    """The suite's own options that are 1. Each is a keyword of its `list_families`."""

    def read(self, options: ConversionOptions) -> Sequence[LazyCase]:
        return _list_generated_cases(self.suite, self.seed, self.case_count, self.key, self.name, self.flags)


@functools.lru_cache(maxsize=2)
def _list_generated_cases(
    suite: str, seed: int, case_count: int | None, key: str, name: str, flags: tuple[str, ...]
) -> Sequence[LazyCase]:
    from onnx_cases.generate.suite import list_entries

    families = importlib.import_module(f"onnx_cases.generate.{suite}").list_families(**dict.fromkeys(flags, True))
    return list_entries(list(families), case_count, seed, key, name, suite)


def make_generated_source(spec: str) -> Source:
    """Validate `spec`, which names a generated suite, and return its source."""
    name, options = parse_spec(spec)
    for key, value in options.items():
        minimum, maximum = (1, _MAX_CASES) if key == "cases" else (0, 2**63 if key == "seed" else 1)
        if not (value.isdecimal() and len(value) < 20 and minimum <= int(value) <= maximum):
            raise InvalidTestError(f"{spec}: {key} must be an integer from {minimum} to {maximum:,}")
    seed, case_count = (int(options.get("seed", 0)), int(options["cases"]) if "cases" in options else None)
    # Each seed generates different cases, so their ids must differ in a baseline.
    key = f"{name},seed={seed}" if seed else name
    cost = case_count * SUITES[name].cost_per_case if case_count else SUITES[name].default_cost
    flags = tuple(option for option, value in options.items() if option not in ("seed", "cases") and int(value))
    return GeneratedSource(spec, key, cost, 0, True, name, seed, case_count, flags)
