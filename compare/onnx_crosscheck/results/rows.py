"""Rows of results, and `results.jsonl`, from which every report is made."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypedDict

import msgspec
from msgspec import Struct

from onnx_crosscheck import atomic_write

FORMAT = 3
FILE_NAME = "results.jsonl"

type Verdict = Literal[
    "pass", "agree", "mismatch", "unsupported", "error", "crash", "timeout",
    "flaky", "unverified", "rejected", "accepted", "unconvertible", "invalid",
]  # fmt: skip
type Blame = Literal["test", "optimizer", "runtime", "unspecified", "rounding", "undecided"]
type Symptom = Literal["type", "shape", "nan", "infinity", "signed zero", "value"]

PASSING_VERDICTS: frozenset[Verdict] = frozenset(["pass", "agree", "rejected"])
UNCHECKED_VERDICTS: frozenset[Verdict] = frozenset(["unconvertible", "invalid", "error"])
"""On a row with no runtime, these mean that the test was not verified."""
DISCREPANCIES: frozenset[Verdict] = frozenset(["mismatch", "error", "crash", "timeout", "flaky", "accepted"])


class Element(Struct, gc=False):
    """One element of a mismatch. A null `error` is infinite.

    Values are text, since JSON has neither NaN nor 64-bit integers.
    """

    index: list[int]
    expected: str
    actual: str
    error: float | None
    allowed: float | None


class Difference(Struct, omit_defaults=True, gc=False):
    """How one output of a case differs."""

    output: str
    symptom: Symptom
    expected_type: str
    expected_shape: list[int]
    actual_type: str
    actual_shape: list[int]
    differing: int | None = None
    """Null where type or shape differ, and the values were not compared."""
    total: int = 0
    unit: str = ""
    """The unit of the errors, such as "ULP". Empty for an absolute difference."""
    worst: list[Element] = []
    """The elements with the largest ratio of error to tolerance, in descending order."""
    errors: list[tuple[int, float | None, float | None]] = []
    """(flat index, error, allowed) for the worst element of each of up to 64 equal segments."""


class NodeError(Struct, array_like=True, gc=False):
    """The error of one node of a full model. `index` is its position in execution order."""

    index: int
    name: str
    op_type: str
    error_ratio: float | None
    """The maximum ratio of error to tolerance when it runs in isolation. Null is infinite."""


class NodeLine(Struct, array_like=True, gc=False):
    """One node of a full model, as text for a report."""

    part: str
    """`before`, `fault` or `after`."""
    name: str
    text: str


class Profile(Struct, gc=False):
    """The per-node errors of a full model. Node indices are in execution order."""

    nodes: int
    errors: list[NodeError]
    at_fault: list[int]
    around: list[NodeLine]
    """The failing nodes and their neighbours."""


class Signature(Struct, omit_defaults=True, gc=False):
    """The identity of an error or a crash, independent of the wording of `Row.detail`."""

    text: str
    """For one case in two runs: `process_exit` and the message's stable words. Empty if unknown."""
    process_exit: str = ""
    """The signal or the exit status, if the process ended."""
    cause: str = ""
    """For two models: the trailing words of the message that do not depend on the model."""
    excerpt: str = ""
    """The message as it was written, from `cause` on."""


class Pattern(Struct, frozen=True, omit_defaults=True, gc=False):
    """The pattern of a case of `suite:graphs`."""

    name: str
    template: str = ""
    """For a pattern that exists for each operator: `name` with {} in place of the operator."""
    is_random: bool = False


