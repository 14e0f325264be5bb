"""Statistics that determine whether the outputs of a full model are informative."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from onnx_cases import dtypes
from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array
from onnx_cases.model_analysis.indexed_model import IndexedModel
from onnx_cases.model_analysis.norms import rejects_zeros
from onnx_cases.oracle.expected_outputs import compute_informative_fraction
from onnx_crosscheck.check.informativeness import count_elements


def is_mostly_nan(values: Mapping[str, Array]) -> bool:
    """Return whether more than half of the elements of any array in `values` are NaN."""
    floats = (x.astype(np.float64) for x in values.values() if dtypes.is_float(x.dtype) and x.size)
    return any(np.isnan(x).mean() > 0.5 for x in floats)


class OutputStatistics:
    """Statistics of a full model's outputs, accumulated over all its input sets."""

    def __init__(self) -> None:
        self.is_informative = False
        """Most elements of some comparison had a tolerance that rejects an incorrect value."""
        self._is_mostly_finite: dict[str, bool] = {}
        self._distinct_values: dict[str, set[object]] = {}
        self._finite_counts: Counter[str] = Counter()
        """By output, the number of finite elements."""
        self._element_count = 0

    def add_values(self, values: Mapping[str, Array]) -> None:
        """Add the oracle's output `values` for one input set."""
        for name, array in values.items():
            flat = array.reshape(-1)
            if dtypes.is_float(array.dtype):
                flat = flat[np.isfinite(flat.astype(np.float64))]
            self._is_mostly_finite[name] = self._is_mostly_finite.get(name) or 2 * flat.size >= array.size
            differing = flat[flat != flat[:1]]
            self._distinct_values.setdefault(name, set()).update(flat[:1].tolist(), differing[:1].tolist())
            self._finite_counts[name] += flat.size
            self._element_count += array.size

    def add_matched_outputs(self, outputs: Sequence[ExpectedOutput], is_noisy: bool) -> None:
        """Add `outputs` that the runtime matched. With `is_noisy`, a norm bound counts as well."""
        if nonempty := list(filter(count_elements, outputs)):
            fractions = [max(compute_informative_fraction(y), is_noisy and rejects_zeros(y)) for y in nonempty]
            self.is_informative |= bool(np.mean(fractions) >= 0.5)

    @property
    def is_empty(self) -> bool:
        """Whether no output has had any element."""
        return bool(self._finite_counts) and not self._element_count

    def find_constant_outputs(self) -> list[str]:
        """Return the outputs with at most one distinct value, except single-element ones."""
        return [
            name
            for name, distinct_values in self._distinct_values.items()
            if len(distinct_values) < 2 and self._finite_counts[name] != 1
        ]

    def explain_uninformative(self, indexed_model: IndexedModel, inputs: Mapping[str, Array]) -> str | None:
        """Return the reason that the oracle's outputs on `inputs` are uninformative, or None."""
        for name, is_mostly_finite in self._is_mostly_finite.items():
            if not is_mostly_finite:
                return f"the output {name!r} is mostly NaN or infinite"
        dependent_names = (
            indexed_model.data_dependent.intersection(self._distinct_values)
            if all(x.size for x in inputs.values())
            else set()
        )
        is_constant = dependent_names and dependent_names <= set(self.find_constant_outputs())
        return "every output is constant or empty" if is_constant else None
