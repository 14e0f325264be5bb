"""Synthetic results for the report tests."""

import csv
import io
from types import SimpleNamespace
from xml.etree import ElementTree

from msgspec.structs import replace

from onnx_crosscheck.report import terminal, write_reports
from onnx_crosscheck.report.summary import Summary
from onnx_crosscheck.results.baseline import Baseline
from onnx_crosscheck.results.expected_failures import ExpectedFailure
from onnx_crosscheck.results.gate import evaluate_gate
from onnx_crosscheck.results.rows import Difference, Element, Header, Results, Row, Runtime

UNTRUSTED_TEXTS = [
    "<script>window.owned = 1</script>",
    '"><img src=x onerror="window.owned = 1"><!--',
    "a|b \\| c",
    "=1+1",
    " @SUM(A1)",
    "-rf",
    "../../escape",
    "\x1b[2J\x1b]0;title\x07\r\n\x00\x9b",
    "right\u202eto left \uffff",
    "🙂 名前",
    "```\n# head [link](https://example.com) **bold** _it_ ~~x~~ $x$ &amp; ]]>",
    "$(echo owned) `echo owned` it's {case} $& __proto__",
]


def make_row(name, verdict="pass", runtime="cpu", **fields):
    """Return a row for the case `name`, with `fields` overriding the defaults."""
    blame = "runtime" if verdict in ("mismatch", "error", "crash", "timeout") else None
    row = Row(
        f"ops.json::{name}", name, "suite/ops.json", "webnn", ["add"], runtime, verdict, blame,
        f"the verdict is {verdict}", "float32",
    )  # fmt: skip
    return replace(row, **fields)


def make_mismatch(name, symptom="value", **fields):
    """Return a `mismatch` row for the case `name`, whose difference has `symptom`."""
    difference = Difference(
        "y", symptom, "float32", [2, 3], "float32", [2, 3], differing=2, total=6, unit="ULP",
        worst=[Element([1, 2], "-1.5", "2.25", 17, 4), Element([0, 0], "1.0", "nan", None, 4)],
        errors=[(0, None, 4), (1, 0, 4), (2, 1, 4), (3, 0, None), (4, 0, 0), (5, 17, 4)],
    )  # fmt: skip
    graph = "input x: float[2,3]\ny = Add(x, x)\noutput y: float[2,3]"
    return make_row(name, "mismatch", **{"difference": difference, "graph": graph} | fields)


def make_results(*rows, **header):
    """Return complete, sorted results of `rows`, with `header` overriding the header's fields."""
    labels = dict.fromkeys(r.runtime for r in rows if r.runtime)
    facts = {"version": "engine 1.2", "device": "Abacus"}
    runtimes = [Runtime(label, f"ort-cpu:label={label}", facts) for label in labels]
    results = Results(replace(Header(1, {"onnx": "9.9"}, runtimes, complete=True), **header), [*rows])
    results.sort()
    return results


def make_baseline(**cases):
    """Return a baseline for `cpu` from `cases`, each passed as name=(verdict, reason)."""
    entries = {
        f"ops.json::{name}": ExpectedFailure(verdict, reason=reason) for name, (verdict, reason) in cases.items()
    }
    return Baseline({"cpu": entries})


def make_untrusted_results(text):
    """Return results and a baseline with `text` in every field that external input controls."""
    mismatch_row = make_mismatch(
        text, runtime=text, source=text, operators=[text], dtype=text, detail=text, notes=[text],
        providers=[text], others={text + "2": "pass"}, agrees_with=[text + "2"], graph=text,
    )  # fmt: skip
    mismatch_row.difference.output = mismatch_row.difference.unit = mismatch_row.difference.worst[0].actual = text
    unsupported_row = make_row("unsupported", "unsupported", text, operators=[text], detail=text)
    baseline = Baseline({text: {unsupported_row.case: ExpectedFailure("unsupported", reason=text)}})
    return make_results(mismatch_row, unsupported_row, dropped={text: text}, versions={text: text}), baseline


def make_large_results(count, mismatch_period=50):
    """Return results with `count` rows over 5 runtimes, 200 operators and 3 types."""
    rows = []
    for i in range(count):
        case, runtime = divmod(i, 5)
        fields = {
            "runtime": f"runtime{runtime}",
            "operators": [f"operator{case % 200}"],
            "dtype": ("float32", "float16", "int8")[case % 3],
        }
        name = f"operator{case % 200} on a tensor of some shape, number {case}"
        if i % mismatch_period == mismatch_period - 1:
            rows.append(make_mismatch(name, **fields))
        else:
            rows.append(make_row(name, "unsupported" if i % 11 == 0 else "pass", **fields))
    return make_results(*rows)


def render_reports(directory, results, baseline=None, strict=False):
    """Write the reports of `results` to `directory`, and return them with the terminal's."""
    gate = evaluate_gate(results, strict, baseline)
    write_reports(results, gate, directory)
    return read_reports(directory, terminal=terminal.render_terminal(Summary(results, gate)))


def read_reports(directory, **extra_reports):
    """Read the four report files in `directory` into a namespace, with `extra_reports` added."""
    table = (directory / "results.csv").read_bytes().decode()
    return SimpleNamespace(
        markdown=(directory / "report.md").read_text("utf-8"),
        html=(directory / "report.html").read_text("utf-8"),
        csv=list(csv.DictReader(io.StringIO(table, newline=""), strict=True)),
        junit=ElementTree.parse(directory / "junit.xml").getroot(),
        **extra_reports,
    )


def list_junit_failures(junit):
    """List the names of the failed test cases in the element `junit`."""
    return [case.get("name") for case in junit.iter("testcase") if case.find("failure") is not None]


SAMPLE_RESULTS = make_results(
    make_mismatch("broken", others={"gpu": "pass", "reference": "mismatch"}, agrees_with=["reference"]),
    make_row("broken", runtime="gpu"),
    make_mismatch("broken too"),
    make_row("half", dtype="float16", notes=["computed float16 in float32"]),
    make_row("old", "crash", operators=["div"]),
    make_row("repaired", operators=["div"]),
    make_row("int8", "unsupported", operators=["ABS"], suite="tosa", dtype="int8"),
)
SAMPLE_BASELINE = make_baseline(
    old=("crash", "see https://example.com/7."), repaired=("error", ""), int8=("unsupported", "later")
)
