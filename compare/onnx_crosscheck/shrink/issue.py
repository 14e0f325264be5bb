"""The text of issue.md, and the summary that the command prints.

Text from a test or a runtime is written as an indented code block, which Markdown does not parse.
"""

import platform
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx

from onnx_cases import dtypes
from onnx_cases.case import Case, ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.graph.extraction import Sample
from onnx_cases.graph.printer import format_graph
from onnx_crosscheck import shell
from onnx_crosscheck.check.required_setting import RequiredSetting
from onnx_crosscheck.formatting import escape_control_characters, format_count, join_truncated, truncate_middle
from onnx_crosscheck.process.messages import AdapterInfo
from onnx_crosscheck.runtimes.spec import RuntimeSpec
from onnx_crosscheck.shrink import redaction
from onnx_crosscheck.shrink.evidence import IssueEvidence
from onnx_crosscheck.shrink.failure import Failure
from onnx_crosscheck.shrink.flaky import Trigger
from onnx_crosscheck.shrink.output_directory import PRECEDING_DIRECTORY
from onnx_crosscheck.version import __version__

_SYMPTOMS = {
    "mismatch": "gives an incorrect result",
    "error": "fails with an error",
    "crash": "crashes the process",
    "timeout": "times out",
}


@dataclass
class Issue:
    """The content of the bug report for one reproducer."""

    original: Case
    original_size: str
    """The size of the original model, as text."""
    case: Case
    failure: Failure
    evidence: IssueEvidence
    runtime: RuntimeSpec
    adapter_info: AdapterInfo
    notes: list[str]
    trigger: Trigger
    required_setting: RequiredSetting | None = None

    @property
    def _setting_sentences(self) -> list[str]:
        setting = self.required_setting
        return [f"It needs {setting.name}: it passes {setting.control_description}."] if setting else []

    @property
    def _conditions(self) -> list[str]:
        """For a flaky case, a sentence on when it fails."""
        if cases := self.trigger.preceding_cases:
            operators = join_truncated(dict.fromkeys(name for case in cases for name in case.operators), 4)
            return [
                "It passes in a new process, and fails after "
                f"{format_count(len(cases), 'other model')} "
                f"({_sanitize_name(operators)}), which {PRECEDING_DIRECTORY}/ contains in order."
            ]
        if earlier_inputs := self.failure.sample.earlier_inputs:
            count_text = format_count(len(earlier_inputs), "earlier input set")
            return [f"It passes in a new session, and fails after {count_text}, which repro.py runs first."]
        count, suffix = self.trigger.repeat_count, " in one session" * self.trigger.is_one_session
        return [f"It is intermittent, so repro.py runs it up to {count:,} times{suffix}."] * (count > 1)

    @property
    def _runtime_name(self) -> str:
        return redaction.format_redacted_spec(self.runtime)

    @property
    def title(self) -> str:
        symptom, is_optimizer = _SYMPTOMS[self.failure.verdict], self.evidence.blame == "optimizer"
        if self.failure.verdict == "mismatch" and self.evidence.blame == "undecided":
            symptom = "differs from the expected output"
        type_suffix = f" on {self.case.dtype}" if self.case.dtype else ""
        condition = " with graph optimisation on" if is_optimizer else ""
        if self.failure.sample.earlier_inputs:
            condition = " in a reused session"
        elif self._conditions:
            condition = " after other models" if self.trigger.preceding_cases else " intermittently"
        # An optimiser also rewrites helper nodes, so list every operator.
        all_operators = dict.fromkeys(name for name in self.failure.sample.operators if name != "Constant")
        operators = all_operators if is_optimizer and all_operators else self.case.operators
        names = self.runtime.name, join_truncated(operators, 4)
        subject = ": ".join(map(_sanitize_name, names))
        return f"{subject}{type_suffix} {symptom}{condition}"

    @property
    def detail(self) -> str:
        failure = self.failure
        is_norm_mismatch = failure.difference and failure.difference.differing == 0
        if failure.worst_index is None or not failure.has_oracle_outputs or is_norm_mismatch:
            return truncate_middle(redaction.strip_directories(failure.result.detail), 2000)
        (expected, actual), index = failure.mismatched_output, tuple(failure.worst_index)
        assert expected.values is not None
        values = f"actual {actual[index]!s}, expected {expected.values[index]!s}"
        text = f"{expected.name}{list(index) or ''}: {values}"
        lower, upper = (0, 0) if expected.bounds is None else (bound[index] for bound in expected.bounds)
        return f"{text} (rounding allows {lower!s} to {upper!s})" if lower < upper else text

    @property
    def _reduction_summary(self) -> str:
        return f"Reduced from {self.original_size} to {format_size(self.failure.sample)}."

    def format_summary(self, output: str, files: list[str]) -> str:
        """Return the terminal summary, which lists the `files` written to `output`."""
        lines = [self.title, f"  {self.detail}", *self._conditions, *self._setting_sentences, self._reduction_summary]
        lines += self.evidence.sentences
        lines += (f"Note: {note}." for note in self.notes)
        names = ", ".join(dict.fromkeys(re.sub("/.*", "/", name) for name in files))
        return "\n".join(map(escape_control_characters, [*lines, f"Written to {output}: {names}"]))

    def format_markdown(self) -> str:
        """Return the content of issue.md."""
        sample = self.failure.sample
        opsets = (f"{o.domain or 'ai.onnx'} {o.version}" for o in sample.model.opset_import)
        origin = f"{self.original.name} ({self.original.suite})"
        parts = [
            f"# {self.title}",
            "## What happens",
            _format_code_block([self.detail]),
            *self._conditions,
            *self._setting_sentences,
            "## Model",
            _format_code_block([f"opset {', '.join(opsets)}", *format_graph(sample.content).split("\n")]),
            "## Values",
            _format_code_block(self._format_values()),
            " ".join(self.evidence.sentences),
            "## To reproduce",
            *self._format_steps(),
            "## Versions",
            _format_code_block(self._format_versions()),
            "## Origin",
            f"Found by onnx-crosscheck {__version__} in the test below. {self._reduction_summary}",
            _format_code_block([origin, *(f"note: {redaction.strip_directories(note)}" for note in self.notes)]),
        ]
        return "\n\n".join(parts) + "\n"

    def _format_values(self) -> Iterable[str]:
        sample = self.failure.sample
        for number, inputs in enumerate(sample.earlier_inputs, 1):
            for name, array in inputs.items():
                yield from _format_tensor(f"earlier run {number}, input {name}", array)
        for name, array in sample.data.items():
            yield from _format_tensor(f"{'input' if name in sample.inputs else 'const'} {name}", array)
        for output in self.case.outputs:
            yield from _format_expected(output)
        if self.failure.difference:
            expected, actual = self.failure.mismatched_output
            yield from _format_tensor(f"actual {expected.name}", actual)

    def _format_steps(self) -> list[str]:
        runtime = self.runtime
        rerun_command = f"onnx-crosscheck run . -r {shell.quote(self._runtime_name)} -o ../report"
        if not self.adapter_info.repro_template:
            return [
                "There is no repro.py. The attached directory is in ONNX's backend-test layout. "
                "With onnx-crosscheck and the runtime's release below installed:",
                _format_code_block([rerun_command]),
            ]
        packages = self._list_requirements()
        npm_commands = [f"npm install {name[4:]}" for name in packages if name.startswith("npm:")]
        pip_command = shell.join(["pip", "install", *(p for p in packages if not p.startswith("npm:"))])
        if not self.adapter_info.requirements or redaction.get_path_variables(runtime):
            pip_command += f"  # and what provides {self._runtime_name}"
        python = self.adapter_info.python.rpartition(".")[0]
        paths = dict.fromkeys(redaction.get_path_variables(runtime).values(), "PATH")
        return [
            f"With Python {python}, in the attached directory, which is in ONNX's backend-test layout:",
            _format_code_block([shell.format_environment_setup(python)]),
            _format_code_block([pip_command, *npm_commands, shell.prefix_variables(paths, "python repro.py")]),
            "The script exits with 0 once the bug is fixed, and with 2 if it cannot run the check.",
        ]

    def _list_requirements(self) -> list[str]:
        """Return the pinned requirements. An old runtime may need the numpy that it ran with."""
        pinned = [*self.adapter_info.requirements, f"numpy=={self.adapter_info.numpy}"]
        return pinned if any(name.startswith("onnx==") for name in pinned) else [*pinned, "onnx"]

    def _format_versions(self) -> Iterable[str]:
        yield f"runtime: {self._runtime_name}"
        settings = dict(self.adapter_info.description)
        if self.case.is_production and (thread_policy := self.adapter_info.thread_policy):
            settings["threads"] = str(thread_policy.max_count)
        if self.adapter_info.has_memory_planner:
            settings["arena and memory pattern"] = "default" if self.case.is_production else "off"
        for key, value in settings.items():
            yield f"{key}: {redaction.strip_directories(str(value))}"
        yield f"system: {platform.system()} {platform.machine()}"
        yield f"run with: Python {self.adapter_info.python}, numpy {self.adapter_info.numpy}"
        yield f"model made with: onnx {onnx.__version__}"


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w ,-]", "?", name)


