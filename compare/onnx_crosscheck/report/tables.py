"""Text tables for the terminal and Markdown reports."""

from collections.abc import Callable

from tabulate import tabulate

from onnx_crosscheck.report.content import Line, Table


def format_table(table: Table, style: str, format_line: Callable[[Line], str]) -> str:
    """Format `table` in tabulate's `style`, escaping each text cell with `format_line`.

    Integers are right-aligned, and text is never parsed as a number.
    """
    if not table.rows:
        return ""

    def format_cell(value: str | int | Line) -> str:
        if isinstance(value, int):
            return f"{value:,}"
        return format_line(value if isinstance(value, Line) else Line(value))

    return tabulate(
        [[format_cell(value) for value in row] for row in table.rows],
        [format_cell(name) for name in table.headings],
        tablefmt=style,
        disable_numparse=True,
        colalign=["right" if isinstance(value, int) else "left" for value in table.rows[0]],
    )
