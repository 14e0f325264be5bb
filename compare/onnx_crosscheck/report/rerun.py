"""The commands that rerun and shrink the case of one row."""

import re

from onnx_crosscheck import options, shell
from onnx_crosscheck.results.rows import DISCREPANCIES, Header, Row

RUN_TEMPLATE = "onnx-crosscheck run {case}{runtime}"
SHRINK_TEMPLATE = "onnx-crosscheck shrink {case}{runtime} -o repro"


def format_commands(row: Row, header: Header) -> dict[str, str]:
    """Return the `rerun` command of `row`, and its `shrink` command if it can be shrunk."""
    parts = {"case": format_case_arguments(row), "runtime": format_runtime_arguments(row.runtime, header)}
    templates = {"rerun": RUN_TEMPLATE, "shrink": SHRINK_TEMPLATE} if can_shrink(row) else {"rerun": RUN_TEMPLATE}
    return {name: template.format_map(parts) for name, template in templates.items()}


def can_shrink(row: Row) -> bool:
    """Return whether `row` is a runtime's failure on a valid model."""
    is_runtime_failure = row.runtime is not None and row.blame not in ("test", "unspecified", "rounding")
    return row.verdict in DISCREPANCIES and row.verdict != "accepted" and is_runtime_failure


def format_case_arguments(row: Row) -> str:
    """Format the arguments that select the case of `row`."""
    source = f"./{row.source}" if row.source.startswith("-") else row.source
    if shell.IS_POWERSHELL:
        return f"{shell.quote(source)} --case {shell.quote(_encode_case_id(row.case))}"
    # An argument cannot contain a NUL, but -k accepts any substring of an id.
    parts = row.case.split("\0")
    option, text = ("--case", row.case) if len(parts) == 1 else ("-k", max(parts, key=len))
    return f"{shell.quote(source)} {option}{'=' if text.startswith('-') else ' '}{shell.quote(text)}"


def _encode_case_id(case: str) -> str:
    """Percent-encode, for --case, the characters that PowerShell 5 and 7 pass differently."""
    unsafe_pattern = r'["\0]|^-|\\$'
    if not re.search(unsafe_pattern, case):
        return case
    return re.sub(f"%|{unsafe_pattern}", lambda match: f"%{ord(match[0]):02X}", case)


def format_runtime_arguments(label: str | None, header: Header) -> str:
    """Format the arguments for runtime `label`, and the options in `header` that affect cases."""
    arguments = options.format_arguments(header.case_options)
    if label is not None:
        arguments += "-r", header.get_spec(label)
        if timeout := header.settings.get("timeout"):
            arguments += "--timeout", str(timeout)
    return "".join(f" {shell.quote(argument)}" for argument in arguments)
