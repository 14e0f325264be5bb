"""The report for a terminal or a CI log. The verdict comes last, so that it stays visible."""

import functools

from onnx_crosscheck.formatting import escape_control_characters, truncate_middle
from onnx_crosscheck.report.content import Block, ContentBuilder, Heading, Line, RowDetails, Table
from onnx_crosscheck.report.summary import Summary
from onnx_crosscheck.report.tables import format_table

_MAX_ROWS = 30
_COLORS = {"success": "32", "failure": "1;31", "warning": "33"}


def render_terminal(summary: Summary, color: bool = False) -> str:
    """Render `summary` as text, with ANSI escape codes if `color` is set."""
    builder = ContentBuilder(summary, _MAX_ROWS)
    body = (
        *builder.build_matrix(), *builder.build_findings(), *builder.build_missing_kernels(),
        *builder.build_models(), *builder.build_notes(), *builder.build_totals(),
    )  # fmt: skip
    lines = [_format_block(block, color) for block in body]
    lines += ["", *(_format_block(block, color) for block in builder.build_verdict())]
    return "\n".join(lines).lstrip("\n")


def _format_block(block: Block, color: bool) -> str:
    format_line = functools.partial(_format_line, color=color)
    match block:
        case Heading():
            return f"\n{_colorize_text(escape_control_characters(block.text), '1' if color else '')}"
        case Table():
            return format_table(block, "simple", format_line)
        case RowDetails():
            fields = [[f"{name}:", value] for name, value in block.fields.items()]
            lines = format_table(Table([], fields), "plain", format_line).split("\n")
            # Commands are never truncated.
            lines += [f"$ {command}" for command in block.commands.values()]
            return "\n    ".join([f"\n{format_line(block.title)}", *lines])
        case Line():
            return format_line(block)


def _format_line(line: Line, color: bool) -> str:
    return _colorize_text(
        escape_control_characters(truncate_middle(line.text, 800)), _COLORS.get(line.severity, "") if color else ""
    )


def _colorize_text(text: str, code: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if code else text
