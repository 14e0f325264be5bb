"""Reports, each rendered from only the results and the gate."""

import os

from onnx_crosscheck import atomic_write
from onnx_crosscheck.report.summary import Summary
from onnx_crosscheck.results.gate import Gate
from onnx_crosscheck.results.rows import Results


def write_reports(results: Results, gate: Gate, directory: str | os.PathLike[str]) -> Summary:
    """Write report.html, report.md, results.csv and junit.xml of `results` to `directory`.

    The returned summary can be passed to `render_terminal`, which saves a pass over the rows.
    """
    # Imported here, so that importing another module of this package does not load the formats.
    from onnx_crosscheck.report import csv, html, junit, markdown

    summary = Summary(results, gate)
    atomic_write.write_file(os.path.join(directory, "report.html"), html.render_html(summary))
    atomic_write.write_file(os.path.join(directory, "report.md"), markdown.render_markdown(summary))
    atomic_write.write_file(os.path.join(directory, "results.csv"), csv.render_csv(summary))
    atomic_write.write_file(os.path.join(directory, "junit.xml"), junit.render_junit(summary))
    return summary
