"""Capture the stderr output of native code."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def capture_stderr() -> Iterator[io.StringIO]:
    """Yield a buffer that receives the block's stderr output when the block exits."""
    text = io.StringIO()
    with tempfile.TemporaryFile() as log:
        saved_descriptor = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield text
        finally:
            os.dup2(saved_descriptor, 2)
            os.close(saved_descriptor)
            log.seek(0)
            # On Windows, ONNX Runtime logs in UTF-16, and lines end in CR LF.
            text.write(log.read().translate(None, b"\0\r").decode(errors="replace"))
