"""Parsing of test files. JSON may have comments, unquoted keys, NaN and copy-paste artifacts."""

import os
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import pyjson5

from onnx_cases.errors import InvalidTestError
from onnx_cases.limits import Limits

_PATH_LINE = re.compile(r"\s*+((?!//|/\*)[^\n{\[]++)\n(?=\s*+[{/])")
_PIPE_DELIMITED_LINE = re.compile(r"^[ \t]*+\|(.*)\|[ \t\r]*+$", re.MULTILINE)
_MINUS_ZERO = re.compile(r"-0[\s,\]}]")
_STRING_OR_MINUS_ZERO = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<![eE])(-0)(?![.\w])""")
# flatc prints a float attribute that is not finite as C does.
_NOT_FINITE = re.compile(r"""(_fp"?\s*:\s*-?)(inf|nan)\b""")
_JSON5_LITERALS = {"inf": "Infinity", "nan": "NaN"}
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_STRING = r""" "(?s:[^"\\]|\\.)*+"|'(?s:[^'\\]|\\.)*+' """.strip()
_KEY_OR_BRACE = re.compile(rf"({_STRING}|[^\W\d][\w$]*+)(?:\s|{_COMMENT})*+:|([{{}}])|{_STRING}|{_COMMENT}")
_LFS_POINTER = b"version https://git-lfs."


class PastedDocument(NamedTuple):
    """A parsed JSON document that may have been pasted together with its path."""

    document: Any
    path: str | None
    """The path on the line above the JSON, if there is one."""


def escape_surrogates(text: str) -> str:
    """Escape the surrogates by which Python represents a file name that is not UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def format_path(path: str) -> str:
    """Return `path` in the platform-independent form that results use."""
    return escape_surrogates(path.replace(os.sep, "/"))


def read_bytes(path: str | os.PathLike[str], limits: Limits) -> bytes:
    """Return the content of the file at `path`, after checking its size against `limits`."""
    try:
        limits.check_file(path)
        with open(path, "rb", buffering=0) as file:
            content = file.read()
    except OSError as error:
        is_dangling = os.path.islink(path) and not os.path.exists(path)
        cause = f"{error.strerror}; it is a broken symbolic link" if is_dangling else error.strerror
        raise InvalidTestError(f"{path}: {cause}") from None
    if content.startswith(_LFS_POINTER):
        raise InvalidTestError(f"{path}: a Git LFS pointer and not the file; run `git lfs pull`")
    return content


def decode_utf8(content: bytes, path: str | os.PathLike[str]) -> str:
    """Decode `content` as UTF-8. `path` is for the error message."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidTestError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def parse_pasted(content: bytes, path: str, limits: Limits) -> PastedDocument:
    """Parse JSON that may have its path on the line above it, and a `|` at each end of a line."""
    text = decode_utf8(content, path)
    if "|" in text[:4096]:
        text = _PIPE_DELIMITED_LINE.sub(r" \1", text)
    if "_fp" in text:
        text = _NOT_FINITE.sub(lambda match: match[1] + _JSON5_LITERALS[match[2]], text)
    if line := _PATH_LINE.match(text):
        # Replace the path with blank lines, so that errors report the correct line number.
        text = "\n" * line[0].count("\n") + text[line.end() :]
    return PastedDocument(parse_json(text, path, limits), line[1].strip() if line else None)