def format_size(sample: Sample) -> str:
    """Return the node count and the element count of `sample`, as text."""
    element_count = format_count(sum(array.size for array in sample.data.values()), "element")
    return f"{format_count(len(sample.operators), 'node')} and {element_count}"


def _format_expected(output: ExpectedOutput) -> Iterable[str]:
    unspecified_indices = (
        [] if output.undefined_flags is None else [str(index.tolist()) for index in np.argwhere(output.undefined_flags)]
    )
    if output.values is None:
        return
    if unspecified_indices and len(unspecified_indices) == output.values.size:
        yield f"expected {output.name}: any values"
        return
    values = output.values.astype(output.dtype).reshape(output.shape)
    yield from _format_tensor(f"expected {output.name}", values)
    if unspecified_indices:
        yield f"  but any value is allowed at {join_truncated(unspecified_indices, 8)}"


def _format_code_block(lines: Iterable[str]) -> str:
    return "\n".join(f"    {escape_control_characters(line)}" for line in lines) or "None."


def _format_tensor(label: str, array: Array) -> list[str]:
    # The shape is stated, so axes of length 1 need no brackets.
    values = np.atleast_1d(array.squeeze()) if array.ndim > 1 else array
    text = np.array2string(values, 96, separator=", ", threshold=64, formatter={"all": _format_element})
    heading = f"{label}: {dtypes.get_name(array.dtype)}{list(array.shape)} ="
    lines = [line for line in text.split("\n") if line]
    if len(lines) == 1:
        return [f"{heading} {text}"]
    return [heading, *(f"  {line}" for line in lines[:24]), *["  ..."] * (len(lines) > 24)]


def _format_element(value: object) -> str:
    return repr(value) if isinstance(value, str) else str(value)
