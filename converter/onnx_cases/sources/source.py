"""The interface to a source of cases, for the scheduler, `--resume` and the pytest plugin."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from onnx_cases.case import LazyCase
from onnx_cases.errors import NotATestError
from onnx_cases.limits import ConversionOptions


@dataclass
class Source:
    """A small description that is sent to a worker, which then lists and converts the cases."""

    name: str
    """The command-line argument that selects this source. It is each row's `source`."""
    key: str
    """The prefix of each case id."""
    cost: int = 0
    """The estimated cost of its cases, in bytes of test data."""
    fingerprint: int = 0
    """A number that changes whenever its cases may have changed."""
    is_divisible: bool = False
    """Whether it may contain many cases, which can be distributed over several workers."""
    release: str = field(default="", kw_only=True)
    """For a public suite, the commit or release that it was built from."""
    is_cheap_to_list: ClassVar[bool] = False
    """Whether listing its cases is cheap enough to partition it into many small tasks."""

    @property
    def unique_name(self) -> str:
        """A unique name, unlike `name`, which all the files of a named suite share."""
        return self.name

    def read(self, options: ConversionOptions) -> Sequence[LazyCase]:
        """List the cases, to be converted under `options`. Raises NotATestError to be skipped."""
        raise NotImplementedError

    def list_cases(self, options: ConversionOptions) -> Sequence[LazyCase]:
        """Return `read(options)`, or no cases if the source is not a test."""
        try:
            return self.read(options)
        except NotATestError:
            return []

    def list_files(self) -> list[str]:
        """Return the file paths that select this source."""
        return []