def parse_json(text: str, path: str | os.PathLike[str], limits: Limits) -> Any:
    """Parse `text` as JSON5. Raises InvalidTestError with the line and column."""
    if _MINUS_ZERO.search(text):
        # The parser reads -0 as the integer 0, but a test may depend on the sign of zero.
        text = _STRING_OR_MINUS_ZERO.sub(lambda match: "-0.0" if match[1] else match[0], text)
    try:
        document = pyjson5.decode(text, maxdepth=limits.max_depth)
    except pyjson5.Json5DecoderException as error:
        message = str(error.message)
        offset_match = re.search(r"( starting)? near (\d+)", message)
        location = _format_position(text, int(offset_match[2]) if offset_match else 0)
        if isinstance(error, pyjson5.Json5NestingTooDeep):
            message = f"nested deeper than the limit of {limits.max_depth} (--max-depth)"
        message = re.sub(r"b'(\w+)'", r"\1", message.replace(offset_match[0], "") if offset_match else message)
        message = re.sub(r"U\+([0-9a-f]{4,6})", lambda code: repr(chr(int(code[1], 16))), message)
        raise InvalidTestError(f"{path}:{location}: not valid JSON: {message}") from None
    if _may_have_duplicate_keys(text, document):
        _reject_duplicate_keys(text, path)
    return document


def _format_position(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset) - 1
    return f"{line}:{column}"


def _may_have_duplicate_keys(text: str, document: Any) -> bool:
    """The parser drops the first of two equal keys, so the parsed document has fewer colons."""
    try:
        return text.count(":") != msgspec.json.encode(document).count(b":")
    except UnicodeEncodeError:
        return True


def _reject_duplicate_keys(text: str, path: str | os.PathLike[str]) -> None:
    key_stack: list[set[str]] = []
    for match in _KEY_OR_BRACE.finditer(text):
        key, brace = match.groups()
        if brace == "{":
            key_stack.append(set())
        elif brace:
            key_stack.pop()
        elif key:
            key = pyjson5.decode(key) if key[0] in "\"'" else key
            if key in key_stack[-1]:
                raise InvalidTestError(
                    f"{path}:{_format_position(text, match.start() + 1)}: "
                    f"the key {key!r:.60} is repeated, so its first value would be lost"
                )
            key_stack[-1].add(key)


def read_json(path: str | os.PathLike[str], limits: Limits) -> Any:
    """Read and parse the JSON5 file at `path`."""
    return parse_json(decode_utf8(read_bytes(path, limits), path), path, limits)


def convert_document[T](document: Any, target_type: type[T], location: str, strict: bool = True) -> T:
    """Convert `document` to `target_type`. Raises InvalidTestError that names the invalid field."""
    try:
        return msgspec.convert(document, target_type, strict=strict)
    except msgspec.ValidationError as error:
        raise InvalidTestError(f"{location}: {error}") from None


def reject_unknown_keys(document: Any, known_keys: Collection[str], location: str) -> None:
    """Reject keys of `document` that are not in `known_keys`. A string value is a comment."""
    for key, value in document.items():
        if key not in known_keys and not isinstance(value, str):
            raise InvalidTestError(f"{location}: the key {key!r:.60} is unknown, and a comment must be a string")


def resolve_contained_path(directory: str, name: str, root: str = "") -> str:
    """Return the path of `name` in `directory`. It must resolve inside `directory` or `root`."""
    # On Windows a colon denotes a drive or a stream, and two slashes denote a remote host.
    if "\0" in name or os.path.splitdrive(name)[0] or (os.name == "nt" and ":" in name):
        raise InvalidTestError(f"{directory}: {name!r} is not a file name")
    path = directory.rstrip(os.sep)
    # realpath is slow, and only a link, ".." or an absolute path can escape the directory. Windows
    # also has junctions and devices, such as NUL, which islink does not detect.
    for part in name.replace("/", os.sep).split(os.sep):
        path = f"{path}{os.sep}{part}"
        if part in ("", "..") or os.path.islink(path) or os.name == "nt":
            path = os.path.join(directory, name)
            allowed_prefixes = (os.path.join(os.path.realpath(f), "") for f in (directory, root or directory))
            if not os.path.realpath(path).startswith(tuple(allowed_prefixes)):
                boundary = "the source directory" if root else "the test's directory"
                raise InvalidTestError(f"{directory}: {name!r} resolves outside {boundary}")
            break
    return path
