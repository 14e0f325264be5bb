"""A file or a test directory as a source. Any error in reading it becomes a case's ruling."""

import functools
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from onnx_cases.case import Case, LazyCase
from onnx_cases.detection.formats import File, detect_format
from onnx_cases.detection.layouts import Format, get_test_name
from onnx_cases.errors import InvalidTestError, NotATestError
from onnx_cases.limits import ConversionOptions
from onnx_cases.parsing import escape_surrogates
from onnx_cases.sources.source import Source


@dataclass
class FileSource(Source):
    """A source that is one file or one test directory."""

    path: str = ""
    """The real path. `name` is its printable form, which may differ."""
    format: Format | None = None
    """Set for a test directory. A file's format is not known until it is read."""
    is_explicit: bool = False
    """The user named this file, so it must be a test."""
    main_files: tuple[str, ...] = ()
    """For a test directory, the files that the user may name to run it."""
    root: str = ""
    """The directory that the user named. A TOSA test may use any file in it."""
    external_paths: frozenset[str] = frozenset()
    """The absolute paths of the files that the test references outside its directory."""

    def list_files(self) -> list[str]:
        return [os.path.join(self.path, name) for name in self.main_files] if self.format else [self.path]

    def read(self, options: ConversionOptions) -> list[LazyCase]:
        suite = ""
        try:
            file = None if self.format else detect_format(self.path, self.is_explicit, options.limits)
            suite = (file.format if file else self.format or "").partition("-")[0]
            if not (entries := list(self._read_format(suite, file, options))):
                raise InvalidTestError(f"{self.path}: its list of tests is empty")
        except MemoryError:
            raise
        except Exception as error:
            if isinstance(error, NotATestError):
                if not self.is_explicit:
                    raise
                error = InvalidTestError(f"{self.path}: contains no WebNN, TOSA or ONNX test ({error})")
            return self.make_error_cases(error, suite)
        return self._assign_ids(entries, suite)

    def _read_format(self, suite: str, file: File | None, options: ConversionOptions) -> Iterable[LazyCase]:
        """List the cases in `file`, or in the directory if it is None, with `suite`'s reader."""
        if suite == "tosa":
            from onnx_cases.tosa.read import read_directory, read_graph

            return read_graph(file, options) if file else read_directory(self.path, options, self.root)
        if suite == "webnn" and file:
            from onnx_cases.webnn.read import read_json, read_script

            return (read_script if file.format == "webnn-js" else read_json)(file, options)
        from onnx_cases.onnx import read

        return read.read_model(file, options) if file else read.read_directory(self.path, options)

    def make_error_cases(self, error: Exception, suite: str = "") -> list[LazyCase]:
        """Return a single case for the entire source, whose ruling is `error`."""
        suite = suite or ("webnn" if self.path.endswith((".json", ".js")) else "onnx")
        raise_error = functools.partial(_raise_error, error)
        return [LazyCase(get_test_name(self.path), raise_error, self.key, self.name, suite)]

    def _assign_ids(self, entries: list[LazyCase], suite: str) -> list[LazyCase]:
        cases = []
        id_counts: Counter[str] = Counter()
        is_single_case = len(entries) == 1 and (self.format or entries[0].name == get_test_name(self.path))
        for entry in entries:
            name = escape_surrogates(entry.name)
            case_id = self.key if is_single_case else f"{self.key}::{name}"
            while id_counts[case_id]:
                id_counts[case_id] += 1
                case_id = f"{case_id} #{id_counts[case_id]}"
            id_counts[case_id] = 1
            cases.append(LazyCase(name, entry.populate, case_id, self.name, suite))
        return cases


def _raise_error(error: Exception, case: Case) -> None:
    raise error
