"""Format commands for the user to paste: for PowerShell on Windows, else for a POSIX shell.

Adapters import this in a runtime's process, so it uses only the standard library.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterable

IS_POWERSHELL = sys.platform == "win32"
# Windows PowerShell splits an argument that starts with a dash at a dot or a colon.
_UNQUOTED_IN_POWERSHELL = re.compile(r"-[\w-]+|[\w./\\][\w./\\:=+-]*", re.ASCII)
# PowerShell also treats typographic single quotes as quotes.
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def quote(argument: str) -> str:
    """Quote `argument` as one shell argument, with its control characters escaped."""
    return _quote_for_powershell(argument) if IS_POWERSHELL else _quote_for_posix(argument)


def _quote_for_posix(argument: str) -> str:
    if argument.isprintable():
        return shlex.quote(argument)
    data = argument.encode(errors="replace")
    escaped = (chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\{b:03o}" for b in data)
    return f"$'{''.join(escaped)}'"


def _quote_for_powershell(argument: str) -> str:
    if _UNQUOTED_IN_POWERSHELL.fullmatch(argument):
        return argument
    quoted = "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", argument) + "'"
    escaped = "".join(c if c.isprintable() or c > "\uffff" else f"' + [char]{ord(c)} + '" for c in quoted)
    return quoted if escaped == quoted else f"({escaped})"


def join(arguments: Iterable[str]) -> str:
    """Quote `arguments` and join them into one command line."""
    return " ".join(map(quote, arguments))


def chain_commands(*commands: str) -> str:
    """Join `commands` into one line that runs them sequentially."""
    # Windows PowerShell has no &&.
    return ("; " if IS_POWERSHELL else " && ").join(commands)


def prefix_variables(variables: dict[str, str], command: str) -> str:
    """Prefix `command` with assignments of the environment `variables`."""
    if IS_POWERSHELL:
        assignments = (f"$env:{name} = '{value}'; " for name, value in variables.items())
    else:
        assignments = (f"{name}={value} " for name, value in variables.items())
    return "".join(assignments) + command


def format_python_command(*arguments: str) -> str:
    """Format a command that passes `arguments` to this interpreter, which may not be on PATH.

    Reports can contain it, so the path is relative to the working or home directory if possible.
    """
    working_directory, home = (os.path.join(p, "") for p in (os.getcwd(), os.path.expanduser("~")))
    path, prefix = sys.executable, ""
    if path.startswith(working_directory):
        path = os.path.join(os.curdir, path.removeprefix(working_directory))
    elif path.startswith(home):
        path, prefix = path.removeprefix(home), "~/"
    if IS_POWERSHELL:
        return f"& {join([prefix + path, *arguments])}"
    return prefix + join([path, *arguments])


def format_pip_install(*requirements: str) -> str:
    """Format a command that installs `requirements` into this process's environment."""
    return format_python_command("-m", "pip", "install", *requirements)


def format_environment_setup(python_version: str) -> str:
    """Format a command that creates and activates `.venv` for `python_version`, such as "3.14"."""
    if IS_POWERSHELL:
        activation = r'$env:PATH = "$PWD\.venv\Scripts;$env:PATH"'
        return chain_commands(f"py -{python_version} -m venv .venv", activation)
    return chain_commands(f"python{python_version} -m venv .venv", ". .venv/bin/activate")


def get_executable_path(environment: str, name: str) -> str:
    """Return the path of the executable `name` in the virtual environment `environment`."""
    return rf".\{environment}\Scripts\{name}" if IS_POWERSHELL else f"{environment}/bin/{name}"
