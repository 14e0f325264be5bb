"""Reports of compute-sanitizer, Valgrind and the compilers' sanitizers in a process's output."""

import re

_REPORT = re.compile(
    r"^========= (?!COMPUTE-SANITIZER|ERROR SUMMARY|RACECHECK SUMMARY|LEAK SUMMARY)\S.*"
    r"(?:\n=========  +at .*)?"
    r"|^==\d+== (?:Invalid (?:read|write|free)|Conditional jump|Use of uninitialised"
    r"|Mismatched free|Source and destination overlap|Possible data race).*"
    r"(?:\n==\d+==  +at .*)?"
    r"|\b(?:ERROR|WARNING): \w+Sanitizer.*"
    r"|^\S+:\d+:\d+: runtime error: .*",
    re.MULTILINE,
)
_LINE_PREFIX = re.compile(r"^=+(?:\d+=+)?", re.MULTILINE)


def find_sanitizer_report(output: str) -> str | None:
    """Return the first report in `output` as one line, with its innermost stack frame."""
    match = _REPORT.search(output)
    return match and " ".join(_LINE_PREFIX.sub("", match[0]).split())
