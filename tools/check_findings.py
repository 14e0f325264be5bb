"""Run the reproducers of reports/findings.md, and check that each still reproduces its bug.

A bug is confirmed when its runtime has the stated verdict and its comparison runtime passes. Exit
status: 0 if all are confirmed, 1 if one is not, 2 if a runtime is missing or nothing matches.
"""

import argparse
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import reproducers

import onnx_crosscheck

NON_RUNTIME_BLAMES = ("test", "unspecified", "rounding")


def get_rejection_reason(reproducer, rows):
    """Return the reason why `rows` do not confirm `reproducer`, or None if they do."""
    by_runtime = {row.runtime: row for row in rows}
    row, comparison = by_runtime[reproducer.runtime], by_runtime[reproducer.witness]
    if comparison.verdict not in ("pass", "agree"):
        return f"{comparison.runtime} (comparison) gives {comparison.verdict}: {comparison.detail}"
    if row.verdict != reproducer.verdict or reproducer.says not in row.detail:
        return f"{reproducer.runtime} gives {row.verdict}: {row.detail}"
    if reproducer.kind != "open" and row.blame in NON_RUNTIME_BLAMES:
        return f"the blame is {row.blame}"
    if reproducer.runtime.endswith("opt=all") and row.blame != "optimizer":
        return "it fails with optimisation off too"
    return None


def check_reproducers(selected, directory):
    """Write `selected` to `directory`, run them, and yield each with its rejection reason."""
    for runtimes, group in groupby(sorted(selected, key=_get_runtimes), _get_runtimes):
        with onnx_crosscheck.Checker(runtimes) as checker:
            for reproducer in group:
                reproducers.write_reproducer(reproducer, directory / reproducer.name)
                [case] = onnx_crosscheck.load(directory / reproducer.name)
                yield reproducer, get_rejection_reason(reproducer, checker.check(case))


def _get_runtimes(reproducer):
    return [reproducer.runtime, reproducer.witness]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only those with TEXT in their name")
    parser.add_argument("-o", type=Path, metavar="DIR", help="keep them in DIR as ONNX tests")
    options = parser.parse_args(argv)
    selected = [reproducer for reproducer in reproducers.read_reproducers() if options.k in reproducer.name]
    if not selected:
        parser.error(f"no reproducer has {options.k!r} in its name")
    confirmed_count = 0
    with tempfile.TemporaryDirectory() as directory:
        try:
            for reproducer, reason in check_reproducers(selected, options.o or Path(directory)):
                confirmed_count += not reason
                status = f"NOT CONFIRMED, {reason}" if reason else reproducer.verdict
                print(f"{reproducer.name}: {status}")
        except onnx_crosscheck.CannotRun as error:
            parser.exit(2, f"{error}\n")
    print(f"{confirmed_count} of {len(selected)} confirmed")
    return int(confirmed_count < len(selected))


if __name__ == "__main__":
    sys.exit(main())
