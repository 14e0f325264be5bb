"""The signature of an error or a crash, from the runtime's message and how its process ended."""

import os
import re
from collections.abc import Collection

from onnx_crosscheck.formatting import truncate_middle
from onnx_crosscheck.results.rows import Signature

_MAX_MESSAGE_LENGTH, _MAX_EXCERPT_LENGTH = 4000, 700
_HEAD_WORD_COUNT, _TAIL_WORD_COUNT = 50, 25
_MIN_CAUSE_WORD_COUNT, _MAX_CAUSE_WORD_COUNT = 3, 10

_PATH = re.compile(r"""(?<!\w)(['"])[^'"]*[/\\][^'"]*\1|(?<!\S)\S*[/\\]\S*""")
_FILE_NAME = re.compile(r"[\w.-]+\.(cc|cpp|cu|h|hpp|rs|py|js|onnx|pb|bin|json|np[yz]|tosa|txt)\b")
# Numbers, addresses and generated names, but no type names.
_RUN_DEPENDENT = re.compile(r"(?!(u?int|b?float)\d+$).*\d|(nan|inf)$", re.I)

# A source location, such as graph.cc:120, is one word and keeps its number.
_CAUSE_WORD = re.compile(r"[\w.]+\.\w+:\d+|[\w.]+(?:[-/][\w.]+)*")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<class [^<>]*>")
_MODEL_DEPENDENT = re.compile(
    r"[^:]*[\d/][^:]*|bool(ean)?|double|float|half|inf|int|nan|str(ing)?|true|false|tdim|dynamic|", re.I
)

_ABORTS = ("SIGABRT", "STATUS_STACK_BUFFER_OVERRUN")
# The allocator detects corruption long after it happens, and reports it in many ways.
_HEAP_CORRUPTION = re.compile(r"^(free|malloc|realloc|munmap_chunk)\(\)|corrupt|malloc\.c")
# Exceptions are mapped to signals so that one baseline works on every operating system.
_SIGNALS_BY_WINDOWS_EXCEPTION = {
    "STATUS_ACCESS_VIOLATION": "SIGSEGV",
    "STATUS_STACK_OVERFLOW": "SIGSEGV",
    "STATUS_STACK_BUFFER_OVERRUN": "SIGABRT",
    "STATUS_HEAP_CORRUPTION": "SIGABRT",
    "STATUS_ILLEGAL_INSTRUCTION": "SIGILL",
    "STATUS_INTEGER_DIVIDE_BY_ZERO": "SIGFPE",
    "STATUS_INTEGER_OVERFLOW": "SIGFPE",
}


def compute_signature(
    message: str, exit_name: str, source: str, names: Collection[str], operators: Collection[str]
) -> Signature:
    """Return the signature of one failure.

    Args:
        message: The runtime's error message, or the last line that a process printed.
        exit_name: The signal, exception or status that ended the process. Empty if it is alive.
        source: The path of the test.
        names: The model's node and value names, which `message` may contain.
        operators: The model's operators.
    """
    # Only an abort prints its cause. Otherwise the last line may be unrelated.
    if exit_name and (exit_name not in _ABORTS or _HEAP_CORRUPTION.search(message)):
        message = ""
    message = " ".join(truncate_middle(message, _MAX_MESSAGE_LENGTH).split())
    offset, cause = _find_cause(message, {*names} - {*operators, ""}, operators)
    process_exit = _SIGNALS_BY_WINDOWS_EXCEPTION.get(exit_name, exit_name)
    text = " ".join([process_exit, *_extract_stable_words(message, source)]).strip() or "-"
    excerpt = truncate_middle(message[offset:].strip(), _MAX_EXCERPT_LENGTH)
    return Signature(text, process_exit, " ".join(cause), excerpt)


def _extract_stable_words(message: str, source: str) -> list[str]:
    """Return the words that do not depend on the machine or the run."""
    # `_PATH` cannot find a path that has spaces, or one that has no separator.
    for path in filter(None, (source, os.path.dirname(source))):
        message = re.sub(rf"(?<!\w){re.escape(path)}(?=[:/\\])", "/", message)
    tokens = re.findall(r"\w+(?:-\w+)*", _FILE_NAME.sub(" ", _PATH.sub(" ", message)))
    words = [token for token in tokens if not _RUN_DEPENDENT.match(token)]
    del words[_HEAD_WORD_COUNT:-_TAIL_WORD_COUNT]
    return words


def _find_cause(message: str, names: set[str], operators: Collection[str]) -> tuple[int, list[str]]:
    """Return the offset of the cause in "context: context: cause", and its words.

    Words that depend on the model are omitted: numbers, `names`, shapes and types.
    """
    for name in sorted((name for name in names if name in message), key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "0" * len(name), message)
    match_count = 1
    while match_count:
        message, match_count = _BRACKETS.subn(lambda match: " " * len(match[0]), message)
    offset, cause = 0, list[str]()
    for clause in reversed(list(re.finditer(r"(?:[^:]|:(?!\s))+", message))):
        tokens = (token.strip("._") for token in _CAUSE_WORD.findall(clause[0]))
        words = [token for token in tokens if not _MODEL_DEPENDENT.fullmatch(token)]
        if len(cause) < _MIN_CAUSE_WORD_COUNT and any(word not in operators for word in words):
            offset, cause = clause.start(), list(dict.fromkeys([*words, *cause]))
    return offset, cause[:_MAX_CAUSE_WORD_COUNT]
