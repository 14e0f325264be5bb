"""Results of formats 1 and 2, migrated to the current format when read.

Their rows have only text where format 3 has typed fields. The strings here are those of the
releases that wrote them, and must not follow a rewording of today's messages.
"""

import re

from onnx_cases.sources.suite_registry import lacks_seed
from onnx_crosscheck.results.rows import Pattern, Results, Row
from onnx_crosscheck.results.signatures import compute_signature

_CRASH = re.compile(r"(?:killed by (signal \d+|\w+)|exited with (status \d+)).*?(?:, after printing: (.*)|$)")
_NAMES = re.compile(r"^\s*(?:(?:input|const|output) (.+?): |(.+?) = )", re.M)
_TYPES = re.compile(r"^\s*(?:input|output|const(?!.*: int64)) .+?: (\w+)\[", re.M)
_NUMPY_TYPES = {"float": "float32", "double": "float64"}


def migrate_results(results: Results) -> None:
    """Update `results` in place. Rows that were merged in from format 3 keep their fields."""
    header, settings = results.header, results.header.settings
    if header.format == 1 and not (header.whole or settings.get("keyword")):
        header.whole = settings.get("paths", [])
    if settings.get("timeout") == 60:
        # These formats record the default timeout as if it had been given.
        del settings["timeout"]
    for row in results.rows:
        if settings.get("target", {}).get("seed"):
            # Their --seed did not apply to generated suites, and a rerun must not apply it.
            row.source += ",seed=0" * lacks_seed(row.source)
        _migrate_row(row)


def _migrate_row(row: Row) -> None:
    row.note_kinds = row.note_kinds or [note.partition(" ")[0] for note in row.notes]
    row.dtypes = row.dtypes or [_NUMPY_TYPES.get(name, name) for name in _TYPES.findall(row.graph)]
    if row.suite == "graphs" and not row.pattern:
        name = row.name.partition(" #")[0]
        operator, _, context = name.partition(" ")
        template = "{} " + context if context and operator in row.operators else ""
        row.pattern = Pattern(name, template, "random" in name)
    if row.runtime and row.verdict in ("error", "crash") and not row.signature:
        message = row.detail.partition("; it first goes wrong in ")[0]
        exit_name = ""
        if row.verdict == "crash" and (crash := _CRASH.search(message)):
            message, exit_name = crash[3] or "", crash[1] or crash[2]
        names = [name for match in _NAMES.findall(row.graph) for name in "".join(match).split(", ")]
        row.signature = compute_signature(message, exit_name, row.source, names, row.operators)
        # The adapters have reworded messages since, and a long `detail` is truncated.
        row.signature.text = ""
