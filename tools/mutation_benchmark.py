"""The fraction of planted kernel bugs that the default generated suites detect.

    python tools/mutation_benchmark.py [--seed N] [-k TEXT]

Each mutant runs the cases that have its operator, and stops at the first one that kills it: a mismatch or a
flaky result on a case in which the bug changed an output. The exit status is 1 if under 95% are killed.
"""

import argparse
import dataclasses
import functools
import itertools
import sys
from collections import Counter, defaultdict

from mutants.runtime import BUG_NOTE, MutantRuntime, load_mutants

from onnx_cases.limits import ConversionOptions
from onnx_cases.sources.suite_registry import make_generated_source
from onnx_crosscheck.check.case_execution import CaseExecution
from onnx_crosscheck.check.checker import Checker
from onnx_crosscheck.process.runtime_process import RuntimeProcess, RuntimeProcessPool
from onnx_crosscheck.runtimes.spec import parse_spec

MIN_KILL_RATE = 0.95
# By kind of bug, the suite that is most likely to kill it comes first.
SUITE_ORDERS = {
    "size-dependent": ("large", "sessions", "ops"),
    "intermittent": ("large", "sessions", "ops"),
    "stateful": ("sessions", "large", "ops"),
}


@functools.cache
def group_entries(suite, seed):
    """Return the entries of `suite` by operator. Those with several nodes are under the empty name."""
    groups = defaultdict(list)
    for entry in make_generated_source(f"suite:{suite},seed={seed}").read(ConversionOptions()):
        groups[entry.operator].append(entry)
    return groups


@functools.cache
def list_graph_cases(suite, seed):
    """Return the cases of `suite` that have several nodes. Only generating one reveals its operators."""
    return [entry.convert() for entry in group_entries(suite, seed)[""]]


def iter_cases(op_type, suite, seed, convert):
    """Yield the cases of `suite` that have `op_type`, those of one node first."""
    yield from map(convert, group_entries(suite, seed)[op_type])
    yield from (case for case in list_graph_cases(suite, seed) if op_type in case.operators)


def find_killing_case(mutant, seed, convert):
    """Return the first case that kills `mutant`, or None. `convert` maps an entry to its case."""
    adapter = f"{MutantRuntime.__module__}:{MutantRuntime.__name__}"
    runtime = dataclasses.replace(parse_spec("oracle"), name="mutant", adapter=adapter, options={"mutant": mutant.name})
    process_pool = RuntimeProcessPool(lambda spec: RuntimeProcess(spec, None, fork=True))
    with Checker([], process_pool=process_pool) as checker:
        for suite in SUITE_ORDERS[mutant.kind]:
            for case in iter_cases(mutant.op_type, suite, seed, convert):
                result = CaseExecution(checker.get_runner, case, is_serial=True).get_result(runtime)
                if (result.observed or result.verdict) == "mismatch" and BUG_NOTE in result.job_result.notes:
                    return case
                if result.is_failure:
                    print(f"ignored: {case.id} is {result.verdict}: {result.detail}", file=sys.stderr)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the suites")
    parser.add_argument("-k", action="append", metavar="TEXT", help="only the mutants whose name contains TEXT")
    arguments = parser.parse_args()
    mutants = [m for name, m in sorted(load_mutants().items()) if any(text in name for text in arguments.k or [""])]
    if not mutants:
        parser.error("no mutant matches -k")
    totals, kills = Counter(mutant.kind for mutant in mutants), Counter()
    for _, operator_mutants in itertools.groupby(mutants, lambda mutant: mutant.op_type):
        convert = functools.cache(lambda entry: entry.convert())
        for mutant in operator_mutants:
            case = find_killing_case(mutant, arguments.seed, convert)
            kills[mutant.kind] += case is not None
            print(f"killed   {mutant.name} [{case.id}]" if case else f"SURVIVED {mutant.name}", flush=True)
    for kind, total in totals.items():
        print(f"{kind}: {kills[kind]} of {total}")
    print(f"{kills.total()} of {len(mutants)} killed, in {len({mutant.op_type for mutant in mutants})} operators")
    return kills.total() < MIN_KILL_RATE * len(mutants)


if __name__ == "__main__":
    sys.exit(main())
