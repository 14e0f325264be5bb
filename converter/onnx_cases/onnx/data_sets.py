"""The data sets of one test directory, which are separate cases that share a session."""

import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from onnx_cases.case import MAX_EARLIER_INPUT_SETS, Case, LazyCase
from onnx_cases.dtypes import Array

_MAX_EARLIER_BYTES = 16 << 20


class _DataSet(NamedTuple):
    model_digest: bytes
    """A model whose inputs are sequences is rewritten for each data set. Empty if the set is invalid."""
    inputs: dict[str, Array]


class DataSetSequence:
    """Converts the data sets that `entries` read, and gives each case the inputs of the earlier ones."""

    def __init__(self, entries: Sequence[LazyCase]) -> None:
        self._entries = entries
        self._recent_sets: dict[int, _DataSet] = {}

    def make_entries(self) -> list[LazyCase]:
        return [
            entry._replace(populate=functools.partial(self._populate_case, index))
            for index, entry in enumerate(self._entries)
        ]

    def _populate_case(self, index: int, case: Case) -> None:
        self._entries[index].populate(case)
        if len(self._entries) == 1:
            return
        current, earlier_sets, byte_count = _describe_case(case), {}, 0
        for earlier_index in reversed(range(max(index - MAX_EARLIER_INPUT_SETS, 0), index)):
            earlier = self._recent_sets.get(earlier_index) or _describe_case(self._entries[earlier_index].convert())
            earlier_sets[earlier_index] = earlier
            if (byte_count := byte_count + sum(x.nbytes for x in earlier.inputs.values())) > _MAX_EARLIER_BYTES:
                break
        case.earlier_inputs = [
            x.inputs for x in reversed(earlier_sets.values()) if x.model_digest == current.model_digest
        ]
        case.is_production, case.shares_session = True, index + 1 < len(self._entries)
        self._recent_sets = earlier_sets | {index: current} if case.shares_session else {}


def _describe_case(case: Case) -> _DataSet:
    return _DataSet(hashlib.sha256(case.model).digest(), case.inputs) if case.model else _DataSet(b"", {})
