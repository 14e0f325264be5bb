"""report.md, short enough for a pull request or a job summary."""

import re

from onnx_crosscheck.formatting import escape_html, truncate_middle
from onnx_crosscheck.report.content import Block, ContentBuilder, Heading, Line, RowDetails, Table
from onnx_crosscheck.report.summary import Summary
from onnx_crosscheck.report.tables import format_table

# A GitHub comment is limited to 65,536 characters.
MAX_BYTES = 60_000

# An underscore within a word is not markup, and stays unescaped so that names are searchable.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[#+=-]|#$")
# GitHub would notify @someone and link #1 to an issue. An invisible word joiner prevents both.
_MENTION = re.compile(r"@(?=\w)|#(?=\d)")
_EMPHASIS = {"failure": "**", "warning": "*"}


def render_markdown(summary: Summary) -> str:
    """Render `summary` as Markdown, shortening the tables until it fits in MAX_BYTES."""
    for max_rows in 40, 20, 10, 4, 1:
        builder = ContentBuilder(summary, max_rows)
        text = _format_document(
            *builder.build_verdict(), *builder.build_findings(), *builder.build_totals(),
            *builder.build_matrix(), *builder.build_missing_kernels(), *builder.build_models(),
            *builder.build_notes(),
        )  # fmt: skip
        if len(text.encode()) <= MAX_BYTES:
            return text
    return _format_document(*ContentBuilder(summary, 0).build_verdict(), Line("The rest is in report.html."))


def _format_document(*blocks: Block) -> str:
    return "\n\n".join(["# onnx-crosscheck", *filter(None, map(_format_block, blocks))]) + "\n"


def _format_block(block: Block) -> str:
    match block:
        case Heading():
            return f"## {_escape_markdown(block.text)}"
        case Table():
            # Padding counts towards the size limit and is invisible in the rendered page.
            return re.sub(r"( ) +|(---)-+(?=:?\|)", r"\1\2", format_table(block, "pipe", _format_line))
        case RowDetails():
            fields = Table(["field", "value"], list(block.fields.items()))
            commands = "\n".join(block.commands.values())
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", commands))])
            title = _escape_markdown(block.title.text)
            return f"### {title}\n\n{_format_block(fields)}\n\n{fence}sh\n{commands}\n{fence}"
        case Line():
            return _format_line(block)


def _format_line(line: Line) -> str:
    emphasis = _EMPHASIS.get(line.severity, "")
    return f"{emphasis}{_escape_markdown(line.text).strip()}{emphasis}"


def _escape_markdown(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", escape_html(truncate_middle(text, 800)))
    return _MENTION.sub(r"\g<0>&NoBreak;", text)
