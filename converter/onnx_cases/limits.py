"""The user's limits on input size, and the options for conversion."""

import math
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_cases.errors import InvalidTestError


@dataclass(frozen=True)
class Limits:
    """Limits that are checked before allocation. Each is an option, such as `--max-depth`."""

    max_file_mb: int = 1024
    max_tensor_mb: int = 1024
    max_depth: int = 64
    max_nodes: int = 200_000

    def check_file(self, path: str | os.PathLike[str]) -> None:
        """Raise InvalidTestError unless `path` is a regular file of at most `max_file_mb`."""
        status = os.stat(path)
        # Reading a pipe or a device may never terminate.
        if not stat.S_ISREG(status.st_mode):
            raise InvalidTestError(f"{path}: not a regular file")
        if status.st_size > self.max_file_mb << 20:
            raise InvalidTestError(
                f"{path}: the file holds {status.st_size:,} bytes, over the limit of "
                f"{self.max_file_mb} MB (--max-file-mb)"
            )

    def check_tensor(self, shape: Sequence[int], itemsize: int, location: str) -> None:
        """Raise InvalidTestError at `location` if `shape` is invalid or exceeds the limit."""
        if len(shape) > 32 or (shape and min(shape) < 0):
            sizes = list(shape)[:40]
            raise InvalidTestError(f"{location}: {sizes} is not a shape of at most 32 sizes, all >= 0")
        if message := self.describe_excess(shape, itemsize):
            raise InvalidTestError(f"{location}: {message}")

    @property
    def max_tensor_bytes(self) -> int:
        return self.max_tensor_mb << 20

    def describe_excess(self, shape: Sequence[int], itemsize: int) -> str | None:
        """Return the error message for a tensor that exceeds `max_tensor_mb`, or None."""
        if math.prod(filter(None, shape)) * itemsize <= self.max_tensor_bytes:
            return None
        return f"shape {list(shape)} is over the limit of {self.max_tensor_mb} MB for one tensor (--max-tensor-mb)"


DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class ConversionOptions:
    """The options that determine how a test is converted to a case."""

    limits: Limits = DEFAULT_LIMITS
    opset: int | None = None
    """The opset of every converted model. If None, it is 21, or later where a type needs that."""
    dynamic: bool = False
    """Whether the input dimensions of converted models are dynamic."""
    inputs: tuple[str, ...] = ()
    """The .npz files with inputs for standalone models. Each file is one input set."""
    dims: tuple[tuple[str, int], ...] = ()
    """The sizes of the named dimensions of standalone models."""
    seed: int = 0
    """The seed for synthesized inputs, and for generated suites without a `seed` option."""
    repeat: int | None = None
    """Each case's `repeat_count`."""
