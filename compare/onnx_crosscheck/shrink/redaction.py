"""Removal of local paths from text that will be published."""

import os
import re

from onnx_crosscheck.runtimes.spec import RuntimeSpec

_PATH = re.compile(r"""(?<![\w.:/)\]-])~?(?:/[^\s/'"`:,;()]+)+/(?=[^\s/])""")
_WINDOWS_PATH = re.compile(r"""(?<![\w\\])(?:[A-Za-z]:|\\(?=\\\w))(?:[\\/]+[^\s\\/'"`:,;()]+)*[\\/]+(?=[^\s\\/])""")


def strip_directories(message: str) -> str:
    """Return `message` with each absolute path reduced to its last component."""
    # These two directories may contain spaces, at which the patterns would stop.
    for directory in os.getcwd(), os.path.expanduser("~"):
        if directory != os.path.dirname(directory):
            # Python's messages double each backslash.
            pattern = r"[\\/]+".join(map(re.escape, [*directory.split(os.sep), ""]))
            message = re.sub(pattern, "/_/" if os.sep == "/" else r"C:\\", message)
    return _PATH.sub("", _WINDOWS_PATH.sub("", message))


def get_path_variables(runtime: RuntimeSpec) -> dict[str, str]:
    """Map each option of `runtime` that is a path to the environment variable that replaces it."""
    return {
        key: "REPRO_" + re.sub(r"[^A-Z0-9]", "_", key.upper())
        for key, value in runtime.options.items()
        if key == "library" or os.path.dirname(value)
    }


def format_redacted_spec(runtime: RuntimeSpec) -> str:
    """Return the specification of `runtime`, with a placeholder for each path."""
    options = runtime.options | dict.fromkeys(get_path_variables(runtime), "PATH")
    pairs = ",".join(f"{key}={value}" for key, value in options.items())
    return f"{runtime.name}:{pairs}" if pairs else runtime.name
