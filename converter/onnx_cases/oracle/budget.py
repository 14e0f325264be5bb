"""The oracle's timeout and tensor size limit.

Readers, lowerings, blame assignment and shrinking all run the oracle in their own process, where no
runtime sandbox can stop it. The limits are therefore context variables, which one `limit_oracle`
block sets for every caller inside it.
"""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

from onnx_cases.limits import DEFAULT_LIMITS, Limits
from onnx_cases.oracle.errors import OracleTimeoutError, SizeLimitError

if TYPE_CHECKING:
    from onnx_cases.dtypes import DType

_LIMITS = ContextVar("limits", default=DEFAULT_LIMITS)
_TIMEOUT = ContextVar[float | None]("timeout", default=None)
# The deadline by the monotonic clock, and the timeout from which it was computed.
_DEADLINE = ContextVar("deadline", default=(math.inf, math.inf))
# Without --timeout, the oracle has the same timeout as a runtime.
_DEFAULT_TIMEOUT, _DEFAULT_LARGE_MODEL_TIMEOUT = 60.0, 600.0


@contextlib.contextmanager
def limit_oracle(limits: Limits | None = None, timeout: float | None = None) -> Iterator[None]:
    """Apply `limits`, and `timeout` in seconds for each evaluation. None keeps the current one."""
    with _LIMITS.set(limits or _LIMITS.get()), _TIMEOUT.set(timeout or _TIMEOUT.get()):
        yield


def get_limits() -> Limits:
    """Return the limits of the enclosing `limit_oracle` block, or the defaults."""
    return _LIMITS.get()


def start_deadline(
    elapsed_seconds: float = 0, is_large_model: bool = False
) -> contextlib.AbstractContextManager[object]:
    """Start the timeout for a `with` block, less the `elapsed_seconds` that are already used."""
    default = _DEFAULT_LARGE_MODEL_TIMEOUT if is_large_model else _DEFAULT_TIMEOUT
    timeout = _TIMEOUT.get() or default
    return _DEADLINE.set((time.monotonic() + timeout - elapsed_seconds, timeout))


def check_deadline(required_seconds: float = 0) -> None:
    """Raise OracleTimeoutError unless `required_seconds` remain.

    Call it in each Python loop whose iteration count a model controls.
    """
    deadline, timeout = _DEADLINE.get()
    if time.monotonic() + required_seconds > deadline:
        raise OracleTimeoutError(f"the oracle cannot finish within the timeout of {timeout:g} s (--timeout)")


def check_size(shape: Sequence[int], dtype: DType) -> None:
    """Raise SizeLimitError if a tensor of `shape` and `dtype` would exceed --max-tensor-mb."""
    if message := _LIMITS.get().describe_excess([int(size) for size in shape], dtype.itemsize):
        raise SizeLimitError(message)
