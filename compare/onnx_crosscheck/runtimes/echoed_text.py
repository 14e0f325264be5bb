"""Classify a runtime's error independently of the model's strings.

Errors are classified by their message, in which runtimes echo names and attributes. Masking cannot
distinguish a node named "unsupported" from the runtime's own use of that word. So a failed job with
such text is rerun with placeholders, and the second error is classified.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator

from onnx_crosscheck.runtimes import error_classification
from onnx_crosscheck.runtimes.adapter import STRING, Answer, Failed, Job, Tensor, Unsupported
from onnx_crosscheck.runtimes.graph_summary import HELPER_PREFIX, Node
from onnx_crosscheck.runtimes.model_strings import StringRole, find_strings, replace_strings

# Text that can match an adapter's pattern or hide a match: a phrase, a quote, a control character
# or an error code. No operator, attribute or enumerated value has any of these.
_AMBIGUOUS_TEXT = re.compile(
    r"[a-z]{2}\s+[a-z]{2}|['\"\0-\x1f]|\bunsupported\b|implemented|bad_alloc|out_of_|_error_"
    r"|\b(cuda|hip)error",
    re.I,
)
# Renaming is always safe, so for a name these also count: unusual punctuation, a source location,
# and a word that can complete a pattern together with the runtime's adjacent words.
_AMBIGUOUS_NAME = re.compile(
    r"[^\w./:-]|\.\w+:\d|\b(not|only|support(s|ed)?|unknown|const(ants?)?|reorder|memory|allocate"
    r"|illegal|device|lost|removed|failure|error|call|hip|rocm|miopen|nccl)\b"
    r"|\bcu(da|dnn|blas|fft|rand|sparse)|tdim",
    re.I,
)


class EchoedTextError(Failed):
    """A failure whose message can contain ambiguous text of the model."""

    def __init__(self, message: str, neutral_message: str) -> None:
        super().__init__(message)
        self.neutral_message = neutral_message


def format_error(error: Exception) -> str:
    """Return the message of `error`, with its type name unless it is Failed or Unsupported."""
    is_classified = isinstance(error, (Failed, Unsupported))
    return str(error) if is_classified else f"{type(error).__name__}: {error}"


def run_ignoring_echoed_text(run: Callable[[Job], Answer], job: Job) -> Answer:
    """Return `run(job)`, classifying any error as if `job` had neutral names and strings."""
    try:
        return run(job)
    except MemoryError:
        raise
    except Exception as error:
        raise _reclassify_error(error, run, job) from None


def _reclassify_error(error: Exception, run: Callable[[Job], Answer], job: Job) -> Exception:
    try:
        model = _read_model(job)
        strings = _find_ambiguous_strings(job, model, error)
    except (OSError, ValueError, RecursionError):
        # The runtime cannot have read any text from a malformed model.
        return error
    if not strings:
        return error
    placeholders = {text: _make_placeholder(text) for _, text in strings}
    neutral_message = _substitute_strings(format_error(error), placeholders)
    failure = EchoedTextError(format_error(error), neutral_message)
    # Skip the rerun: these errors may not recur, and can corrupt the process state.
    if not isinstance(error, Unsupported) and (
        error_classification.is_device_error(neutral_message) or error_classification.is_out_of_memory(neutral_message)
    ):
        return failure
    try:
        run(_neutralize_job(job, model, strings))
    except MemoryError as memory_error:
        return memory_error
    except Exception as neutral_error:
        paths = {text: placeholders[text] for role, text in strings if role is StringRole.PATH}
        return _restore_text(neutral_error, placeholders, paths)
    # The text itself caused the failure, or the failure is intermittent.
    return failure


def _restore_text(error: Exception, placeholders: dict[str, str], paths: dict[str, str]) -> Exception:
    """Restore the original strings in `error`. Files cannot be renamed, so `paths` are masked."""
    raw_message = format_error(error)
    message = _substitute_strings(raw_message, {new: old for old, new in placeholders.items()})
    neutral_message = _substitute_strings(raw_message, paths)
    has_path = neutral_message != raw_message
    if isinstance(error, Unsupported) and (
        not has_path or isinstance(error_classification.classify_error_message(neutral_message), Unsupported)
    ):
        return Unsupported(message)
    return EchoedTextError(message, neutral_message)


def _read_model(job: Job) -> memoryview:
    if job.model or not job.path:
        return memoryview(job.model)
    with open(job.path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _find_ambiguous_strings(job: Job, model: memoryview, error: Exception) -> set[tuple[StringRole, str]]:
    strings = {(role, _decode_string(data)) for role, data in set(find_strings(model))}
    strings.update((StringRole.NAME, name) for name in job.inputs)
    for tensor in job.inputs.values():
        if tensor.type == STRING:
            strings.update((StringRole.VALUE, text) for text in json.loads(tensor.data))
    for path in (job.path, os.path.realpath(job.path)) if job.path else ():
        strings.update((StringRole.PATH, text) for text in (path, os.path.dirname(path)))
    messages = " ".join(map(str, _walk_error_chain(error))).lower()

    def is_ambiguous(role: StringRole, text: str) -> bool:
        if role is StringRole.NAME:
            return bool(_AMBIGUOUS_TEXT.search(text) or _AMBIGUOUS_NAME.search(text))
        # Replacing a value can change the model's meaning, so it needs evidence of an echo.
        # One word is compared, since a runtime may escape or reformat the rest.
        return bool(_AMBIGUOUS_TEXT.search(text)) and (max(re.split(r"\W+", text.lower()), key=len) in messages)

    return {(role, text) for role, text in strings if is_ambiguous(role, text)}


def _walk_error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its contexts, which hold the runtime's message if an adapter reworded
    it."""
    while error:
        yield error
        error = error.__context__


def _make_placeholder(text: str) -> str:
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"{HELPER_PREFIX * text.startswith(HELPER_PREFIX)}text{digest}"


def _neutralize_job(job: Job, model: memoryview, strings: set[tuple[StringRole, str]]) -> Job:
    """Replace `strings` in `job`. The model is passed as bytes, to hide its file name."""

    def replace(role: StringRole, text: str) -> str:
        is_replaced = role is not StringRole.PATH and (role, text) in strings
        return _make_placeholder(text) if is_replaced else text

    def replace_bytes(role: StringRole, data: bytes) -> bytes:
        return replace(role, _decode_string(data)).encode(errors="surrogateescape")

    def replace_elements(tensor: Tensor) -> Tensor:
        if tensor.type != STRING:
            return tensor
        elements = [replace(StringRole.VALUE, text) for text in json.loads(tensor.data)]
        return tensor._replace(data=json.dumps(elements).encode())

    def rename(names: Iterable[str]) -> list[str]:
        return [replace(StringRole.NAME, name) for name in names]

    summary = job.outline and job.outline._replace(
        nodes=[
            Node(
                replace(StringRole.NAME, node.name),
                replace(StringRole.VALUE, node.op_type),
                rename(node.inputs),
                rename(node.outputs),
            )
            for node in job.outline.nodes
        ],
        inputs=rename(job.outline.inputs),
        outputs=rename(job.outline.outputs),
        constants=set(rename(job.outline.constants)),
    )
    inputs = dict(zip(rename(job.inputs), map(replace_elements, job.inputs.values())))
    return job._replace(model=replace_strings(model, replace_bytes), inputs=inputs, outline=summary)


def _substitute_strings(message: str, replacements: dict[str, str]) -> str:
    if not replacements:
        return message
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda match: replacements[match[0]], message)


def _decode_string(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