class Row(Struct, omit_defaults=True, gc=False):
    """One case on one runtime, or with `runtime` None a verdict on the test itself."""

    case: str
    name: str
    source: str
    suite: str
    operators: list[str]
    runtime: str | None
    verdict: Verdict
    blame: Blame | None
    detail: str
    dtype: str = ""
    providers: list[str] = []
    notes: list[str] = []
    difference: Difference | None = None
    """The difference of the first mismatched output."""
    further: list[Difference] = []
    """The differences of the other mismatched outputs."""
    agrees_with: list[str] = []
    """On a discrepancy: the requested and comparison runtimes that produced the same outputs."""
    others: dict[str, Verdict] = {}
    """On a discrepancy: the verdict of each other requested or comparison runtime."""
    graph: str = ""
    """On a discrepancy: the ONNX graph as text."""
    undocumented: bool = False
    """The test has no expected values for one of its outputs."""
    level: str = ""
    """For a WebNN case, "required" or "optional"."""
    size: int = 0
    """On a discrepancy: the approximate size in bytes of the model, inputs and outputs."""
    node: str = ""
    """In a graph of several nodes, the name of the first failing one, if known."""
    at_fault: list[str] = []
    """With `node`: the operator of each node in the smallest failing subgraph."""
    inputs: list[str] = []
    """For a standalone model: a line for each input set that it was verified on."""
    profile: Profile | None = None
    kernel: str = ""
    """Where the case has one node under test: its operator, version and type."""
    coverage: float | None = None
    """For a model: the fraction of its arithmetic that the oracle verified, from 0 to 1."""
    observed: Verdict | None = None
    """For `flaky`: the failure that was observed."""
    preceded_by: list[str] = []
    """For `flaky`: the ids of the fewest earlier cases that reproduce it, in their order."""
    signature: Signature | None = None
    pattern: Pattern | None = None
    dtypes: list[str] = []
    """On a discrepancy: the types of the graph's inputs, outputs and constants."""
    note_kinds: list[str] = []
    """The kind of each of the first `notes`. Reports count the notes of one kind together."""

    @property
    def key(self) -> tuple[str, str]:
        return self.case, self.runtime or ""

    def fails(self, strict: bool = False) -> bool:
        """Return whether this row fails a run without a baseline. `strict` is `--strict`."""
        if self.verdict == "unsupported" or (self.verdict, self.blame) == ("mismatch", "test"):
            return strict
        return self.verdict not in PASSING_VERDICTS


class Runtime(Struct, omit_defaults=True):
    """The description of one runtime in a header."""

    label: str
    spec: str
    """The specification as passed to `-r`."""
    facts: dict[str, str] = {}
    """Its `version`, `device` and settings."""
    kernels: dict[str, list[str]] = {}
    """The kernels that it declares: the types, by operator and version."""


class RunSettings(TypedDict, total=False):
    """The options of a run, as stored in its header."""

    paths: list[str]
    keyword: str | None
    """Format 1 has this in place of `choice`."""
    choice: str
    target: dict[str, Any]
    """The options for models that are not at their defaults."""
    timeout: float | None
    """Null unless the user set it."""
    strict: bool
    shard: Annotated[list[int], msgspec.Meta(min_length=2, max_length=2)] | None
    shard_of: str | None
    """A digest of the ids of all the cases that were split."""
    limits: dict[str, int]


class Header(Struct, forbid_unknown_fields=True):
    """The first line of `results.jsonl`."""

    format: int
    versions: dict[str, str] = {}
    runtimes: list[Runtime] = []
    settings: RunSettings = msgspec.field(default_factory=RunSettings)
    dropped: dict[str, str] = {}
    """Each default runtime that did not run, and why."""
    inputs: str = ""
    """A digest of the names, sizes and times of the input files."""
    passed_over: int = 0
    complete: bool = True
    """False while the run is in progress, and in a merge that lacks a shard."""
    lacks: str = ""
    """A description of what is missing from incomplete results, if known."""
    passed_over_files: dict[str, str] = {}
    """The skipped files that `passed_over` counts, with a description of each."""
    whole: list[str] = []
    """The paths that were run without a case filter."""
    rows: int | None = None
    """In a file, the row count, for detecting truncation. Null while rows are appended."""

    @property
    def case_options(self) -> dict[str, Any]:
        """The stored options for models, and the limits."""
        return self.settings.get("target", {}) | self.settings.get("limits", {})

    def get_spec(self, label: str) -> str:
        """Return the specification of the runtime `label`, or `label` if there is no such runtime."""
        return next((runtime.spec for runtime in self.runtimes if runtime.label == label), label)

    def set_skipped_files(self, skipped_files: dict[str, str]) -> None:
        """Record `skipped_files`, which maps each path to its description."""
        self.passed_over, self.passed_over_files = (len(skipped_files), dict(sorted(skipped_files.items())))


@dataclass
class Results:
    """The header and the rows of a run."""

    header: Header
    rows: list[Row]
    other_shard_cases: list[tuple[str, str]] = field(default_factory=list, compare=False)
    """Not stored: the source and id of each case that belongs to another shard."""
    resumed_count: int = field(default=0, compare=False)
    """Not stored: the number of cases reused from an interrupted run."""

    def sort(self) -> None:
        """Sort the rows by case id, and then in the header's order of runtimes."""
        order = {runtime.label: i for i, runtime in enumerate(self.header.runtimes)}
        self.rows.sort(key=lambda row: (row.case, order.get(row.runtime or "", -1)))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the results to `path` atomically."""
        row_count = len(self.rows) if self.header.complete else None
        header = msgspec.structs.replace(self.header, rows=row_count)
        atomic_write.write_file(path, encode_lines([header]) + encode_lines(self.rows))


encode_lines = msgspec.json.Encoder().encode_lines
decode_rows = msgspec.json.Decoder(Row).decode_lines
